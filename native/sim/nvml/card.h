/* A card's settings. They are kept in a file, as a real card's outlive whoever made them. */
#ifndef SIM_CARD_H
#define SIM_CARD_H

#include "board.h"
#include "scenario.h"

enum { IDLE_MILLIWATTS = 130000, MIN_LIMIT_MILLIWATTS = 200000, MAX_LIMIT_MILLIWATTS = 700000 };
enum { MIN_SM_MHZ = 345, SM_MHZ_STEP = 15 };

struct limits {
    unsigned mhz, milliwatts;
};

struct card {
    struct limits asked, acting;
    uint64_t acts_at;
    uint64_t busy_ns, busy_nanojoules; /* the energy above idle power, up to that busy time */
    unsigned setter_calls;
    bool hot, is_locked;
};

void cards_open(void);
/* Brings the card up to date, and holds it against other threads and processes. */
struct card *card_lock(unsigned index);
void card_unlock(void);
struct card card_read(unsigned index);

struct response card_response(struct card card);
unsigned card_mhz(struct card card);
uint64_t card_busy_watts(struct card card);

#endif
