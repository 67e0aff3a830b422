/* Cuts a source into tokens, as chapter 2 of the Python 3.13 language reference describes. */
#ifndef TILEC_FRONTEND_LEXER_H
#define TILEC_FRONTEND_LEXER_H

#include "frontend/syntax.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_INDENT,
    TOKEN_DEDENT,
    TOKEN_BODY, /* a deferred block: all its lines */
    TOKEN_NAME,
    TOKEN_SYMBOL, /* punctuation or a reserved word */
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_BYTES,
    /* Between these two come strings and fields. A field is `{`, tokens, perhaps `!` and a name, perhaps `:` and more
     * strings and fields, and `}`. The text of a field's `{` is followed by a string: what `=` asks to show, or "". */
    TOKEN_FORMAT_START,
    TOKEN_FORMAT_END,
} TokenKind;

typedef struct {
    TokenKind kind;
    uint32_t line, column;
    uint32_t length;
    const char *text; /* a name is interned, a string has its escapes decoded, and a number has no underscores */
} Token;

/* The last is TOKEN_END. Brackets are balanced. */
const Token *lexer_scan(Context *context, Map *names, const Source *source, bool defer);

#endif
