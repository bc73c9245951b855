/* Launches kernels on one stream, and knows nothing of APEX. It answers the Python worker's
 * requests, and each run starts from zeros.
 *
 * streams MODULE chains COUNT ROUNDS | streams MODULE stencil FIELDS SIDE [captured] */
#include <string.h>

#include "../plain_driver.h"

enum { MAX_BUFFERS = 64, THREADS = 32, LINKS_A_STEP = 16, SWEEPS_A_STEP = 8 };

static void *module, *stream, *graph;
static launch_function launch_kernel;
static uint64_t buffers[MAX_BUFFERS];
static size_t buffer_count, buffer_bytes;
static unsigned count, size, time_step;

static void *kernel_named(const char *name) {
    void *kernel = NULL;
    CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, name);
    return kernel;
}

static void *advance, *diffuse, *heat_edge, *exchange;

static void launch(void *kernel, unsigned blocks, unsigned threads, void **arguments) {
    check(launch_kernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL),
          "cuLaunchKernel");
}

/* No two launches have the same arguments. */
static void step_chains(void) {
    for (int link = 0; link < LINKS_A_STEP; link++, time_step++)
        for (unsigned chain = 0; chain < count; chain++)
            launch(advance, 1, THREADS, (void *[]){&buffers[chain], &time_step, &size});
}

/* Each field has two buffers. Pairs of fields exchange heat after every sweep. */
static void step_stencil(void) {
    for (unsigned sweep = 0; sweep < SWEEPS_A_STEP; sweep++) {
        uint64_t *last = buffers + (sweep % 2 ? count : 0),
                 *next = buffers + (sweep % 2 ? 0 : count);
        for (unsigned field = 0; field < count; field++) {
            float heat = (float)(field + sweep % 3) - 3.5F;
            launch(diffuse, size - 2, size - 2, (void *[]){&next[field], &last[field], &size});
            launch(heat_edge, 1, size, (void *[]){&next[field], &size, &heat});
        }
        for (unsigned field = sweep % 2; field + 1 < count; field += 2)
            launch(exchange, size, size, (void *[]){&next[field], &next[field + 1]});
    }
}

static void step_graph(void) { CALL(cuGraphLaunch, (void *, void *), graph, stream); }

static void capture(void (*step)(void)) {
    void *captured = NULL;
    CALL(cuStreamBeginCapture_v2, (void *, int), stream, 0);
    step();
    CALL(cuStreamEndCapture, (void *, void **), stream, &captured);
    CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &graph, captured, 0);
    CALL(cuGraphDestroy, (void *), captured);
}

static void run(void (*step)(void), long steps) {
    for (size_t i = 0; i < buffer_count; i++)
        CALL(cuMemsetD8Async, (uint64_t, unsigned char, size_t, void *), buffers[i], 0,
             buffer_bytes, stream);
    CALL(cuStreamSynchronize, (void *), stream);
    time_step = 0;
    double start = now();
    for (long i = 0; i < steps; i++)
        step();
    CALL(cuStreamSynchronize, (void *), stream);
    printf("{\"seconds\": %g}\n", now() - start);
}

static void digest(void) {
    uint32_t *words = malloc(buffer_bytes);
    uint64_t hash = 0;
    if (!words)
        fail("out of memory", -1);
    for (size_t i = 0; i < buffer_count; i++) {
        CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), words, buffers[i], buffer_bytes);
        for (size_t j = 0; j < buffer_bytes / sizeof *words; j++)
            hash = (hash + words[j] + 1) * 0x9e3779b97f4a7c15 + (hash >> 31);
    }
    free(words);
    printf("{\"digest\": \"%016llx\", \"finite\": true}\n", (unsigned long long)hash);
}

int main(int argc, char **argv) {
    if (argc < 5)
        fail("too few arguments", -1);
    int is_stencil = strcmp(argv[2], "stencil") == 0;
    void (*step)(void) = is_stencil ? step_stencil : step_chains;
    count = (unsigned)strtoul(argv[3], NULL, 10);
    size = (unsigned)strtoul(argv[4], NULL, 10);
    buffer_count = is_stencil ? 2 * (size_t)count : count;
    buffer_bytes = sizeof(float) * (is_stencil ? size * size : THREADS);
    if (buffer_count > MAX_BUFFERS)
        fail("too many buffers", -1);
    open_driver();
    launch_kernel = (launch_function)find("cuLaunchKernel");
    CALL(cuModuleLoad, (void **, const char *), &module, argv[1]);
    advance = kernel_named("advance");
    diffuse = kernel_named("diffuse");
    heat_edge = kernel_named("heat_edge");
    exchange = kernel_named("exchange");
    CALL(cuStreamCreate, (void **, unsigned), &stream, 0);
    for (size_t i = 0; i < buffer_count; i++)
        CALL(cuMemAlloc_v2, (uint64_t *, size_t), &buffers[i], buffer_bytes);
    if (argc > 5) {
        capture(step);
        step = step_graph;
    }
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        const char *argument = strchr(line, ':');
        if (strstr(line, "describe"))
            describe();
        else if (strstr(line, "digest"))
            digest();
        else if (strstr(line, "run") && argument)
            run(step, strtol(argument + 1, NULL, 10));
        else
            fail("unknown request", -1);
        check(fflush(stdout), "writing the reply");
    }
    return 0;
}
