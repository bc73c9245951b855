/* Runs a grid as waves of resident blocks. A thread keeps its turn until it ends, reaches a
 * barrier, sleeps, or loops after polling. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../heap.h"
#include "board.h"
#include "instruction.h"

enum { SLICE_INSTRUCTIONS = 4096, WAVE_THREADS = 2048, CACHED_RANGES = 4, WARP_SIZE = 32 };

struct thread {
    uint32_t next;
    bool ended;
    uint64_t barriers; /* how many it has reached */
    uint64_t wake;
};

struct block {
    uint32_t running, arrived;
    uint64_t barriers; /* how many all of its threads have passed */
};

struct ptx_run {
    const struct ptx_launch *launch;
    char *parameters;
    ptx_range_finder find_range;
    size_t block_threads, shared_bytes, shared_stride, local_stride;
    uint64_t first_block; /* of this wave */
    size_t wave_capacity, wave_blocks;
    size_t running, current; /* threads of this wave */
    struct thread *threads;
    struct block *blocks;
    uint64_t *registers;
    char *shared, *local;
    /* These last one slice. */
    int budget;
    bool polled, progressed;
    struct ptx_range ranges[CACHED_RANGES];
    size_t range_misses;
};

struct ptx_run *ptx_run_start(const struct ptx_launch *launch, void *parameters,
                              ptx_range_finder find_range) {
    const struct ptx_kernel *kernel = launch->kernel;
    struct ptx_run *run = allocate(1, sizeof *run);
    *run = (struct ptx_run){.launch = launch, .parameters = parameters, .find_range = find_range};
    run->block_threads = ptx_volume(launch->block);
    run->shared_bytes = kernel->shared_bytes + launch->dynamic_shared;
    run->shared_stride = roundup(run->shared_bytes, sizeof(uint64_t));
    run->local_stride = roundup(kernel->local_bytes, sizeof(uint64_t));
    run->wave_capacity = ptx_volume(launch->grid);
    if (!launch->cooperative)
        run->wave_capacity =
            MIN(run->wave_capacity, WAVE_THREADS / MAX(run->block_threads, WARP_SIZE));
    size_t threads = run->wave_capacity * run->block_threads;
    run->threads = allocate(threads, sizeof *run->threads);
    run->blocks = allocate(run->wave_capacity, sizeof *run->blocks);
    run->registers = allocate(threads * kernel->register_count, sizeof *run->registers);
    run->shared = allocate(run->wave_capacity * run->shared_stride, 1);
    run->local = allocate(threads * run->local_stride, 1);
    return run;
}

void ptx_run_free(struct ptx_run *run) {
    if (!run)
        return;
    free(run->threads);
    free(run->blocks);
    free(run->registers);
    free(run->shared);
    free(run->local);
    free(run);
}

static bool start_next_wave(struct ptx_run *run) {
    run->first_block += run->wave_blocks;
    run->wave_blocks = MIN(run->wave_capacity, ptx_volume(run->launch->grid) - run->first_block);
    run->running = run->wave_blocks * run->block_threads;
    run->current = 0;
    memset(run->threads, 0, run->running * sizeof *run->threads);
    for (size_t i = 0; i < run->wave_blocks; i++)
        run->blocks[i] = (struct block){.running = (uint32_t)run->block_threads};
    return run->wave_blocks > 0;
}

static uint64_t coordinate(uint64_t position, const uint32_t size[3], unsigned axis) {
    for (unsigned lower = 0; lower < axis; lower++)
        position /= size[lower];
    return position % size[axis];
}

static uint64_t special_value(struct ptx_run *run, unsigned special) {
    const struct ptx_launch *launch = run->launch;
    uint64_t thread = run->current % run->block_threads;
    uint64_t block = run->first_block + run->current / run->block_threads;
    unsigned axis = special % 3;
    run->polled |= special == SPECIAL_GLOBALTIMER || special == SPECIAL_CLOCK;
    // clang-format off
    switch (special < SPECIAL_LANEID ? special - axis : special) {
    case SPECIAL_TID: return coordinate(thread, launch->block, axis);
    case SPECIAL_NTID: return launch->block[axis];
    case SPECIAL_CTAID: return coordinate(block, launch->grid, axis);
    case SPECIAL_NCTAID: return launch->grid[axis];
    case SPECIAL_LANEID: return thread % WARP_SIZE;
    case SPECIAL_WARPID: return thread / WARP_SIZE;
    case SPECIAL_GRIDID: return launch->id;
    case SPECIAL_GLOBALTIMER: return now_ns();
    case SPECIAL_CLOCK: return now_ns() / 10 * MAX_SM_MHZ / 100;
    default: return launch->dynamic_shared;
    }
    // clang-format on
}

