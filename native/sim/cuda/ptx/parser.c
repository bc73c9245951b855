/* A module's structure: kernels, declarations and labels. */
#include "parser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_PARAMETER_BYTES = 32764,
    MAX_STATIC_BYTES = 49152,
    MAX_REGISTERS = 16384,
    MAX_THREADS = 1024,
    MAX_NESTING = 32,
    DYNAMIC_SHARED_ALIGNMENT = 16,
};

struct ptx_program {
    size_t references;
    struct ptx_kernel *kernels;
    size_t kernel_count;
    uint32_t shared_bytes; /* declared outside any kernel */
};

struct variable {
    struct token name;
    uint32_t alignment, size;
};

static bool names_symbol(struct token name, struct symbol *symbol) {
    size_t stem = symbol->name.length;
    if (name.length < stem || memcmp(name.text, symbol->name.text, stem) != 0)
        return false;
    if (!symbol->count)
        return name.length == stem;
    char *end = NULL;
    uint64_t number = strtoull(name.text + stem, &end, 10);
    symbol->value += (uint32_t)number;
    return name.length > stem && end == name.text + name.length && number < symbol->count;
}

bool find_symbol(const struct parser *parser, struct token name, struct symbol *symbol) {
    for (size_t i = parser->symbol_count; i-- > 0;) {
        *symbol = parser->symbols[i];
        if (names_symbol(name, symbol))
            return true;
    }
    return false;
}

static void declare(struct parser *parser, struct symbol symbol) {
    APPEND(parser->symbols, parser->symbol_count, symbol);
}

static uint32_t take_size(struct parser *parser, uint32_t limit) {
    struct token token = parser->token;
    uint64_t value = take_integer(parser);
    if (value == 0 || value > limit)
        fail(parser, token, "size out of range:");
    return (uint32_t)value;
}

static struct token take_name(struct parser *parser) {
    struct token name = take(parser);
    if (!name.length || !(isalpha((unsigned char)*name.text) || strchr("_$%", *name.text)))
        fail(parser, name, "expected a name but found");
    return name;
}

static struct type take_type(struct parser *parser) {
    struct token token = take(parser);
    struct type type = {};
    if (*token.text == '.')
        type = type_named((struct token){token.text + 1, token.length - 1, token.line});
    if (type.class == TYPE_NONE)
        fail(parser, token, "unsupported type");
    return type;
}

static struct variable take_variable(struct parser *parser) {
    uint32_t alignment = accept(parser, ".align") ? take_size(parser, MAX_STATIC_BYTES) : 1;
    uint32_t size = (take_type(parser).bits + 7U) / 8;
    if (accept(parser, ".ptr")) {
        accept(parser, ".global");
        if (accept(parser, ".align"))
            take_integer(parser);
    }
    struct variable variable = {take_name(parser), MAX(alignment, size), size};
    if (accept(parser, "[")) {
        variable.size *= token_is(parser->token, "]") ? 0 : take_size(parser, MAX_STATIC_BYTES);
        expect(parser, "]");
    }
    return variable;
}

/* Parses a variable and places it after the `used` bytes of its state space. */
static struct ptx_parameter place_variable(struct parser *parser, uint32_t *used, uint32_t limit) {
    struct variable variable = take_variable(parser);
    uint32_t offset = roundup(*used, variable.alignment);
    *used = offset + variable.size;
    if (*used > limit)
        fail(parser, variable.name, "no room for");
    declare(parser, (struct symbol){variable.name, SYMBOL_VARIABLE, offset, 0});
    return (struct ptx_parameter){offset, variable.size};
}

static void parse_registers(struct parser *parser) {
    take_type(parser);
    do {
        struct symbol symbol = {take_name(parser), SYMBOL_REGISTER, parser->kernel->register_count,
                                0};
        if (accept(parser, "<")) {
            symbol.count = take_size(parser, MAX_REGISTERS);
            expect(parser, ">");
        }
        parser->kernel->register_count += MAX(symbol.count, 1);
        if (parser->kernel->register_count > MAX_REGISTERS)
            fail(parser, symbol.name, "too many registers at");
        declare(parser, symbol);
    } while (accept(parser, ","));
}

static void parse_statement(struct parser *parser) {
    struct ptx_kernel *kernel = parser->kernel;
    if (token_is(parser->token, ".loc")) {
        skip_line(parser);
        return;
    }
    if (accept(parser, ".reg")) {
        parse_registers(parser);
    } else if (accept(parser, ".shared")) {
        place_variable(parser, &kernel->shared_bytes, MAX_STATIC_BYTES);
    } else if (accept(parser, ".local")) {
        place_variable(parser, &kernel->local_bytes, MAX_STATIC_BYTES);
    } else if (accept(parser, ".pragma")) {
        take(parser);
    } else {
        struct operand guard = decode_guard(parser);
        struct token word = take(parser);
        if (accept(parser, ":")) {
            declare(parser, (struct symbol){word, SYMBOL_LABEL, (uint32_t)kernel->code_size, 0});
            return;
        }
        decode_instruction(parser, word, guard);
    }
    expect(parser, ";");
}

