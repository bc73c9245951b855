/* Arithmetic. Single precision is computed in double and rounded, which gives the same bits for
 * everything but fma. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "instruction.h"

typedef __int128 wide;

static double float_value(uint64_t bits, unsigned width, bool flush) {
    double value;
    float single;
    memcpy(&value, &bits, sizeof value);
    memcpy(&single, &bits, sizeof single);
    if (width == 64)
        return value;
    return flush && fabsf(single) < FLT_MIN ? copysignf(0, single) : single;
}

uint64_t float_bits(double value, unsigned bits) {
    uint64_t result = 0;
    float single = (float)value;
    if (bits == 64)
        memcpy(&result, &value, sizeof value);
    else if (isnan(value))
        result = INT32_MAX; /* the GPU's canonical NaN */
    else
        memcpy(&result, &single, sizeof single);
    return result;
}

static wide integer_value(uint64_t bits, struct type type) {
    uint64_t value = extended(bits, type);
    return type.class == TYPE_SIGNED ? (wide)(int64_t)value : (wide)value;
}

static double compute_float(enum opcode opcode, unsigned bits, double a, double b, double c) {
    // clang-format off
    switch (opcode) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_MAD: return bits == 32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
    case OP_DIV: return a / b;
    case OP_ABS: return fabs(a);
    case OP_NEG: return -a;
    case OP_MIN: return fmin(a, b);
    case OP_MAX: return fmax(a, b);
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_RCP: return 1 / a;
    case OP_EX2: return exp2(a);
    case OP_LG2: return log2(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    case OP_TANH: return tanh(a);
    default: return NAN;
    }
    // clang-format on
}

static uint64_t multiply(const struct instruction *instruction, wide a, wide b, uint64_t addend) {
    struct type result = instruction->type;
    unsigned __int128 product = (unsigned __int128)a * (unsigned __int128)b;
    if (instruction->product == PRODUCT_HIGH)
        product >>= result.bits;
    if (instruction->product == PRODUCT_WIDE && result.bits < 64)
        result.bits *= 2;
    return extended((uint64_t)product + addend, result);
}

static uint64_t extract_field(struct type type, wide value, uint8_t start, uint8_t length) {
    struct type field = {type.class, length < 64 ? length : 64};
    return length ? extended((uint64_t)(value >> (start < 64 ? start : 64)), field) : 0;
}

static wide compute_integer(enum opcode opcode, struct type type, wide a, wide b, uint32_t shift) {
    uint64_t raw = truncated((uint64_t)a, type.bits);
    // clang-format off
    switch (opcode) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_DIV: return b ? a / b : -1;
    case OP_REM: return b ? a % b : -1;
    case OP_ABS: return a < 0 ? -a : a;
    case OP_NEG: return -a;
    case OP_MIN: return a < b ? a : b;
    case OP_MAX: return a > b ? a : b;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_NOT: return ~a;
    case OP_SHL: return shift < 64 ? raw << shift : 0;
    case OP_SHR: return a >> (shift < 64 ? shift : 64);
    case OP_POPC: return __builtin_popcountll(raw);
    case OP_CLZ: return raw ? __builtin_clzll(raw) - (64 - type.bits) : type.bits;
    case OP_INC: return a >= b ? 0 : a + 1;
    case OP_DEC: return a == 0 || a > b ? b : a - 1;
    default: return 0;
    }
    // clang-format on
}

static uint64_t compare(const struct instruction *instruction, uint64_t a, uint64_t b, uint64_t c) {
    struct type type = instruction->type;
    unsigned outcome;
    if (type.class == TYPE_FLOAT) {
        double x = float_value(a, type.bits, instruction->flushes);
        double y = float_value(b, type.bits, instruction->flushes);
        outcome =
            (x < y) * LESS | (x == y) * EQUAL | (x > y) * GREATER | isunordered(x, y) * UNORDERED;
    } else {
        wide x = integer_value(a, type);
        wide y = integer_value(b, type);
        outcome = (x < y) * LESS | (x == y) * EQUAL | (x > y) * GREATER;
    }
    bool holds = outcome & instruction->outcomes;
    if (instruction->combine == OP_MOV)
        return holds;
    return (uint64_t)compute_integer(instruction->combine, type, holds, c & 1, 0);
}

static uint64_t saturate(double value, struct type type) {
    wide limit = (wide)1 << (type.bits - (type.class == TYPE_SIGNED));
    wide lowest = type.class == TYPE_SIGNED ? -limit : 0;
    if (isnan(value))
        return type.bits == 64 ? UINT64_C(1) << 63 : 0;
    if (value >= (double)limit)
        return (uint64_t)(limit - 1);
    return (uint64_t)(value <= (double)lowest ? lowest : (wide)value);
}

static uint64_t convert(const struct instruction *instruction, uint64_t bits) {
    static double (*const round_to_integer[])(double) = {
        [ROUND_NEAREST] = nearbyint, [ROUND_ZERO] = trunc, [ROUND_DOWN] = floor, [ROUND_UP] = ceil};
    struct type to = instruction->type;
    struct type from = instruction->source_type;
    if (from.class != TYPE_FLOAT) {
        wide value = integer_value(bits, from);
        if (to.class != TYPE_FLOAT)
            return extended((uint64_t)value, to);
        return float_bits(to.bits == 32 ? (float)value : (double)value, to.bits);
    }
    double value = float_value(bits, from.bits, instruction->flushes);
    if (instruction->rounding)
        value = round_to_integer[instruction->rounding](value);
    return to.class == TYPE_FLOAT ? float_bits(value, to.bits) : saturate(value, to);
}

static uint64_t evaluate_float(const struct instruction *instruction, enum opcode opcode,
                               uint64_t a, uint64_t b, uint64_t c) {
    unsigned bits = instruction->type.bits;
    bool flush = instruction->flushes;
    uint64_t result =
        float_bits(compute_float(opcode, bits, float_value(a, bits, flush),
                                 float_value(b, bits, flush), float_value(c, bits, flush)),
                   bits);
    return flush ? float_bits(float_value(result, bits, true), bits) : result;
}

uint64_t evaluate(const struct instruction *instruction, enum opcode opcode, uint64_t a, uint64_t b,
                  uint64_t c) {
    struct type type = instruction->type;
    uint64_t window = (uint64_t)instruction->space << SPACE_SHIFT;
    unsigned half = type.bits / 2U % 64;
    // clang-format off
    switch (opcode) {
    case OP_MOV: return extended(a, type);
    case OP_EXCH: return b;
    case OP_CAS: return truncated(a ^ b, type.bits) ? a : c;
    case OP_SELP: return extended(c & 1 ? a : b, type);
    case OP_SETP: return compare(instruction, a, b, c);
    case OP_CVT: return convert(instruction, a);
    case OP_CVTA: return instruction->to_space ? a - window : a + window;
    case OP_PACK: return truncated(a, half) | truncated(b, half) << half;
    default: break;
    }
    // clang-format on
    if (type.class == TYPE_FLOAT)
        return evaluate_float(instruction, opcode, a, b, c);
    wide x = integer_value(a, type);
    wide y = integer_value(b, type);
    if (opcode == OP_MUL || opcode == OP_MAD)
        return multiply(instruction, x, y, opcode == OP_MAD ? c : 0);
    if (opcode == OP_BFE)
        return extract_field(type, x, (uint8_t)b, (uint8_t)c);
    return extended((uint64_t)compute_integer(opcode, type, x, y, (uint32_t)b), type);
}