static uint64_t *register_of(const struct ptx_run *run, const struct operand *operand) {
    return &run->registers[run->current * run->launch->kernel->register_count + operand->index];
}

static inline uint64_t value_of(struct ptx_run *run, const struct operand *operand) {
    // clang-format off
    switch (operand->kind) {
    case OPERAND_CONSTANT: return operand->constant;
    case OPERAND_REGISTER: return operand->constant + *register_of(run, operand);
    case OPERAND_NEGATED: return ~*register_of(run, operand) & 1;
    default: return special_value(run, operand->index);
    }
    // clang-format on
}

static char *global_memory(struct ptx_run *run, uint64_t address, size_t bytes) {
    bool valid = false;
    for (size_t i = 0; i < CACHED_RANGES && !valid; i++)
        valid = ptx_range_holds(run->ranges[i], address, bytes);
    if (!valid) {
        struct ptx_range *range = &run->ranges[run->range_misses++ % CACHED_RANGES];
        *range = run->find_range(address);
        valid = ptx_range_holds(*range, address, bytes);
    }
    return valid ? (char *)(uintptr_t)address : NULL;
}

static char *within(char *memory, size_t size, uint64_t offset, size_t bytes) {
    return offset + bytes <= size ? memory + offset : NULL;
}

static char *translate(struct ptx_run *run, uint64_t address, size_t bytes) {
    const struct ptx_kernel *kernel = run->launch->kernel;
    uint64_t offset = truncated(address, SPACE_SHIFT);
    switch (address >> SPACE_SHIFT) {
    case SPACE_SHARED:
        return within(run->shared + run->current / run->block_threads * run->shared_stride,
                      run->shared_bytes, offset, bytes);
    case SPACE_LOCAL:
        return within(run->local + run->current * run->local_stride, kernel->local_bytes, offset,
                      bytes);
    case SPACE_PARAM:
        return within(run->parameters, kernel->parameter_bytes, offset, bytes);
    default:
        return global_memory(run, address, bytes);
    }
}

/* The host may poll the same words, so every access is atomic and ordered. */
#define BY_WIDTH(bits, access)                                                                     \
    switch (bits) {                                                                                \
    case 8:                                                                                        \
        access(uint8_t);                                                                           \
    case 16:                                                                                       \
        access(uint16_t);                                                                          \
    case 32:                                                                                       \
        access(uint32_t);                                                                          \
    default:                                                                                       \
        access(uint64_t);                                                                          \
    }

static uint64_t load(const void *memory, unsigned bits) {
#define LOAD(type) return __atomic_load_n((const type *)memory, __ATOMIC_ACQUIRE)
    BY_WIDTH(bits, LOAD)
}

static void store(void *memory, unsigned bits, uint64_t value) {
#define STORE(type)                                                                                \
    __atomic_store_n((type *)memory, (type)value, __ATOMIC_RELEASE);                               \
    return
    BY_WIDTH(bits, STORE)
}

static bool replace(void *memory, unsigned bits, uint64_t old, uint64_t value) {
#define REPLACE(type) return __sync_bool_compare_and_swap((type *)memory, (type)old, (type)value)
    BY_WIDTH(bits, REPLACE)
}

static uint64_t update(struct ptx_run *run, const struct instruction *instruction, void *memory,
                       const struct operand *sources) {
    uint64_t old;
    uint64_t value;
    do {
        old = load(memory, instruction->type.bits);
        value = evaluate(instruction, instruction->combine, old, value_of(run, &sources[0]),
                         value_of(run, &sources[1]));
    } while (!replace(memory, instruction->type.bits, old, value));
    run->polled = true;
    run->progressed |= value != old;
    return extended(old, instruction->type);
}