/* Fills in the operands from `first` on whose labels are now in scope, and keeps the others. */
static void resolve_fixups(struct parser *parser, size_t first, bool kernel_ended) {
    size_t kept = first;
    for (size_t i = first; i < parser->fixup_count; i++) {
        struct fixup fixup = parser->fixups[i];
        struct instruction *instruction = &parser->kernel->code[fixup.instruction];
        uint64_t *constant = &instruction->operands[fixup.operand].constant;
        struct symbol symbol;
        bool found = find_symbol(parser, fixup.name, &symbol);
        if (found && symbol.kind == SYMBOL_LABEL && instruction->opcode == OP_BRA)
            *constant = symbol.value;
        else if (!kernel_ended)
            parser->fixups[kept++] = fixup;
        else if (found && symbol.kind == SYMBOL_DYNAMIC_SHARED && instruction->opcode != OP_BRA)
            *constant += parser->kernel->shared_bytes;
        else
            fail(parser, fixup.name, "unknown name");
    }
    parser->fixup_count = kept;
}

static void parse_body(struct parser *parser) {
    struct scope {
        size_t symbols, fixups;
    } scopes[MAX_NESTING] = {{parser->symbol_count, 0}};
    expect(parser, "{");
    for (size_t depth = 1; depth;) {
        if (depth < MAX_NESTING && accept(parser, "{")) {
            scopes[depth++] = (struct scope){parser->symbol_count, parser->fixup_count};
        } else if (accept(parser, "}")) {
            resolve_fixups(parser, scopes[--depth].fixups, false);
            parser->symbol_count = scopes[depth].symbols;
        } else {
            parse_statement(parser);
        }
    }
    parser->kernel->shared_bytes = roundup(parser->kernel->shared_bytes, DYNAMIC_SHARED_ALIGNMENT);
    resolve_fixups(parser, 0, true);
}

static void parse_tuning(struct parser *parser) {
    for (;;) {
        bool required = accept(parser, ".reqntid");
        if (required || accept(parser, ".maxntid")) {
            uint32_t block[3] = {take_size(parser, MAX_THREADS), 1, 1};
            for (int axis = 1; axis < 3 && accept(parser, ","); axis++)
                block[axis] = take_size(parser, MAX_THREADS);
            parser->kernel->max_threads = (uint32_t)MIN(ptx_volume(block), MAX_THREADS);
            if (required)
                memcpy(parser->kernel->required_block, block, sizeof block);
        } else if (accept(parser, ".minnctapersm") || accept(parser, ".maxnreg")) {
            take_integer(parser);
        } else {
            return;
        }
    }
}

static void parse_kernel(struct parser *parser) {
    struct ptx_program *program = parser->program;
    struct token name = take_name(parser);
    size_t outer_symbols = parser->symbol_count;
    struct ptx_kernel fresh = {.program = program, .shared_bytes = program->shared_bytes};
    fresh.name = memcpy(allocate(name.length + 1, 1), name.text, name.length);
    APPEND(program->kernels, program->kernel_count, fresh);
    struct ptx_kernel *kernel = parser->kernel = &program->kernels[program->kernel_count - 1];
    if (accept(parser, "(") && !accept(parser, ")")) {
        do {
            expect(parser, ".param");
            struct ptx_parameter parameter =
                place_variable(parser, &kernel->parameter_bytes, MAX_PARAMETER_BYTES);
            APPEND(kernel->parameters, kernel->parameter_count, parameter);
        } while (accept(parser, ","));
        expect(parser, ")");
    }
    parse_tuning(parser);
    parse_body(parser);
    parser->symbol_count = outer_symbols;
    kernel->is_empty = kernel->code_size == 0 || (kernel->code[0].opcode == OP_EXIT &&
                                                  kernel->code[0].guard.kind == OPERAND_CONSTANT);
}

static void parse_module(struct parser *parser) {
    take(parser);
    expect(parser, ".version");
    take(parser);
    expect(parser, ".target");
    do
        take(parser);
    while (accept(parser, ","));
    expect(parser, ".address_size");
    expect(parser, "64");
    while (parser->token.length) {
        if (accept(parser, ".visible") || accept(parser, ".weak"))
            continue;
        bool external = accept(parser, ".extern");
        if (token_is(parser->token, ".file")) {
            skip_line(parser);
        } else if (accept(parser, ".entry")) {
            parse_kernel(parser);
        } else if (accept(parser, ".shared")) {
            if (external)
                declare(parser,
                        (struct symbol){take_variable(parser).name, SYMBOL_DYNAMIC_SHARED, 0, 0});
            else
                place_variable(parser, &parser->program->shared_bytes, MAX_STATIC_BYTES);
            expect(parser, ";");
        } else {
            fail(parser, parser->token, "unsupported directive");
        }
    }
}

static bool try_parse(struct parser *parser) {
    if (setjmp(parser->failure))
        return false;
    parse_module(parser);
    return true;
}

struct ptx_program *ptx_parse(const char *text, char message[PTX_MESSAGE_BYTES]) {
    struct parser parser = {.next = text, .token = {text, 0, 1}};
    parser.message = message;
    parser.program = allocate(1, sizeof *parser.program);
    ptx_retain(parser.program);
    bool parsed = try_parse(&parser);
    free(parser.symbols);
    free(parser.fixups);
    if (parsed)
        return parser.program;
    ptx_release(parser.program);
    return NULL;
}

void ptx_retain(struct ptx_program *program) { program->references++; }

void ptx_release(struct ptx_program *program) {
    if (--program->references)
        return;
    for (size_t i = 0; i < program->kernel_count; i++) {
        free(program->kernels[i].name);
        free(program->kernels[i].parameters);
        free(program->kernels[i].code);
    }
    free(program->kernels);
    free(program);
}

const struct ptx_kernel *ptx_find_kernel(const struct ptx_program *program, const char *name) {
    for (size_t i = 0; i < program->kernel_count; i++)
        if (strcmp(program->kernels[i].name, name) == 0)
            return &program->kernels[i];
    return NULL;
}
