/* Huge pages and thread placement, which begin once a program has proved launch-bound. */
#include <sched.h>
#include <stdatomic.h>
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

/* NULL under an older loader, which ignores the alignment. */
static void *open_large_code(void) {
    void *library = open_library("liblarge.so", 0);
    gpu = open_gpu(0);
    pages = dlsym(library, "pages");
    return (uintptr_t)pages % HUGE_PAGE ? NULL : library;
}

static void run_until_acted(int page) {
    while (!has_acted()) {
        launch_some();
        EQUAL(call(page), page);
    }
}

SCENE(large_code) {
    if (!open_large_code())
        return;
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
    CHECK(call(HOT) == HOT && call(PATCHED) == 77 && call(WRITABLE) == 88 && call(COLD) == COLD);
    verify(&gpu);
}

SCENE(closed_library) {
    void *library = open_large_code();
    if (!library)
        return;
    run_until_acted(HOT);
    OK(dlclose(library));
    CHECK(!dlopen("liblarge.so", RTLD_NOW | RTLD_NOLOAD));
    /* Whatever comes to lie there is discarded as usual. */
    char *data = mmap(pages + HOT * HUGE_PAGE, HUGE_PAGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(data != MAP_FAILED);
    *data = 1;
    OK(madvise(data, HUGE_PAGE, MADV_DONTNEED));
    EQUAL(*data, 0);
}

SCENE(discarded_code) {
    if (!open_large_code())
        return;
    run_until_acted(HOT);
    protect(PATCHED, PROT_READ | PROT_WRITE);
    patch(PATCHED, 77);
    protect(PATCHED, PROT_READ | PROT_EXEC);
    OK(madvise(pages, (size_t)COLD * HUGE_PAGE, MADV_DONTNEED));
    CHECK(call(HOT) == HOT && call(PATCHED) == PATCHED);
}

/* The page is made writable after the pass has looked at its protection, and written after it. */
SCENE(code_made_writable_meanwhile) {
    if (!open_large_code())
        return;
    while (!count_threads("apex-pages") && !has_acted()) {
        launch_some();
        CHECK(call(HOT) == HOT && call(WRITABLE) == WRITABLE);
    }
    usleep(30000);
    protect(WRITABLE, PROT_READ | PROT_WRITE | PROT_EXEC);
    while (!has_acted())
        CHECK(call(HOT) == HOT && call(WRITABLE) == WRITABLE);
    patch(WRITABLE, 88);
    EQUAL(call(WRITABLE), 88);
}

static void outlast_pass(void) {
    while (!has_acted())
        EQUAL(call(HOT), HOT);
}

/* The pass goes on after the library's destructor has run. */
SCENE(exit_during_a_pass) {
    void *library = open_large_code();
    if (!library)
        return;
    *(void (**)(void))dlsym(library, "after_destructor") = outlast_pass;
    while (!count_threads("apex-pages") && !has_acted()) {
        launch_some();
        EQUAL(call(HOT), HOT);
    }
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t handed_over = PTHREAD_COND_INITIALIZER;
static int turn, turns_left = TURNS;
static cpu_set_t allowed;
static atomic_bool is_over;

static void check_affinity(pid_t tid) {
    cpu_set_t now;
    OK(sched_getaffinity(tid, sizeof now, &now));
    CHECK(CPU_EQUAL(&now, &allowed));
}

static void take_turns(void *own_turn) {
    OK(cuCtxSetCurrent(gpu.context));
    pthread_mutex_lock(&mutex);
    while (turns_left > 0) {
        while (turn != *(int *)own_turn)
            pthread_cond_wait(&handed_over, &mutex);
        usleep(100);
        check_affinity(0);
        launch_some();
        check_affinity(getpid());
        OK(step(&gpu));
        turns_left -= has_acted();
        turn = !turn;
        pthread_cond_signal(&handed_over);
    }
    pthread_mutex_unlock(&mutex);
}

static void watch_affinity(void *watched) {
    while (!is_over) {
        cpu_set_t now;
        pthread_attr_t attributes;
        check_affinity(getpid());
        OK(pthread_getaffinity_np(*(pthread_t *)watched, sizeof now, &now));
        CHECK(CPU_EQUAL(&now, &allowed));
        OK(pthread_getattr_np(*(pthread_t *)watched, &attributes));
        OK(pthread_attr_getaffinity_np(&attributes, sizeof now, &now));
        CHECK(CPU_EQUAL(&now, &allowed));
        OK(pthread_attr_destroy(&attributes));
        usleep(20);
    }
}

/* How many times APEX has confined another thread to one CPU; libaffinity_counter.so counts. */
static long pins(void) { return *(atomic_long *)dlsym(RTLD_DEFAULT, "affinity_pins"); }

SCENE(threads_take_turns) {
    gpu = open_gpu(0);
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    pthread_t own = pthread_self(), watcher = start_thread(watch_affinity, &own);
    pthread_t other = start_thread(take_turns, &(int){1});
    take_turns(&(int){0});
    OK(pthread_join(other, NULL));
    is_over = true;
    OK(pthread_join(watcher, NULL));
    verify(&gpu);
    printf("%ld\n", pins());
}

static void unlock_and_check(void *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
    check_affinity(0);
}

static void take_turns_until_cancelled(void *unused) {
    OK(cuCtxSetCurrent(gpu.context));
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(unlock_and_check, unused);
    for (;;) {
        while (turn != 1)
            pthread_cond_wait(&handed_over, &mutex);
        usleep(100);
        launch_some();
        turn = 0;
        pthread_cond_signal(&handed_over);
    }
    pthread_cleanup_pop(false);
}

static void hand_over(int times) {
    pthread_mutex_lock(&mutex);
    for (; times > 0; times -= has_acted()) {
        usleep(100);
        launch_some();
        turn = 1;
        pthread_cond_signal(&handed_over);
        while (turn)
            pthread_cond_wait(&handed_over, &mutex);
    }
    pthread_mutex_unlock(&mutex);
}

/* More threads are cancelled than APEX has room for, and each is given each CPU as it sleeps. */
SCENE(sleepers_are_moved_and_cancelled) {
    gpu = open_gpu(0);
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    long before = 0;
    for (int i = 0; i < 12; i++) {
        pthread_t other = start_thread(take_turns_until_cancelled, NULL);
        before = pins();
        hand_over(20);
        cpu_set_t one, now;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        OK(pthread_setaffinity_np(other, sizeof one, &one));
        hand_over(2);
        OK(pthread_getaffinity_np(other, sizeof now, &now));
        CHECK(CPU_EQUAL(&now, &one));
        OK(pthread_setaffinity_np(other, sizeof allowed, &allowed));
        OK(pthread_cancel(other));
        OK(pthread_join(other, NULL));
    }
    printf("%ld\n", pins() - before);
}
