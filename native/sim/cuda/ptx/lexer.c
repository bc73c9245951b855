#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "parser.h"

enum { QUOTED_BYTES = 64 };

void fail(struct parser *parser, struct token token, const char *problem) {
    char quoted[QUOTED_BYTES + 1] = "";
    for (size_t i = 0; i < token.length && i < QUOTED_BYTES; i++)
        quoted[i] = isprint((unsigned char)token.text[i]) ? token.text[i] : '?';
    (void)snprintf(parser->message, PTX_MESSAGE_BYTES, "PTX line %d: %s '%s'", token.line, problem,
                   token.length ? quoted : "end of text");
    longjmp(parser->failure, 1);
}

bool token_is(struct token token, const char *text) {
    return strlen(text) == token.length && memcmp(token.text, text, token.length) == 0;
}

static bool in_word(char letter) {
    return letter && (isalnum((unsigned char)letter) || strchr("_$%.", letter));
}

/* The length of the blank or comment at the start of the text, or 0. */
static size_t blank_length(const char *text) {
    if (text[0] == '/' && text[1] == '/')
        return strcspn(text, "\n");
    if (text[0] == '/' && text[1] == '*') {
        const char *end = strstr(text + 2, "*/");
        return end ? (size_t)(end + 2 - text) : strlen(text);
    }
    return isspace((unsigned char)text[0]) != 0;
}

static size_t token_length(const char *text) {
    size_t length = 0;
    if (*text == '"') {
        length = 1 + strcspn(text + 1, "\"\n");
        return length + (text[length] == '"');
    }
    while (in_word(text[length]))
        length++;
    return length ? length : *text != '\0';
}

struct token take(struct parser *parser) {
    struct token taken = parser->token;
    for (size_t blank; (blank = blank_length(parser->next));)
        while (blank--)
            parser->token.line += *parser->next++ == '\n';
    parser->token.text = parser->next;
    parser->token.length = token_length(parser->next);
    parser->next += parser->token.length;
    return taken;
}

bool accept(struct parser *parser, const char *text) {
    if (!token_is(parser->token, text))
        return false;
    take(parser);
    return true;
}

void expect(struct parser *parser, const char *text) {
    char problem[QUOTED_BYTES];
    if (accept(parser, text))
        return;
    (void)snprintf(problem, sizeof problem, "expected '%s' but found", text);
    fail(parser, parser->token, problem);
}

uint64_t take_integer(struct parser *parser) {
    bool negative = accept(parser, "-");
    struct token token = take(parser);
    char *end = NULL;
    uint64_t value = strtoull(token.text, &end, 0);
    if (!isdigit((unsigned char)*token.text) || end + (*end == 'U') != token.text + token.length)
        fail(parser, token, "expected an integer but found");
    return negative ? -value : value;
}

void skip_line(struct parser *parser) {
    for (int line = parser->token.line; parser->token.length && parser->token.line == line;)
        take(parser);
}
