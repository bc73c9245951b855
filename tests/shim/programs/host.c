/* Huge pages and thread placement, which begin once a program has proved launch-bound. */
#include <sched.h>
#include <sys/mman.h>

#include "gpu.h"

enum { HUGE_PAGE = 2 << 20, SMALL_PAGE = 4096, NUMBER_OFFSET = 8, TURNS = 200 };
/* Page 0 is left out, as the start of a library's code stays mapped from its file. */
enum { HOT = 1, PATCHED, WRITABLE, COLD };

static struct gpu gpu;
static char *pages;

static bool has_acted(void) {
    enum apex_reason reason = feature_reason(APEX_HOST);
    return reason == APEX_ACTIVE || reason == APEX_NO_HUGE_PAGES || reason == APEX_LOW_MEMORY;
}

static void launch_some(void) {
    for (int i = 0; i < 200; i++)
        OK(launch_empty(&gpu));
}

static int call(int page) { return ((int (*)(void))(pages + page * HUGE_PAGE))(); }

static void protect(int page, int protection) {
    OK(mprotect(pages + page * HUGE_PAGE, SMALL_PAGE, protection));
}

static void patch(int page, char result) { pages[page * HUGE_PAGE + NUMBER_OFFSET] = result; }

static bool is_from_file(int page) {
    char line[4096], *end;
    bool found = false;
    uintptr_t address = (uintptr_t)pages + (uintptr_t)page * HUGE_PAGE;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strtoull(line, &end, 16) <= address && address < strtoull(end + 1, NULL, 16) &&
                 strstr(line, "liblarge");
    fclose(maps);
    return found;
}

SCENE(large_code) {
    void *library = open_library("liblarge.so", 0);
    gpu = open_gpu(0);
    pages = dlsym(library, "pages");
    if ((uintptr_t)pages % HUGE_PAGE)
        return; /* an older loader, which ignores the alignment */
    protect(PATCHED, PROT_READ | PROT_WRITE);
    patch(PATCHED, 77);
    protect(PATCHED, PROT_READ | PROT_EXEC);
    protect(WRITABLE, PROT_READ | PROT_WRITE | PROT_EXEC);
    while (!has_acted()) {
        launch_some();
        CHECK(call(HOT) == HOT && call(PATCHED) == 77 && call(WRITABLE) == WRITABLE);
    }
    patch(WRITABLE, 88);
    CHECK(is_from_file(PATCHED) && is_from_file(WRITABLE) && is_from_file(COLD));
    EQUAL(is_from_file(HOT), !COUNTER(counters.huge_code_bytes));
    if (!is_from_file(HOT))
        OK(dlclose(library)); /* it is pinned, so this unmaps nothing */
    CHECK(call(HOT) == HOT && call(PATCHED) == 77 && call(WRITABLE) == 88 && call(COLD) == COLD);
    verify(&gpu);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t handed_over = PTHREAD_COND_INITIALIZER;
static int turn, turns_left = TURNS;
static cpu_set_t allowed;

static void take_turns(void *own_turn) {
    OK(cuCtxSetCurrent(gpu.context));
    pthread_mutex_lock(&mutex);
    while (turns_left > 0) {
        while (turn != *(int *)own_turn)
            pthread_cond_wait(&handed_over, &mutex);
        for (int i = 0; i < 2; i++) {
            cpu_set_t now;
            OK(sched_getaffinity(0, sizeof now, &now));
            CHECK(CPU_EQUAL(&now, &allowed));
            launch_some();
        }
        OK(step(&gpu));
        turns_left -= has_acted();
        turn = !turn;
        pthread_cond_signal(&handed_over);
    }
    pthread_mutex_unlock(&mutex);
}

SCENE(threads_take_turns) {
    gpu = open_gpu(0);
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    pthread_t other = start_thread(take_turns, &(int){1});
    take_turns(&(int){0});
    OK(pthread_join(other, NULL));
    verify(&gpu);
}
