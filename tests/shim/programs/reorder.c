/* Random programs for test_reorder.py, which plays the scheduler. The host works out every result,
 * and the simulator runs a graph's nodes in any order that its edges allow. */
#include "gpu.h"
#include "hazards.c"

__asm__(".pushsection .rodata\nreorder_ptx: .incbin \"reorder.ptx\"\n.byte 0\n.popsection");
extern const char reorder_ptx[] __attribute__((visibility("hidden")));

struct device {
    int8_t type, index;
};
void report_tensor(
    CUdeviceptr tensor, int64_t change, size_t allocated, size_t reserved,
    struct device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

enum { WORDS = 16, LENGTH = 32, PASSES = 20, TENSOR_BYTES = 512, WRONG_RESULT = 3 };
enum kind { MIX, ASSIGN, INDIRECT, FILL, COPY };

struct program {
    struct operation {
        enum kind kind;
        int out, in;
    } operations[LENGTH];
};

static struct gpu gpu;
static CUfunction kernels[FILL];
static CUdeviceptr words[WORDS], table;
static uint32_t expected[WORDS];

static void load(const char *text) {
    OK(cuModuleLoadData(&gpu.module, text));
    OK(cuModuleGetFunction(&kernels[MIX], gpu.module, "mix"));
    OK(cuModuleGetFunction(&kernels[ASSIGN], gpu.module, "assign"));
    OK(cuModuleGetFunction(&kernels[INDIRECT], gpu.module, "indirect"));
}

static void clear_words(void) {
    for (int i = 0; i < WORDS; i++)
        OK(cuMemsetD32(words[i], expected[i] = 1000003 * i, 1));
    OK(cuMemcpyHtoD(table, words, sizeof words));
    OK(cuCtxSynchronize());
}

static void set_up(void) {
    gpu = open_gpu(0);
    load(reorder_ptx);
    srandom(arguments[0] ? atoi(arguments[0]) : 1);
    OK(cuMemAlloc(&table, sizeof words));
    for (int i = 0; i < WORDS; i++)
        OK(cuMemAlloc(&words[i], sizeof(uint32_t)));
    clear_words();
}

/* Of the kinds up to `last`, with few of the rarer ones. */
static struct program random_program(enum kind last) {
    struct program program;
    for (int i = 0; i < LENGTH; i++) {
        enum kind kind = random() % 4 ? MIX : ASSIGN;
        if (i % 8 == 7 && INDIRECT + i / 8 <= (int)last)
            kind = INDIRECT + i / 8;
        program.operations[i] =
            (struct operation){kind <= last ? kind : MIX, random() % WORDS, random() % WORDS};
    }
    return program;
}

static void launch_one(struct operation operation, uint32_t value) {
    CUdeviceptr out = words[operation.out], in = words[operation.in];
    CUdeviceptr operands[] = {out, in, value};
    if (operation.kind == INDIRECT)
        out = table + operation.out * sizeof *words;
    if (operation.kind == FILL)
        OK(cuMemsetD32Async(out, value, 1, gpu.stream));
    else if (operation.kind == COPY)
        OK(cuMemcpyDtoDAsync(out, in, sizeof value, gpu.stream));
    else
        OK(cuLaunchKernel(kernels[operation.kind], 1, 1, 1, 1, 1, 1, 0, gpu.stream,
                          (void *[]){operation.kind == ASSIGN ? operands : &out, &in, &value},
                          NULL));
}

static void launch_all(const struct program *program, uint32_t value) {
    for (int i = 0; i < LENGTH; i++)
        launch_one(program->operations[i], value + i);
}

static void expect(const struct program *program, uint32_t value) {
    for (int i = 0; i < LENGTH; i++, value++) {
        struct operation operation = program->operations[i];
        uint32_t out = expected[operation.out], in = expected[operation.in];
        expected[operation.out] = (uint32_t[]){31 * out + in + value, 3 * in + value,
                                               5 * out + value, value, in}[operation.kind];
    }
}

static bool results_are_right(void) {
    bool are_right = true;
    for (int i = 0; i < WORDS; i++)
        are_right &= read_word(words[i]) == expected[i];
    return are_right;
}

static void check_results(void) {
    if (!results_are_right())
        _exit(WRONG_RESULT);
}

static void run_passes(const struct program *program) {
    static uint32_t value;
    for (int pass = 0; pass < PASSES; pass++, value += LENGTH) {
        launch_all(program, value);
        expect(program, value);
    }
    check_results();
}

static CUgraph capture(const struct program *program) {
    CUgraph graph;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_all(program, 0);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    return graph;
}

static CUgraphExec executable;

static void instantiate(CUgraph graph) { OK(cuGraphInstantiate(&executable, graph, 0)); }

static void replay(const struct program *program) {
    OK(cuGraphLaunch(executable, gpu.stream));
    expect(program, 0);
    check_results();
}

static uint64_t reordered(void) { return COUNTER(counters.launches_reordered); }

static void until_reordered(void (*run)(const struct program *), const struct program *program) {
    for (uint64_t goal = reordered() + 40 * LENGTH; reordered() < goal;)
        run(program);
}

static void until_examined(void (*run)(const struct program *), const struct program *program) {
    uint64_t goal = COUNTER(counters.launches_examined) + 200 * LENGTH;
    while (COUNTER(counters.launches_examined) < goal ||
           feature_reason(APEX_REORDER) == APEX_ANALYSING)
        run(program);
}

/* The kernels stay the same while their buffers change, so one chain needs several plans. */
SCENE(batches) {
    set_up();
    struct program program = random_program(INDIRECT), first = program;
    for (int round = 0; round < 3; round++) {
        until_reordered(run_passes, &program);
        for (int i = 0; i < LENGTH; i++)
            program.operations[i].in = random() % WORDS;
        run_passes(&first);
    }
}

SCENE(graph) {
    set_up();
    struct program program = random_program(COPY);
    CUgraph graph = capture(&program);
    instantiate(graph);
    OK(cuGraphDestroy(graph));
    until_reordered(replay, &program);
    OK(cuGraphExecDestroy(executable));
}

/* With no shim. Every edge of a plan is needed, and the simulator finds out that it is. */
SCENE(each_edge_removed) {
    static struct apex_edge edges[APEX_MAX_EDGES], order[LENGTH];
    struct apex_task tasks[LENGTH];
    struct apex_span spans[2 * LENGTH];
    CUgraphNode nodes[LENGTH];
    set_up();
    struct program program = random_program(MIX);
    CUgraph graph = capture(&program);
    OK(cuGraphGetNodes(graph, nodes, &(size_t){LENGTH}));
    OK(cuGraphRemoveDependencies(graph, nodes, nodes + 1, NULL, LENGTH - 1));
    for (uint32_t i = 0; i < LENGTH; i++) {
        CUdeviceptr out = words[program.operations[i].out], in = words[program.operations[i].in];
        tasks[i] = (struct apex_task){.first_span = 2 * i, .span_count = 2};
        spans[2 * i] = (struct apex_span){out, out + 4, APEX_READS | APEX_WRITES};
        spans[2 * i + 1] = (struct apex_span){in, in + 4, APEX_READS};
        order[i] = (struct apex_edge){i, i + 1};
    }
    int count =
        apex_plan(&(struct apex_work){tasks, spans, order, LENGTH, 2 * LENGTH, LENGTH - 1}, edges);
    CHECK(count > LENGTH / 2);
    for (int i = 0; i < count; i++)
        OK(cuGraphAddDependencies(graph, &nodes[edges[i].earlier], &nodes[edges[i].later], NULL,
                                  1));
    instantiate(graph);
    for (int i = 0; i < 100; i++)
        replay(&program);
    for (int i = 0; i < count; i++) {
        CUgraphNode *from = &nodes[edges[i].earlier], *to = &nodes[edges[i].later];
        OK(cuGraphRemoveDependencies(graph, from, to, NULL, 1));
        instantiate(graph);
        OK(cuGraphAddDependencies(graph, from, to, NULL, 1));
        do {
            clear_words();
            OK(cuGraphLaunch(executable, gpu.stream));
            expect(&program, 0);
        } while (results_are_right());
    }
}

static void expect_program_order(const struct program *program) {
    uint64_t before = reordered();
    for (int i = 0; i < 40; i++)
        replay(program);
    EQUAL(reordered(), before);
}

SCENE(updates) {
    set_up();
    struct program program = random_program(MIX);
    CUgraph graph = capture(&program);
    instantiate(graph);
    until_reordered(replay, &program);

    CUgraphExecUpdateResultInfo info;
    program = random_program(MIX);
    OK(cuGraphExecUpdate(executable, capture(&program), &info));
    until_reordered(replay, &program);

    CUgraphNode nodes[LENGTH];
    OK(cuGraphGetNodes(graph, nodes, &(size_t){LENGTH}));
    for (uint32_t i = 0; i < LENGTH; i += 5) {
        CUDA_KERNEL_NODE_PARAMS node;
        OK(cuGraphKernelNodeGetParams(nodes[i], &node));
        program.operations[i] = (struct operation){MIX, 0, 1};
        node.kernelParams = (void *[]){&words[0], &words[1], &i};
        OK(cuGraphExecKernelNodeSetParams(executable, nodes[i], &node));
        expect_program_order(&program);
    }
}

SCENE(switched_off) {
    set_up();
    struct program program = random_program(MIX);
    instantiate(capture(&program));
    until_reordered(replay, &program);
    ((struct apex_segment *)own_segment())->switch_off = APEX_SWITCH_OFF;
    expect_program_order(&program);
    EQUAL(feature_reason(APEX_REORDER), APEX_SWITCHED_OFF);
}

/* An executable's launches run one after another, whatever their streams. */
static void replay_on_two_streams(const struct program *program) {
    static CUstream other;
    if (!other)
        OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < 6; i++) {
        OK(cuGraphLaunch(executable, i % 2 ? other : gpu.stream));
        expect(program, 0);
    }
    check_results();
}

