/* One instruction's text to its decoded form. Whatever is not in these tables is refused. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "parser.h"

#define ORDERING " volatile relaxed acquire release acq_rel weak sc cta gpu sys gl "
#define SPACES " global shared local param "
#define ATOMIC ORDERING SPACES "add min max and or xor inc dec exch cas "
#define ROUNDED " rn ftz "
#define APPROXIMATE " rn ftz approx full "

enum takes { UNTYPED = 1, INTEGERS = 6, FLOATS = 8, NUMBERS = INTEGERS | FLOATS };

/* Operands: d destination, s source, a address, l label; D and S may be vectors. */
static const struct form {
    const char *name;
    enum opcode opcode;
    enum takes takes; /* bit i: type class i */
    const char *operands;
    const char *modifiers;
} forms[] = {
    {"mov", OP_MOV, NUMBERS, "DS", ""},
    {"add", OP_ADD, NUMBERS, "dss", ROUNDED},
    {"sub", OP_SUB, NUMBERS, "dss", ROUNDED},
    {"mul", OP_MUL, NUMBERS, "dss", ROUNDED "lo hi wide "},
    {"mad", OP_MAD, NUMBERS, "dsss", ROUNDED "lo hi wide "},
    {"fma", OP_MAD, FLOATS, "dsss", ROUNDED},
    {"div", OP_DIV, NUMBERS, "dss", APPROXIMATE},
    {"rem", OP_REM, INTEGERS, "dss", ""},
    {"abs", OP_ABS, NUMBERS, "ds", " ftz "},
    {"neg", OP_NEG, NUMBERS, "ds", " ftz "},
    {"min", OP_MIN, NUMBERS, "dss", " ftz "},
    {"max", OP_MAX, NUMBERS, "dss", " ftz "},
    {"and", OP_AND, INTEGERS, "dss", ""},
    {"or", OP_OR, INTEGERS, "dss", ""},
    {"xor", OP_XOR, INTEGERS, "dss", ""},
    {"not", OP_NOT, INTEGERS, "ds", ""},
    {"shl", OP_SHL, INTEGERS, "dss", ""},
    {"shr", OP_SHR, INTEGERS, "dss", ""},
    {"popc", OP_POPC, INTEGERS, "ds", ""},
    {"clz", OP_CLZ, INTEGERS, "ds", ""},
    {"bfe", OP_BFE, INTEGERS, "dsss", ""},
    {"setp", OP_SETP, NUMBERS, "dss",
     " ftz and or xor eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan "},
    {"selp", OP_SELP, NUMBERS, "dsss", ""},
    {"cvt", OP_CVT, NUMBERS, "ds", ROUNDED "rni rzi rmi rpi "},
    {"cvta", OP_CVTA, INTEGERS, "ds", SPACES "to "},
    {"sqrt", OP_SQRT, FLOATS, "ds", APPROXIMATE},
    {"rsqrt", OP_RSQRT, FLOATS, "ds", APPROXIMATE},
    {"rcp", OP_RCP, FLOATS, "ds", APPROXIMATE},
    {"ex2", OP_EX2, FLOATS, "ds", APPROXIMATE},
    {"lg2", OP_LG2, FLOATS, "ds", APPROXIMATE},
    {"sin", OP_SIN, FLOATS, "ds", APPROXIMATE},
    {"cos", OP_COS, FLOATS, "ds", APPROXIMATE},
    {"tanh", OP_TANH, FLOATS, "ds", APPROXIMATE},
    {"ld", OP_LD, NUMBERS, "Da", ORDERING SPACES "v2 v4 nc ca cg cs lu cv "},
    {"st", OP_ST, NUMBERS, "aS", ORDERING SPACES "v2 v4 wb cg cs wt "},
    {"atom", OP_ATOM, NUMBERS, "das", ATOMIC},
    {"red", OP_RED, NUMBERS, "as", ATOMIC},
    {"bra", OP_BRA, UNTYPED, "l", " uni "},
    {"ret", OP_EXIT, UNTYPED, "", " uni "},
    {"exit", OP_EXIT, UNTYPED, "", ""},
    {"trap", OP_TRAP, UNTYPED, "", ""},
    {"bar", OP_BARRIER, UNTYPED, "s", " cta sync "},
    {"barrier", OP_BARRIER, UNTYPED, "s", " cta sync aligned "},
    {"membar", OP_FENCE, UNTYPED, "", ORDERING},
    {"fence", OP_FENCE, UNTYPED, "", ORDERING},
    {"nanosleep", OP_NANOSLEEP, INTEGERS, "s", ""},
};

