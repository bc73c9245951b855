#include "features/batch/graph_memory.h"

#include "base/lock.h"
#include "base/map.h"
#include "record/segment.h"
#include "state/blocks.h"
#include "state/driver.h"

/* Any more was taken by someone else. */
enum { MOST_FOR_A_GRAPH = 2 * DEVICE_PAGE_BYTES };

static struct map bytes_taken; /* by context */

struct reading {
    size_t free_bytes;
    uint64_t programs_calls;
};

static struct reading read_memory(void) {
    struct reading reading = {0};
    driver.cuMemGetInfo_v2(&reading.free_bytes, &(size_t){0});
    lock();
    reading.programs_calls = segment->counters.allocations - segment->counters.pool_hits;
    unlock();
    return reading;
}

CUresult graph_memory_instantiate(CUgraphExec *executable, CUgraph graph) {
    struct reading before = read_memory();
    CUresult result = driver.cuGraphInstantiateWithFlags(executable, graph, 0);
    struct reading after = read_memory();
    uint64_t taken = excess(before.free_bytes, after.free_bytes);
    if (taken && taken <= MOST_FOR_A_GRAPH && before.programs_calls == after.programs_calls) {
        CUcontext context = current_context();
        lock();
        map_put(&bytes_taken, (word)context, map_get(&bytes_taken, (word)context) + taken);
        unlock();
    }
    return result;
}

uint64_t graph_memory_of(CUcontext context, CUdevice device) {
    (void)device;
    return map_get(&bytes_taken, (word)context);
}

void graph_memory_forget(CUcontext context) { map_remove(&bytes_taken, (word)context); }