/* The timing changes between the two graphs, and then ends. */
SCENE(timed) {
    set_up();
    struct program program = random_program(MIX);
    instantiate(capture(&program));
    while (feature_reason(APEX_REORDER) != APEX_ACTIVE &&
           feature_reason(APEX_REORDER) != APEX_NO_GAIN)
        replay_on_two_streams(&program);
    uint64_t before = reordered();
    replay_on_two_streams(&program);
    EQUAL(reordered() > before, feature_reason(APEX_REORDER) == APEX_ACTIVE);
}

static void note_tensors(int64_t sign, int count, int64_t bytes) {
    for (int i = 0; i < count; i++)
        report_tensor(words[i], sign * bytes, 0, 0, (struct device){.type = 1});
}

static void run_with_passing_tensors(const struct program *program) {
    note_tensors(1, WORDS, TENSOR_BYTES);
    for (int pass = 0; pass < PASSES; pass++) {
        launch_all(program, 0);
        expect(program, 0);
    }
    note_tensors(-1, WORDS, TENSOR_BYTES);
    check_results();
}

static void move_words_into_one_allocation(void) {
    OK(cuMemAlloc(words, WORDS * TENSOR_BYTES));
    for (int i = 0; i < WORDS; i++)
        words[i] = words[0] + i * TENSOR_BYTES;
    clear_words();
}