struct word {
    const char *name;
    int value;
};

// clang-format off
static const struct word spaces[] = {
    {"shared", SPACE_SHARED}, {"local", SPACE_LOCAL}, {"param", SPACE_PARAM}, {}};
static const struct word products[] = {{"hi", PRODUCT_HIGH}, {"wide", PRODUCT_WIDE}, {}};
static const struct word lanes[] = {{"v2", 2}, {"v4", 4}, {}};
static const struct word roundings[] = {
    {"rni", ROUND_NEAREST}, {"rzi", ROUND_ZERO}, {"rmi", ROUND_DOWN}, {"rpi", ROUND_UP}, {}};
static const struct word combinations[] = {
    {"add", OP_ADD}, {"min", OP_MIN}, {"max", OP_MAX}, {"and", OP_AND}, {"or", OP_OR},
    {"xor", OP_XOR}, {"inc", OP_INC}, {"dec", OP_DEC}, {"exch", OP_EXCH}, {"cas", OP_CAS}, {}};
static const struct word comparisons[] = {
    {"eq", EQUAL}, {"ne", LESS | GREATER}, {"lt", LESS}, {"le", LESS | EQUAL}, {"gt", GREATER},
    {"ge", GREATER | EQUAL}, {"lo", LESS}, {"ls", LESS | EQUAL}, {"hi", GREATER},
    {"hs", GREATER | EQUAL}, {"equ", UNORDERED | EQUAL}, {"neu", UNORDERED | LESS | GREATER},
    {"ltu", UNORDERED | LESS}, {"leu", UNORDERED | LESS | EQUAL}, {"gtu", UNORDERED | GREATER},
    {"geu", UNORDERED | GREATER | EQUAL}, {"num", LESS | EQUAL | GREATER}, {"nan", UNORDERED}, {}};
static const struct word specials[] = {
    {"%tid.x", SPECIAL_TID}, {"%tid.y", SPECIAL_TID + 1}, {"%tid.z", SPECIAL_TID + 2},
    {"%ntid.x", SPECIAL_NTID}, {"%ntid.y", SPECIAL_NTID + 1}, {"%ntid.z", SPECIAL_NTID + 2},
    {"%ctaid.x", SPECIAL_CTAID}, {"%ctaid.y", SPECIAL_CTAID + 1}, {"%ctaid.z", SPECIAL_CTAID + 2},
    {"%nctaid.x", SPECIAL_NCTAID}, {"%nctaid.y", SPECIAL_NCTAID + 1},
    {"%nctaid.z", SPECIAL_NCTAID + 2}, {"%laneid", SPECIAL_LANEID}, {"%warpid", SPECIAL_WARPID},
    {"%gridid", SPECIAL_GRIDID},
    {"%globaltimer", SPECIAL_GLOBALTIMER}, {"%clock", SPECIAL_CLOCK}, {"%clock64", SPECIAL_CLOCK},
    {"%dynamic_smem_size", SPECIAL_DYNAMIC_SHARED}, {}};
static const struct word widths[] = {{"8", 8}, {"16", 16}, {"32", 32}, {"64", 64}, {}};
// clang-format on

static int look_up(const struct word *words, struct token name, int otherwise) {
    for (; words->name; words++)
        if (token_is(name, words->name))
            return words->value;
    return otherwise;
}

