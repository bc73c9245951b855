#include "features/host/host.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/system.h"
#include "base/time.h"
#include "features/host/pages.h"
#include "features/host/patches.h"
#include "loader/object.h"
#include "queue/observers.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/threads.h"

enum { MAX_CODE_BYTES = MAX_COPIES * HUGE_PAGE_BYTES };
/* All the ranks on a machine together take at most these fractions. */
enum { SHARE_OF_LIMIT = 16, SHARE_OF_AVAILABLE = 4 };
/* Launch-bound microseconds before each pass. Later ones catch new phases and undo forks. */
static const uint64_t PASS_DELAYS[] = {150000, 10000000, 60000000, 300000000};

static uint64_t launch_bound_ticks, code_bytes, ranks_here;
static size_t passes;
static bool is_active, is_working;
static enum apex_reason obstacle;

bool host_is_active(void) { return PEEK(is_active) && !has_stepped_aside(APEX_HOST); }

static uint64_t local_ranks(void) {
    static const char *const variables[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                            "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"};
    uint64_t ranks = 1;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        ranks = larger(ranks, value ? strtoull(value, NULL, 10) : 0);
    }
    return ranks;
}

static uint64_t memory_budget(void) {
    struct memory memory = system_memory();
    uint64_t total = smaller(MAX_CODE_BYTES, memory.limit / SHARE_OF_LIMIT / ranks_here);
    return smaller(excess(total, code_bytes), memory.available / SHARE_OF_AVAILABLE / ranks_here);
}

static bool has_huge_pages(void) {
    char setting[128];
    system_text("/sys/kernel/mm/transparent_hugepage/enabled", setting, sizeof setting);
    return *setting && !strstr(setting, "[never]") && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 0 &&
           system_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "", 0) ==
               HUGE_PAGE_BYTES;
}

/* The program may close every descriptor, and reuse the numbers, while a pass has files open. */
static void use_own_descriptors(void) {
    enum { CALL_CLOSE_RANGE = 436, UNSHARE_FIRST = 2 }; /* Linux 5.9; older headers lack them */
    syscall(CALL_CLOSE_RANGE, 0, ~0U, UNSHARE_FIRST);
}

static void *run_pass(void *unused) {
    use_own_descriptors();
    observers_check_tracer();
    uint64_t budget = memory_budget(), code = 0, heap = 0;
    enum apex_reason found = APEX_ACTIVE;
    if (!has_huge_pages())
        found = APEX_NO_HUGE_PAGES;
    else if (budget < HUGE_PAGE_BYTES && !code_bytes)
        found = APEX_LOW_MEMORY;
    else if (!has_stepped_aside(APEX_HOST)) {
        code = pages_promote_code(budget);
        heap = pages_promote_heap();
    }
    lock();
    obstacle = found;
    segment->counters.huge_code_bytes = code_bytes += code;
    segment->counters.huge_heap_bytes = heap;
    is_working = false;
    feature_report(APEX_HOST, obstacle, "");
    unlock();
    return unused;
}

enum queue_interest host_review(struct review review) {
    lock();
    bool is_wanted = review.bottleneck == APEX_ACTIVE;
    launch_bound_ticks += is_wanted ? review.ticks : 0;
    uint64_t delay = PASS_DELAYS[smaller(passes, COUNT_OF(PASS_DELAYS) - 1)];
    bool is_due = !is_working && launch_bound_ticks > ticks_in_microseconds(delay);
    if (is_due) {
        passes++;
        launch_bound_ticks = 0;
        is_working = true;
        ranks_here = local_ranks();
    }
    POKE(is_active, is_wanted && passes);
    if (!passes && review.bottleneck)
        feature_report(APEX_HOST, review.bottleneck, "");
    unlock();
    if (is_due && !thread_start(run_pass, "apex-pages"))
        step_aside(APEX_HOST, APEX_NO_RESOURCES, "no thread");
    return NO_INTEREST;
}

static bool is_mimalloc(const struct object *object, void *unused) {
    (void)unused;
    return object_function(object, "mi_malloc") && object_function(object, "malloc");
}

void host_check_allocator(void) {
    if (!objects_visit(is_mimalloc, NULL))
        step_aside(APEX_MALLOC, APEX_DISABLED, "mimalloc is not preloaded: use `apex run`");
}