/* Here and below, the tensors are gone by the time that their bounds are needed. */
SCENE(tensors) {
    set_up();
    move_words_into_one_allocation();
    struct program program = random_program(ASSIGN);
    until_examined(run_passes, &program);
    EQUAL(reordered(), 0);
    until_reordered(run_with_passing_tensors, &program);
}

SCENE(captured_tensors) {
    set_up();
    move_words_into_one_allocation();
    struct program program = random_program(COPY);
    note_tensors(1, WORDS, TENSOR_BYTES);
    CUgraph graph = capture(&program);
    note_tensors(-1, WORDS, TENSOR_BYTES);
    instantiate(graph);
    until_examined(replay, &program);
}

static void stay_in_order(void) {
    struct program program = random_program(ASSIGN);
    until_examined(run_passes, &program);
    instantiate(capture(&program));
    until_examined(replay, &program);
    EQUAL(reordered(), 0);
}

SCENE(other_memory) {
    set_up();
    for (int i = 0; i < WORDS; i++) {
        if (i % 2)
            OK(cuMemAllocManaged(&words[i], sizeof(uint32_t), CU_MEM_ATTACH_GLOBAL));
        else
            OK(cuMemHostAlloc((void **)&words[i], sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
    }
    clear_words();
    stay_in_order();
}

SCENE(bad_plans) {
    set_up();
    stay_in_order();
}

/* For when no answer comes, or none that counts. */
SCENE(unanswered) {
    set_up();
    struct program program = random_program(ASSIGN);
    instantiate(capture(&program));
    for (int i = 0; i < 20 || COUNTER(answers_written) < (arguments[1] ? 2U : 0); i++) {
        run_passes(&program);
        replay(&program);
    }
    run_passes(&program);
    replay(&program);
    EQUAL(COUNTER(counters.launches_examined), 0);
    printf("%d\n",
           apexSimulatorCalls("cuGraphClone") || apexSimulatorCalls("cuPointerGetAttributes"));
}

/* The new `mix` has the same name and handle, and its two pointers have changed places. */
SCENE(reloaded) {
    set_up();
    struct program program = random_program(MIX);
    until_reordered(run_passes, &program);
    OK(cuModuleUnload(gpu.module));
    char *text = strdup(reorder_ptx);
    const char swapped[] = "mix(.param .u64 in, .param .u64 out,";
    memcpy(strstr(text, "mix(.param"), swapped, strlen(swapped));
    load(text);
    free(text);
    for (uint64_t goal = reordered() + 40 * LENGTH; reordered() < goal;) {
        for (int i = 0; i < PASSES * LENGTH; i++) {
            struct operation operation = program.operations[i % LENGTH];
            launch_one((struct operation){MIX, operation.in, operation.out}, i % LENGTH);
        }
        for (int pass = 0; pass < PASSES; pass++)
            expect(&program, 0);
        check_results();
    }
}

SCENE(reset) {
    for (int life = 0; life < 2; life++) {
        set_up();
        struct program program = random_program(INDIRECT);
        until_reordered(run_passes, &program);
        instantiate(capture(&program));
        until_reordered(replay, &program);
        OK(cuDevicePrimaryCtxReset(0));
    }
}
