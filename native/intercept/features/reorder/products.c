/* A call's kernels all write its output, which keeps them in order among themselves. Its memsets
 * and copies have ranges of their own. Equal launches share spans that cover them all. */
#include "features/reorder/products.h"

#include <stdlib.h>

#include "base/map.h"
#include "calls/handlers.h"
#include "features/reorder/buffers.h"
#include "features/reorder/operands.h"
#include "features/reorder/reorder.h"
#include "state/contexts.h"

enum { MAX_LAUNCHES = 1 << 16 };
/* Above every address, each handle has a byte that stands for its default workspace. */
static const word DEFAULT_WORKSPACES = (word)1 << 62;

static __thread const struct product *current;
static struct map launches;
static struct product unknown;
static bool is_full; /* for good, as in captured.c */

static bool add(struct product *product, struct apex_span span) {
    for (size_t i = 0; i < product->count; i++) {
        if (product->spans[i].start == span.start && product->spans[i].end == span.end) {
            product->spans[i].use |= span.use;
            return true;
        }
    }
    if (product->count == MAX_PRODUCT_SPANS)
        return false;
    product->spans[product->count++] = span;
    return true;
}

static bool resolve(struct product *product, const struct operands *operands) {
    unsigned uses = 0;
    for (size_t i = 0; i < operands->count; i++) {
        struct operand operand = operands->list[i];
        struct extent allocation = buffer_at(ALLOCATIONS, operand.address, NOW);
        struct extent tensor = buffer_at(TENSORS, operand.address, NOW);
        struct extent buffer = tensor.end ? tensor : allocation;
        if (!allocation.end ||
            !add(product, (struct apex_span){buffer.start, buffer.end, operand.use}))
            return false;
        uses |= operand.use;
    }
    word token = DEFAULT_WORKSPACES + operands->default_workspace;
    return uses & APEX_WRITES && (!operands->default_workspace ||
                                  add(product, (struct apex_span){token, token + 1, uses}));
}

int product_call(struct entry *entry, word *args) {
    /* A call that the library makes for itself is part of the outer one. */
    if (likely(!is_capturing()) || current || !reorder_is_on())
        return call_inner(APEX_REORDER, entry, args);
    lock();
    struct operands operands = operands_of(entry, args);
    unlock();
    struct product product = {0};
    current = resolve(&product, &operands) ? &product : &unknown;
    int status = call_inner(APEX_REORDER, entry, args);
    current = NULL;
    return status;
}

static bool covers(const struct product *product, word address) {
    for (size_t i = 0; i < product->count; i++)
        if (product->spans[i].start <= address && address < product->spans[i].end)
            return true;
    return false;
}

/* The library has memory of its own, which its other calls and its memsets name by address. An
 * allocation that holds tensors is not that, and a word that points into one is left over. */
static bool add_librarys_memory(struct product *product, const struct code *code,
                                const word *packed) {
    for (size_t i = 0; i < code->packed_bytes / sizeof(word); i++) {
        struct extent own = buffer_at(ALLOCATIONS, packed[i], NOW);
        if (own.end && !covers(product, packed[i]) && !holds_tensors(own) &&
            !add(product, (struct apex_span){own.start, own.end, APEX_READS | APEX_WRITES}))
            return false;
    }
    return true;
}

static struct product *first_launch(word key) {
    bool is_known = current && current->count;
    struct product *product = is_known ? calloc(1, sizeof *product) : NULL;
    is_full = launches.count == MAX_LAUNCHES ||
              !map_put(&launches, key, (word)(product ? product : &unknown));
    if (!is_full)
        return product;
    free(product);
    return NULL;
}

void product_note_launch(const struct code *code, const word *packed) {
    word key = code_key(code, packed);
    struct product *product = as_pointer(map_get(&launches, key));
    if (product ? !product->count : is_full)
        return;
    product = product ? product : first_launch(key);
    if (!product)
        return;
    bool is_known = current && current->count;
    for (size_t i = 0; is_known && i < current->count; i++)
        is_known = add(product, current->spans[i]);
    if (!is_known || !add_librarys_memory(product, code, packed))
        product->count = 0;
}

const struct product *product_with(const struct code *code, const word *packed) {
    const struct product *product = as_pointer(map_get(&launches, code_key(code, packed)));
    if (!product || !product->count)
        return NULL;
    /* One may have been shared with another process since. */
    for (size_t i = 0; i < product->count; i++)
        if (product->spans[i].start < DEFAULT_WORKSPACES &&
            !buffer_at(ALLOCATIONS, product->spans[i].start, NOW).end)
            return NULL;
    return product;
}
