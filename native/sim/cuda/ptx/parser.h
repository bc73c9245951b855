/* What the lexer, the declaration parser and the instruction decoder share. */
#ifndef SIM_PARSER_H
#define SIM_PARSER_H

#include <setjmp.h>

#include "../heap.h"
#include "instruction.h"
#include "settings.h"

/* A word such as `ld.global.u32`, `%r1` or `0x10`, a string, or one punctuation mark. */
struct token {
    const char *text;
    size_t length;
    int line;
};

enum symbol_kind { SYMBOL_REGISTER, SYMBOL_VARIABLE, SYMBOL_DYNAMIC_SHARED, SYMBOL_LABEL };

struct symbol {
    struct token name;
    enum symbol_kind kind;
    uint32_t value; /* a register number, an offset, or a place in the code */
    uint32_t count; /* for `%r<count>` */
};

/* An operand whose value is known only at the end of its kernel. */
struct fixup {
    struct token name;
    size_t instruction, operand;
};

struct parser {
    const char *next;
    struct token token;
    struct ptx_program *program;
    struct ptx_kernel *kernel;
    struct symbol *symbols;
    size_t symbol_count;
    struct fixup *fixups;
    size_t fixup_count;
    char *message;
    jmp_buf failure;
};

/* lexer.c */
_Noreturn void fail(struct parser *parser, struct token token, const char *problem);
bool token_is(struct token token, const char *text);
struct token take(struct parser *parser);
bool accept(struct parser *parser, const char *text);
void expect(struct parser *parser, const char *text);
uint64_t take_integer(struct parser *parser);
void skip_line(struct parser *parser);

/* parser.c. For a register, `value` is that of the very register named. */
bool find_symbol(const struct parser *parser, struct token name, struct symbol *symbol);

/* decoder.c */
struct type type_named(struct token name);
void decode_instruction(struct parser *parser, struct token mnemonic, struct operand guard);
struct operand decode_guard(struct parser *parser);

#endif