struct type type_named(struct token name) {
    if (token_is(name, "pred"))
        return (struct type){TYPE_UNSIGNED, 1};
    if (!name.length)
        return (struct type){};
    uint8_t bits = (uint8_t)look_up(widths, (struct token){name.text + 1, name.length - 1, 0}, 0);
    if (bits && (*name.text == 'u' || *name.text == 'b'))
        return (struct type){TYPE_UNSIGNED, bits};
    if (bits && *name.text == 's')
        return (struct type){TYPE_SIGNED, bits};
    return bits >= 32 && *name.text == 'f' ? (struct type){TYPE_FLOAT, bits} : (struct type){};
}

/* Removes and returns the first dot-separated part of a mnemonic. */
static struct token split(struct token *rest) {
    const char *dot = memchr(rest->text, '.', rest->length);
    struct token part = {rest->text, dot ? (size_t)(dot - rest->text) : rest->length, rest->line};
    rest->text += part.length + (dot != NULL);
    rest->length -= part.length + (dot != NULL);
    return part;
}

static bool allows(const struct form *form, struct token modifier) {
    for (const char *space = form->modifiers; (space = strchr(space, ' ')); space++)
        if (strncmp(space + 1, modifier.text, modifier.length) == 0 &&
            space[1 + modifier.length] == ' ')
            return true;
    return false;
}

static bool apply_modifier(const struct form *form, struct token word, struct instruction *out) {
    struct type type = type_named(word);
    if (type.class != TYPE_NONE) {
        *(out->type.class == TYPE_NONE ? &out->type : &out->source_type) = type;
        return true;
    }
    out->space = (uint8_t)look_up(spaces, word, out->space);
    out->product = (uint8_t)look_up(products, word, out->product);
    out->lanes = (uint8_t)look_up(lanes, word, out->lanes);
    out->rounding = (uint8_t)look_up(roundings, word, out->rounding);
    out->outcomes = (uint8_t)look_up(comparisons, word, out->outcomes);
    out->combine = (enum opcode)look_up(combinations, word, (int)out->combine);
    out->polls |=
        token_is(word, "volatile") || token_is(word, "acquire") || token_is(word, "relaxed");
    out->flushes |= token_is(word, "ftz");
    out->to_space |= token_is(word, "to");
    return allows(form, word);
}

static bool is_complete(const struct form *form, const struct instruction *instruction) {
    enum opcode opcode = form->opcode;
    bool is_atomic = opcode == OP_ATOM || opcode == OP_RED;
    if ((is_atomic || opcode == OP_LD || opcode == OP_ST) && instruction->type.bits < 8)
        return false;
    return form->takes >> instruction->type.class & 1 &&
           (opcode == OP_CVT) == (instruction->source_type.class != TYPE_NONE) &&
           (opcode != OP_SETP || instruction->outcomes) &&
           (!is_atomic || instruction->combine != OP_MOV);
}

static const struct form *decode_mnemonic(struct token mnemonic, struct instruction *instruction) {
    struct token name = split(&mnemonic);
    for (const struct form *form = forms; form < forms + COUNT(forms); form++) {
        if (!token_is(name, form->name))
            continue;
        instruction->opcode = form->opcode;
        while (mnemonic.length)
            if (!apply_modifier(form, split(&mnemonic), instruction))
                return NULL;
        return is_complete(form, instruction) ? form : NULL;
    }
    return NULL;
}

static struct operand take_register(struct parser *parser) {
    struct token name = take(parser);
    struct symbol symbol;
    if (!find_symbol(parser, name, &symbol) || symbol.kind != SYMBOL_REGISTER)
        fail(parser, name, "expected a register but found");
    return (struct operand){OPERAND_REGISTER, symbol.value, 0};
}

static struct operand take_predicate(struct parser *parser) {
    bool negated = accept(parser, "!");
    return (struct operand){negated ? OPERAND_NEGATED : OPERAND_REGISTER,
                            take_register(parser).index, 0};
}

struct operand decode_guard(struct parser *parser) {
    return accept(parser, "@") ? take_predicate(parser) : (struct operand){.constant = 1};
}

