/* The device allocations that exist, whether the program has them or APEX does.
 * Everything here needs the lock, and a block is good only while that is held. */
#pragma once

#include "base/base.h"

/* The driver packs blocks that are smaller than a page, and rounds the others up to whole ones. */
enum { DEVICE_PAGE_BYTES = 2 << 20 };

enum block_state {
    BLOCK_LIVE,       /* the program's */
    BLOCK_LEAVING,    /* its free is waiting for the GPU */
    BLOCK_HELD,       /* in its cache */
    BLOCK_TO_RELEASE, /* to be released at the next safe moment */
};

enum block_memory { MEMORY_PLAIN, MEMORY_MANAGED, MEMORY_COMPRESSIBLE, MEMORY_SPILLED };

/* A feature's cache of one context's blocks. */
struct block_cache {
    uint64_t footprint; /* what releasing its blocks that the program has freed would give back */
    struct block *to_release;
};

struct block {
    CUdeviceptr address;
    size_t bytes;
    CUcontext context;
    struct block_cache *cache; /* NULL if none may keep it */
    struct page *page;         /* if it may share one */
    struct block *next_to_release;
    enum block_state state;
    enum block_memory memory;
    bool is_exposed;    /* something outside its context may know it, so it is never reused */
    bool may_be_in_use; /* marked for release without a wait for the GPU */
};

/* For one that the driver has just made. NULL if memory ran out. */
struct block *block_add(struct block block);
void block_remove(struct block *block);
void block_set_state(struct block *block, enum block_state state);
struct block *block_at(CUdeviceptr address);
struct block *block_containing(CUdeviceptr address);
/* An address inside a block that the program has freed becomes one that never was valid, so that
 * the driver itself gives the error. */
void block_hide_address(CUdeviceptr *address);
/* Removes each block for which `visit` returns true. */
void blocks_visit(bool (*visit)(struct block *, void *), void *data);

/* For allocations that have no block: stream-ordered ones by address, cuMemCreate's by handle. */
enum size_book { BY_ADDRESS, BY_HANDLE };
void size_remember(enum size_book book, word key, size_t bytes);
/* Returns the size, or 0. */
size_t size_forget(enum size_book book, word key);

/* Once the surplus is marked: a block that is on its way out was never in the cache. */
void blocks_note_peak_held(void);
uint64_t blocks_live_bytes(void);
bool blocks_stay_under_peak(size_t more);
uint64_t blocks_bytes_in(enum block_memory memory);
/* No more than this can come free by releasing the blocks that the program has freed. */
uint64_t blocks_most_hidden_bytes(void);
/* With or without the lock: how many the program has freed and the driver has not. */
size_t blocks_hidden(void);
