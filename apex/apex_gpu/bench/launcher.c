/* Times cuLaunchKernel. It needs no CUDA headers, and answers the same requests as the Python
 * worker: a line such as ["bursts", {"seconds": 0.1}] in, a line of JSON out. */
#include <link.h>
#include <string.h>

#include "plain_driver.h"

enum { BURST = 256, BLOCK = 32, SHORT_JOB_LAUNCHES = 400, MAX_SAMPLES = 1 << 18 };

static const char ptx[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                          ".visible .entry count(.param .u64 counter, .param .u32 term)\n{\n"
                          "    .reg .u64 %rd<2>;\n"
                          "    .reg .u32 %r<3>;\n"
                          "    ld.param.u64 %rd1, [counter];\n"
                          "    ld.global.u32 %r1, [%rd1];\n"
                          "    ld.param.u32 %r2, [term];\n"
                          "    mad.lo.u32 %r1, %r1, 5, %r2;\n"
                          "    st.global.u32 [%rd1], %r1;\n"
                          "    ret;\n}\n";

static void *kernel;
static launch_function launch_kernel;
static int (*context_synchronize)(void);
static uint64_t counter;
static uint32_t launched, expected, term = 1, term_step;
static double samples[MAX_SAMPLES], other_samples[MAX_SAMPLES];

static int by_value(const void *left, const void *right) {
    double first = *(const double *)left, second = *(const double *)right;
    return (first > second) - (first < second);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

static void launch_through(launch_function function, int count) {
    void *arguments[] = {&counter, &term};
    for (int i = 0; i < count; i++) {
        check(function(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL), "cuLaunchKernel");
        expected = expected * 5 + term;
        term += term_step;
    }
    launched += (uint32_t)count;
}

static double timed_launches(launch_function function, int count) {
    double start = now();
    launch_through(function, count);
    return now() - start;
}

static void synchronize(void) { check(context_synchronize(), "cuCtxSynchronize"); }

/* The host repeats the kernels' arithmetic, so a lost, repeated or stale launch shows. */
static uint32_t checked_count(void) {
    uint32_t result = 0;
    CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), &result, counter, sizeof result);
    if (result != expected)
        fail("the kernels that ran are not those launched", -1);
    return launched;
}

static void set_up(void) {
    void *module = NULL;
    open_driver();
    CALL(cuModuleLoadData, (void **, const void *), &module, ptx);
    CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "count");
    CALL(cuMemAlloc_v2, (uint64_t *, size_t), &counter, sizeof(uint32_t));
    CALL(cuMemsetD32_v2, (uint64_t, unsigned, size_t), counter, 0, 1);
    launch_kernel = (launch_function)find("cuLaunchKernel");
    context_synchronize = (int (*)(void))find("cuCtxSynchronize");
    synchronize();
}

static double clock_cost(void) {
    for (int i = 0; i < BURST; i++)
        samples[i] = timed_launches(launch_kernel, 0);
    return median(samples, BURST);
}

/* Timing each call gives the median. Timing whole bursts gives the mean, rare slow calls too. */
static void bursts(double seconds) {
    double overhead = clock_cost(), end = now() + seconds;
    size_t calls = 0, wholes = 0;
    do {
        for (int i = 0; i < BURST; i++)
            samples[calls++] = timed_launches(launch_kernel, 1) - overhead;
        synchronize();
        other_samples[wholes++] = timed_launches(launch_kernel, BURST) / BURST;
        synchronize();
    } while (now() < end && calls < MAX_SAMPLES);
    printf("{\"median_call\": %g, \"mean_call\": %g}\n", median(samples, calls),
           median(other_samples, wholes));
}

static void sustained(double seconds, const char *figure, uint32_t step) {
    term_step = step;
    uint32_t before = launched;
    double start = now();
    do
        launch_through(launch_kernel, BURST);
    while (now() < start + seconds);
    synchronize();
    term_step = 0;
    printf("{\"%s\": %g}\n", figure, (now() - start) / (launched - before));
}

static void synchronized(double seconds) {
    double end = now() + seconds;
    size_t count = 0;
    do {
        double start = now();
        launch_through(launch_kernel, 1);
        synchronize();
        samples[count++] = now() - start;
    } while (now() < end && count < MAX_SAMPLES);
    printf("{\"launch_then_synchronize\": %g}\n", median(samples, count));
}

/* Every look-up gives the shim's stub, but that has the driver's symbol. */
static launch_function drivers_own_launch(void) {
    Dl_info library;
    const ElfW(Sym) *symbol = NULL;
    if (!dladdr1(find("cuLaunchKernel"), &library, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        fail("the driver's own cuLaunchKernel was not found", -1);
    launch_function own = (launch_function)((char *)library.dli_fbase + symbol->st_value);
    if (getenv("APEX_OBSERVE") && own == launch_kernel)
        fail("the shim's cuLaunchKernel was taken for the driver's", -1);
    return own;
}

/* Two processes differ by more than the hook costs, so this sets the hook against the driver's
 * own function within one. The order is random, as the driver has periodic slow calls. */
static void added(double seconds) {
    launch_function own = drivers_own_launch();
    double end = now() + seconds;
    const char *separator = "";
    printf("{\"differences\": [");
    do {
        double difference = 0;
        for (int pair = 0; pair < BURST / BLOCK / 2; pair++) {
            if (random() & 1) {
                difference += timed_launches(launch_kernel, BLOCK);
                difference -= timed_launches(own, BLOCK);
            } else {
                difference -= timed_launches(own, BLOCK);
                difference += timed_launches(launch_kernel, BLOCK);
            }
        }
        synchronize();
        printf("%s%g", separator, 2 * difference / BURST);
        separator = ",";
    } while (now() < end);
    printf("]}\n");
}

static void short_job(void) {
    double start = now();
    launch_through(launch_kernel, SHORT_JOB_LAUNCHES);
    uint32_t count = checked_count();
    printf("{\"seconds\": %g, \"count\": %u}\n", now() - start, count);
}

int main(void) {
    set_up();
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        const char *argument = strchr(line, ':');
        double seconds = argument ? strtod(argument + 1, NULL) : 0;
        if (strstr(line, "describe"))
            describe();
        else if (strstr(line, "bursts"))
            bursts(seconds);
        else if (strstr(line, "sustained"))
            sustained(seconds, "sustained", 0);
        else if (strstr(line, "changing"))
            sustained(seconds, "changing", 2);
        else if (strstr(line, "synchronized"))
            synchronized(seconds);
        else if (strstr(line, "added"))
            added(seconds);
        else if (strstr(line, "short"))
            short_job();
        else
            fail("unknown request", -1);
        check(fflush(stdout), "writing the reply");
    }
    checked_count();
    return 0;
}