static enum ptx_status access_memory(struct ptx_run *run, const struct instruction *instruction) {
    enum opcode opcode = instruction->opcode;
    const struct operand *operands = instruction->operands;
    const struct operand *place =
        &operands[opcode == OP_LD || opcode == OP_ATOM ? instruction->lanes : 0];
    uint64_t address = value_of(run, place) + ((uint64_t)instruction->space << SPACE_SHIFT);
    unsigned bits = instruction->type.bits;
    size_t bytes = (size_t)instruction->lanes * bits / 8;
    char *memory = translate(run, address, bytes);
    if (!memory)
        return PTX_ILLEGAL_ADDRESS;
    if (address % bytes)
        return PTX_MISALIGNED;
    for (unsigned lane = 0; lane < instruction->lanes; lane++, memory += bits / 8) {
        if (opcode == OP_LD)
            *register_of(run, &operands[lane]) = extended(load(memory, bits), instruction->type);
        else if (opcode == OP_ST)
            store(memory, bits, value_of(run, &place[1 + lane]));
        else if (opcode == OP_ATOM)
            *register_of(run, operands) = update(run, instruction, memory, place + 1);
        else
            update(run, instruction, memory, place + 1);
    }
    run->polled |= opcode == OP_LD && instruction->polls;
    run->progressed |= opcode == OP_ST;
    return PTX_RUNNING;
}

/* A barrier waits only for threads that have not ended. */
static void leave_turn(struct ptx_run *run, struct thread *thread, bool ended) {
    struct block *block = &run->blocks[run->current / run->block_threads];
    thread->ended = ended;
    thread->barriers += !ended;
    run->running -= ended;
    block->running -= ended;
    block->arrived += !ended;
    run->progressed = true;
    if (block->arrived == block->running) {
        block->arrived = 0;
        block->barriers++;
    }
}

static void compute(struct ptx_run *run, const struct instruction *instruction) {
    const struct operand *operands = instruction->operands;
    if (instruction->opcode == OP_UNPACK) {
        unsigned half = instruction->type.bits / 2;
        uint64_t value = value_of(run, &operands[2]);
        *register_of(run, &operands[0]) = truncated(value, half);
        *register_of(run, &operands[1]) = truncated(value >> half, half);
        return;
    }
    *register_of(run, operands) =
        evaluate(instruction, instruction->opcode, value_of(run, &operands[1]),
                 value_of(run, &operands[2]), value_of(run, &operands[3]));
}

/* Returns PTX_RUNNING unless the thread faults. */
static enum ptx_status take_turn(struct ptx_run *run, struct thread *thread) {
    static const struct instruction end = {.opcode = OP_EXIT, .guard.constant = 1};
    const struct ptx_kernel *kernel = run->launch->kernel;
    enum ptx_status status = PTX_RUNNING;
    while (status == PTX_RUNNING && run->budget-- > 0) {
        uint32_t here = thread->next++;
        const struct instruction *instruction =
            here < kernel->code_size ? &kernel->code[here] : &end;
        if (!(value_of(run, &instruction->guard) & 1))
            continue;
        switch (instruction->opcode) {
        case OP_LD:
        case OP_ST:
        case OP_ATOM:
        case OP_RED:
            status = access_memory(run, instruction);
            break;
        case OP_BRA:
            thread->next = (uint32_t)instruction->operands[0].constant;
            if (run->polled && thread->next <= here)
                return PTX_RUNNING;
            break;
        case OP_NANOSLEEP:
            thread->wake =
                now_ns() + MIN((uint32_t)value_of(run, instruction->operands), MILLISECOND);
            return PTX_RUNNING;
        case OP_EXIT:
        case OP_BARRIER:
            leave_turn(run, thread, instruction->opcode == OP_EXIT);
            return PTX_RUNNING;
        case OP_TRAP:
            return PTX_TRAPPED;
        case OP_FENCE:
            break;
        default:
            compute(run, instruction);
        }
    }
    return status;
}

static bool can_run(struct ptx_run *run, struct thread *thread) {
    if (thread->ended || thread->barriers > run->blocks[run->current / run->block_threads].barriers)
        return false;
    if (thread->wake && now_ns() < thread->wake) {
        run->polled = true;
        return false;
    }
    thread->wake = 0;
    return true;
}

enum ptx_status ptx_run_slice(struct ptx_run *run) {
    run->polled = run->progressed = false;
    memset(run->ranges, 0, sizeof run->ranges);
    for (run->budget = SLICE_INSTRUCTIONS; run->budget > 0; run->budget--) {
        if (!run->running && !start_next_wave(run))
            return PTX_DONE;
        struct thread *thread = &run->threads[run->current];
        enum ptx_status status = can_run(run, thread) ? take_turn(run, thread) : PTX_RUNNING;
        if (status != PTX_RUNNING)
            return status;
        run->current = (run->current + 1) % (run->wave_blocks * run->block_threads);
    }
    return run->polled && !run->progressed ? PTX_POLLING : PTX_RUNNING;
}
