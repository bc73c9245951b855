/* A decoded instruction: what the parser writes and the interpreter reads. */
#ifndef SIM_INSTRUCTION_H
#define SIM_INSTRUCTION_H

#include "ptx.h"

// clang-format off
enum opcode {
    /* Computed by evaluate(). */
    OP_MOV, OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_DIV, OP_REM, OP_ABS, OP_NEG, OP_MIN, OP_MAX,
    OP_AND, OP_OR, OP_XOR, OP_NOT, OP_SHL, OP_SHR, OP_POPC, OP_CLZ, OP_BFE, OP_SETP, OP_SELP,
    OP_CVT, OP_CVTA, OP_SQRT, OP_RSQRT, OP_RCP, OP_EX2, OP_LG2, OP_SIN, OP_COS, OP_TANH,
    OP_PACK, OP_EXCH, OP_CAS, OP_INC, OP_DEC,
    /* Carried out by the interpreter. */
    OP_UNPACK, OP_LD, OP_ST, OP_ATOM, OP_RED, OP_BRA, OP_EXIT, OP_TRAP, OP_BARRIER, OP_FENCE,
    OP_NANOSLEEP,
};

enum special {
    SPECIAL_TID = 0, SPECIAL_NTID = 3, SPECIAL_CTAID = 6, SPECIAL_NCTAID = 9, /* x, y and z each */
    SPECIAL_LANEID = 12, SPECIAL_WARPID = 13, SPECIAL_GLOBALTIMER = 14, SPECIAL_CLOCK = 15,
    SPECIAL_DYNAMIC_SHARED = 16, SPECIAL_GRIDID = 17,
};
// clang-format on

enum type_class { TYPE_NONE, TYPE_UNSIGNED, TYPE_SIGNED, TYPE_FLOAT };

struct type {
    uint8_t class;
    uint8_t bits;
};

/* A generic address carries its state space in its top bits. */
enum space { SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAM };
enum { SPACE_SHIFT = 60 };

/* A comparison is the set of outcomes for which it holds. */
enum outcome { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum product { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE };
enum rounding { ROUND_NONE, ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP };

enum operand_kind { OPERAND_CONSTANT, OPERAND_REGISTER, OPERAND_NEGATED, OPERAND_SPECIAL };

/* Its value is `constant`, plus that of the register or special register `index`. */
struct operand {
    enum operand_kind kind;
    uint32_t index;
    uint64_t constant;
};

enum { MAX_OPERANDS = 5 };

struct instruction {
    enum opcode opcode;
    enum opcode combine; /* atom's operation, or setp's boolean one */
    struct type type, source_type;
    uint8_t space, outcomes, product, rounding, lanes;
    bool polls, flushes, to_space;
    struct operand guard;
    struct operand operands[MAX_OPERANDS];
};

static inline uint64_t truncated(uint64_t value, unsigned bits) {
    return bits >= 64 ? value : value & ((UINT64_C(1) << bits) - 1);
}

/* Widens a value of the type to 64 bits. */
static inline uint64_t extended(uint64_t value, struct type type) {
    uint64_t sign = type.class == TYPE_SIGNED ? UINT64_C(1) << (type.bits - 1) : 0;
    return (truncated(value, type.bits) ^ sign) - sign;
}

uint64_t float_bits(double value, unsigned bits);
uint64_t evaluate(const struct instruction *instruction, enum opcode opcode, uint64_t a, uint64_t b,
                  uint64_t c);

#endif