static uint64_t take_literal(struct parser *parser, struct type type) {
    const char *text = parser->token.text;
    if (text[0] == '0' && text[1] && strchr("fFdD", text[1])) {
        uint64_t bits = strtoull(take(parser).text + 2, NULL, 16);
        uint8_t width = tolower(text[1]) == 'f' ? 32 : 64;
        struct instruction convert = {.type = type, .source_type = {TYPE_FLOAT, width}};
        bool resize = type.class == TYPE_FLOAT && type.bits != width;
        return resize ? evaluate(&convert, OP_CVT, bits, 0, 0) : bits;
    }
    if (type.class != TYPE_FLOAT)
        return take_integer(parser);
    char *end = NULL;
    double value = strtod(text, &end);
    while (parser->token.text < end)
        take(parser);
    return float_bits(value, type.bits);
}

static struct operand defer(struct parser *parser, size_t index) {
    struct fixup fixup = {take(parser), parser->kernel->code_size, index};
    APPEND(parser->fixups, parser->fixup_count, fixup);
    return (struct operand){};
}

static struct operand take_source(struct parser *parser, struct type type, size_t index) {
    struct token token = parser->token;
    struct symbol symbol;
    int special = look_up(specials, token, -1);
    if (isdigit((unsigned char)*token.text) || token_is(token, "-"))
        return (struct operand){.constant = take_literal(parser, type)};
    if (token_is(token, "!"))
        return take_predicate(parser);
    if (special >= 0) {
        take(parser);
        return (struct operand){OPERAND_SPECIAL, (uint32_t)special, 0};
    }
    if (!find_symbol(parser, token, &symbol))
        fail(parser, token, "unknown name");
    if (symbol.kind == SYMBOL_DYNAMIC_SHARED)
        return defer(parser, index);
    if (symbol.kind != SYMBOL_VARIABLE)
        return take_register(parser);
    take(parser);
    return (struct operand){.constant = symbol.value};
}

static struct operand take_address(struct parser *parser, size_t index) {
    expect(parser, "[");
    struct operand operand = take_source(parser, (struct type){}, index);
    if (accept(parser, "+") || token_is(parser->token, "-"))
        operand.constant += take_integer(parser);
    expect(parser, "]");
    return operand;
}

static struct operand take_operand(struct parser *parser, const struct instruction *instruction,
                                   char role, size_t index) {
    switch (role) {
    case 'd':
        return take_register(parser);
    case 'a':
        return take_address(parser, index);
    case 'l':
        return defer(parser, index);
    default:
        if (instruction->opcode == OP_CVT)
            return take_source(parser, instruction->source_type, index);
        return take_source(parser, instruction->type, index);
    }
}

static void take_operands(struct parser *parser, struct instruction *instruction,
                          const char *roles) {
    size_t index = 0;
    for (const char *role = roles; *role; role++) {
        if (role != roles)
            expect(parser, ",");
        size_t count = isupper(*role) ? instruction->lanes : 1;
        bool braces = isupper(*role) && accept(parser, "{");
        if (braces && instruction->opcode == OP_MOV) {
            instruction->opcode = *role == 'D' ? OP_UNPACK : OP_PACK;
            count = 2;
        }
        for (size_t lane = 0; lane < count; lane++, index++) {
            if (lane)
                expect(parser, ",");
            instruction->operands[index] =
                take_operand(parser, instruction, (char)tolower(*role), index);
        }
        if (braces)
            expect(parser, "}");
    }
}

void decode_instruction(struct parser *parser, struct token mnemonic, struct operand guard) {
    struct instruction instruction = {.guard = guard, .lanes = 1};
    const struct form *form = decode_mnemonic(mnemonic, &instruction);
    if (!form)
        fail(parser, mnemonic, "unsupported instruction");
    const char *roles = form->operands;
    if (form->opcode == OP_SETP && instruction.combine != OP_MOV)
        roles = "dsss";
    else if (form->opcode == OP_ATOM && instruction.combine == OP_CAS)
        roles = "dass";
    take_operands(parser, &instruction, roles);
    APPEND(parser->kernel->code, parser->kernel->code_size, instruction);
}
