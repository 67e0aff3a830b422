#include "frontend/lexer.h"

#include <string.h>

typedef struct {
    int wide, narrow; /* with a tab as up to eight columns, and as one; Python wants both to give the same blocks */
} Indent;

typedef struct {
    Context *context;
    Map *names;
    const Source *source;
    bool defer;
    const char *at;
    const char *counted; /* the byte that `place` describes */
    Location place;
    VEC(Token) tokens;
    Token brackets[MAX_BRACKET_DEPTH];
    int bracket_count;
    Indent indents[MAX_INDENT_DEPTH];
    int indent_count;
} Lexer;

typedef struct {
    Location start;
    char quote;
    bool triple, raw, format;
} Quoting;

/* In ASCII order. */
static const char *const reserved_words[] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield",
};

/* Each comes before its own prefixes. */
static const char symbols[][4] = {
    ",",  "(",  ")",  "...", ".",  "==", "=",   ":=", ":",  "[",  "]",   "{",  "}",  "**=", "**",  "*=",
    "*",  "+=", "+",  "->",  "-=", "-",  "//=", "//", "/=", "/",  "<<=", "<<", "<=", "<",   ">>=", ">>",
    ">=", ">",  "!=", "%=",  "%",  "&=", "&",   "|=", "|",  "^=", "^",   "@=", "@",  "~",   ";",
};

/* The place of the cursor, which only moves forward. */
static Location here(Lexer *lexer) {
    for (; lexer->counted < lexer->at; lexer->counted++) {
        if (*lexer->counted == '\n')
            lexer->place = (Location){lexer->source, lexer->place.line + 1, 1};
        else
            lexer->place.column += (*lexer->counted & 0xC0) != 0x80;
    }
    return lexer->place;
}

static void add(Lexer *lexer, TokenKind kind, Location where, const char *text, size_t length) {
    VEC_PUSH(lexer->context, &lexer->tokens, (Token){kind, where.line, where.column, (uint32_t)length, text});
}

static void add_mark(Lexer *lexer, TokenKind kind) {
    add(lexer, kind, here(lexer), "", 0);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

static int digit_value(char c) {
    return is_digit(c) ? c - '0' : is_letter(c) && c != '_' ? (c | 0x20) - 'a' + 10 : 99;
}

static uint32_t code_point(const char *at, int *length) {
    const unsigned char first = (unsigned char)*at;
    *length = first < 0x80 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    uint32_t code = *length == 1 ? first : first & (0x7Fu >> *length);
    for (int i = 1; i < *length; i++) {
        if (!at[i]) /* text from a command line is not checked to be UTF-8 */
            *length = i;
        else
            code = code << 6 | (at[i] & 0x3F);
    }
    return code;
}

/* The bytes of the character, if a name may hold it. Beyond ASCII only the blocks of spaces, punctuation and symbols
 * are refused, which is what comes in by pasting. */
static int name_character(const char *at) {
    static const uint32_t refused[][2] = {{0x80, 0xA9},     {0xAB, 0xB4},     {0xB6, 0xB6},     {0xBB, 0xBF},
                                          {0xD7, 0xD7},     {0xF7, 0xF7},     {0x2000, 0x206F}, {0x2190, 0x2BFF},
                                          {0x3000, 0x3004}, {0xFEFF, 0xFF0F}, {0xFF1A, 0xFF20}};
    if (!(*at & 0x80))
        return is_letter(*at) || is_digit(*at);
    int length;
    const uint32_t code = code_point(at, &length);
    for (int i = 0; i < COUNT_OF(refused); i++)
        if (code >= refused[i][0] && code <= refused[i][1])
            return 0;
    return length;
}

static void append_code_point(Lexer *lexer, Text *text, uint32_t code) {
    const int length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    unsigned char bytes[4];
    for (int i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (unsigned char)(0x80 | (code & 0x3F));
    bytes[0] = (unsigned char)(length == 1 ? code : (0xF00u >> length) | code);
    text_append(lexer->context, text, bytes, (size_t)length);
}

static uint32_t scan_code(Lexer *lexer, int base, int least, int most) {
    uint32_t code = 0;
    int count = 0;
    for (; count < most && digit_value(*lexer->at) < base; count++)
        code = code * (uint32_t)base + (uint32_t)digit_value(*lexer->at++);
    if (count < least || code > 0x10FFFF)
        context_fail(lexer->context, here(lexer), "this escape needs the %d hexadecimal digits of a character", least);
    return code;
}

/* With the cursor on a backslash. */
static void scan_escape(Lexer *lexer, const Quoting *quoting, Text *text) {
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char c = lexer->at[1];
    const char *letter = c ? strchr(letters, c) : NULL;
    size_t kept = 0;
    if (quoting->raw) {
        kept = c == quoting->quote || c == '\\' || c == '\n' ? 2 : 1;
    } else if (letter || c == '\n') {
        text_append(lexer->context, text, letter ? &meanings[letter - letters] : "", letter != NULL);
        lexer->at += 2;
    } else if (c >= '0' && c <= '7') {
        lexer->at++;
        append_code_point(lexer, text, scan_code(lexer, 8, 1, 3));
    } else if (c == 'x' || c == 'u' || c == 'U') {
        const int digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        lexer->at += 2;
        append_code_point(lexer, text, scan_code(lexer, 16, digits, digits));
    } else if (c == 'N' && lexer->at[2] == '{') {
        kept = strcspn(lexer->at, "}'\"\n"); /* a character's name stays as written */
        kept += lexer->at[kept] == '}';
    } else {
        kept = 1;
    }
    text_append(lexer->context, text, lexer->at, kept);
    lexer->at += kept;
}

static bool at_closing_quote(const Lexer *lexer, const Quoting *quoting) {
    const char *at = lexer->at;
    return at[0] == quoting->quote && (!quoting->triple || (at[1] == at[0] && at[2] == at[0]));
}

/* Adds the text up to the closing quote, or to a brace that belongs to a field. */
static void scan_text(Lexer *lexer, const Quoting *quoting, TokenKind kind, bool in_field) {
    Text text = {0};
    for (;;) {
        const size_t plain = strcspn(lexer->at, "\\'\"{}\n");
        text_append(lexer->context, &text, lexer->at, plain);
        lexer->at += plain;
        const char c = *lexer->at;
        if (!c || (c == '\n' && !quoting->triple))
            context_fail(lexer->context, quoting->start, "this string has no closing quote");
        if (at_closing_quote(lexer, quoting))
            break;
        if (c == '\\') {
            scan_escape(lexer, quoting, &text);
            continue;
        }
        if (quoting->format && (c == '{' || c == '}')) {
            if (in_field || lexer->at[1] != c)
                break;
            lexer->at++;
        }
        text_append(lexer->context, &text, lexer->at++, 1);
    }
    add(lexer, kind, quoting->start, text.bytes ? text.bytes : "", text.length);
}

static void scan_token(Lexer *lexer);
static void scan_pieces(Lexer *lexer, const Quoting *quoting, bool in_field);

/* Passes blanks, comments and joined lines, and inside brackets line ends too. */
static void skip_space(Lexer *lexer) {
    for (;;) {
        const char c = *lexer->at;
        if (c == ' ' || c == '\t' || c == '\f' || (c == '\n' && lexer->bracket_count))
            lexer->at++;
        else if (c == '\\' && lexer->at[1] == '\n')
            lexer->at += 2;
        else if (c == '#')
            lexer->at += strcspn(lexer->at, "\n");
        else
            return;
    }
}

static void add_field_symbol(Lexer *lexer, const char *symbol) {
    add(lexer, TOKEN_SYMBOL, here(lexer), symbol, 1);
    lexer->at++;
}

/* With the cursor on the `{` of an f-string's field. */
static void scan_field(Lexer *lexer, const Quoting *quoting) {
    scan_token(lexer);
    const int depth = lexer->bracket_count;
    const int shown = lexer->tokens.count;
    const char *start = lexer->at;
    add_mark(lexer, TOKEN_STRING);
    for (skip_space(lexer); *lexer->at; skip_space(lexer)) {
        const char c = *lexer->at;
        if (lexer->bracket_count == depth && (c == '}' || c == ':' || ((c == '!' || c == '=') && lexer->at[1] != '=')))
            break;
        scan_token(lexer);
    }
    if (*lexer->at == '=') {
        lexer->at++;
        skip_space(lexer);
        lexer->tokens.items[shown].length = (uint32_t)(lexer->at - start);
        lexer->tokens.items[shown].text = context_copy(lexer->context, start, (size_t)(lexer->at - start));
    }
    if (*lexer->at == '!' && is_letter(lexer->at[1])) {
        add_field_symbol(lexer, "!");
        scan_token(lexer);
        skip_space(lexer);
    }
    if (*lexer->at == ':') {
        add_field_symbol(lexer, ":");
        scan_pieces(lexer, quoting, true);
    }
    if (*lexer->at != '}')
        context_fail(lexer->context, quoting->start, "a field of this f-string has no closing '}'");
    scan_token(lexer);
}

static void scan_pieces(Lexer *lexer, const Quoting *quoting, bool in_field) {
    for (scan_text(lexer, quoting, TOKEN_STRING, in_field); *lexer->at == '{';
         scan_text(lexer, quoting, TOKEN_STRING, in_field))
        scan_field(lexer, quoting);
}

static bool has_letter(const char *prefix, size_t length, char letter) {
    return memchr(prefix, letter, length) || memchr(prefix, letter ^ 0x20, length);
}

/* With the cursor on the opening quote, after `length` letters of prefix. */
static void scan_string(Lexer *lexer, Location where, size_t length) {
    const char *prefix = lexer->at - length;
    const bool is_bytes = has_letter(prefix, length, 'b');
    const char quote = *lexer->at;
    const Quoting quoting = {where, quote, lexer->at[1] == quote && lexer->at[2] == quote,
                             is_bytes || has_letter(prefix, length, 'r'), has_letter(prefix, length, 'f')};
    lexer->at += quoting.triple ? 3 : 1;
    if (quoting.format) {
        add(lexer, TOKEN_FORMAT_START, where, "", 0);
        scan_pieces(lexer, &quoting, false);
        if (*lexer->at == '}')
            context_fail(lexer->context, here(lexer), "an f-string needs '}}' for a single '}'");
        add_mark(lexer, TOKEN_FORMAT_END);
    } else {
        scan_text(lexer, &quoting, is_bytes ? TOKEN_BYTES : TOKEN_STRING, false);
    }
    lexer->at += quoting.triple ? 3 : 1;
}

static void scan_word(Lexer *lexer, Location where) {
    const char *start = lexer->at;
    for (int bytes; (bytes = name_character(lexer->at));)
        lexer->at += bytes;
    const size_t length = (size_t)(lexer->at - start);
    if ((*lexer->at == '"' || *lexer->at == '\'') && length <= 2 && strspn(start, "rRbBfFuU") == length) {
        scan_string(lexer, where, length);
        return;
    }
    for (int i = 0; i < COUNT_OF(reserved_words) && *reserved_words[i] <= *start; i++) {
        const char *word = reserved_words[i];
        if (*word == *start && !strncmp(word, start, length) && !word[length]) {
            add(lexer, TOKEN_SYMBOL, where, word, length);
            return;
        }
    }
    add(lexer, TOKEN_NAME, where, syntax_intern(lexer->context, lexer->names, start, length), length);
}

static int scan_digits(Lexer *lexer, int base) {
    int count = 0;
    for (; digit_value(lexer->at[*lexer->at == '_']) < base; count++)
        lexer->at += 1 + (*lexer->at == '_');
    return count;
}

static void scan_number(Lexer *lexer, Location where) {
    const char *start = lexer->at;
    const int letter = *start == '0' ? start[1] | 0x20 : 0;
    bool valid = true;
    if (letter == 'x' || letter == 'o' || letter == 'b') {
        lexer->at += 2;
        valid = scan_digits(lexer, letter == 'x' ? 16 : letter == 'o' ? 8 : 2) > 0;
    } else {
        scan_digits(lexer, 10);
        const char *whole_end = lexer->at;
        if (*lexer->at == '.') {
            lexer->at++;
            if (is_digit(*lexer->at))
                scan_digits(lexer, 10);
        }
        if ((*lexer->at | 0x20) == 'e') {
            const int sign = lexer->at[1] == '+' || lexer->at[1] == '-';
            if (is_digit(lexer->at[1 + sign])) {
                lexer->at += 1 + sign;
                scan_digits(lexer, 10);
            }
        }
        lexer->at += (*lexer->at | 0x20) == 'j';
        if (lexer->at == whole_end && *start == '0' && start + strspn(start, "0_") < whole_end)
            context_fail(lexer->context, where, "an integer cannot start with 0; write 0o for an octal one");
    }
    /* Python still accepts `1if a else 2`. */
    static const char *const followers[] = {"if", "else", "and", "or", "in", "is", "not", "for"};
    bool ends = !name_character(lexer->at);
    for (int i = 0; i < COUNT_OF(followers) && !ends; i++)
        ends = !strncmp(lexer->at, followers[i], strlen(followers[i]));
    if (!valid || !ends)
        context_fail(lexer->context, where, "this is not a number that Python reads, such as 12, 0x1F or 1.5e-3");

    char *text = context_allocate(lexer->context, (size_t)(lexer->at - start) + 1, 1);
    size_t length = 0;
    for (; start < lexer->at; start++)
        if (*start != '_')
            text[length++] = *start;
    add(lexer, TOKEN_NUMBER, where, text, length);
}

static void match_bracket(Lexer *lexer, Location where, const char *symbol) {
    if (strchr("([{", *symbol)) {
        if (lexer->bracket_count == MAX_BRACKET_DEPTH)
            context_fail(lexer->context, where, "brackets nest deeper than the limit of %d", MAX_BRACKET_DEPTH);
        lexer->brackets[lexer->bracket_count++] = (Token){TOKEN_SYMBOL, where.line, where.column, 1, symbol};
    } else if (strchr(")]}", *symbol)) {
        if (!lexer->bracket_count)
            context_fail(lexer->context, where, "this '%s' closes nothing", symbol);
        const Token *open = &lexer->brackets[--lexer->bracket_count];
        if (*symbol != (*open->text == '(' ? ')' : *open->text == '[' ? ']' : '}'))
            context_fail(lexer->context, where, "this '%s' does not match the '%s' on line %u", symbol, open->text,
                         open->line);
    }
}

static void scan_symbol(Lexer *lexer, Location where) {
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        if (*symbols[i] != *lexer->at || strncmp(symbols[i], lexer->at, strlen(symbols[i])))
            continue;
        match_bracket(lexer, where, symbols[i]);
        add(lexer, TOKEN_SYMBOL, where, symbols[i], strlen(symbols[i]));
        lexer->at += strlen(symbols[i]);
        return;
    }
    int length;
    context_fail(lexer->context, where, "the character U+%04X cannot stand here, outside strings and comments",
                 code_point(lexer->at, &length));
}

static void scan_token(Lexer *lexer) {
    const Location where = here(lexer);
    const char c = *lexer->at;
    if (is_digit(c) || (c == '.' && is_digit(lexer->at[1])))
        scan_number(lexer, where);
    else if (name_character(lexer->at))
        scan_word(lexer, where);
    else if (c == '"' || c == '\'')
        scan_string(lexer, where, 0);
    else
        scan_symbol(lexer, where);
}

static Indent scan_indent(Lexer *lexer) {
    Indent indent = {0};
    for (;; lexer->at++) {
        if (*lexer->at == ' ')
            indent = (Indent){indent.wide + 1, indent.narrow + 1};
        else if (*lexer->at == '\t')
            indent = (Indent){indent.wide / 8 * 8 + 8, indent.narrow + 1};
        else if (*lexer->at == '\f')
            indent = (Indent){0};
        else
            return indent;
    }
}

static void open_or_close_blocks(Lexer *lexer, Indent indent) {
    const Indent *top = &lexer->indents[lexer->indent_count];
    const bool deeper = indent.wide > top->wide;
    for (; indent.wide < top->wide; top--, lexer->indent_count--)
        add_mark(lexer, TOKEN_DEDENT);
    if (!deeper && indent.wide != top->wide)
        context_fail(lexer->context, here(lexer), "this line's indentation matches no enclosing block");
    if (deeper ? indent.narrow <= top->narrow : indent.narrow != top->narrow)
        context_fail(lexer->context, here(lexer), "this line's indentation mixes tabs and spaces unlike its block");
    if (!deeper)
        return;
    if (lexer->indent_count + 1 == MAX_INDENT_DEPTH)
        context_fail(lexer->context, here(lexer), "blocks nest deeper than the limit of %d", MAX_INDENT_DEPTH);
    lexer->indents[++lexer->indent_count] = indent;
    add_mark(lexer, TOKEN_INDENT);
}

/* Takes the lines that are blank or indented further than this. */
static void defer_body(Lexer *lexer, int indent) {
    const char *end = lexer->at;
    for (size_t spaces; *end && ((spaces = strspn(end, " ")) > (size_t)indent || end[spaces] == '\n');) {
        end += strcspn(end, "\n");
        end += *end == '\n';
    }
    if (end > lexer->at + strspn(lexer->at, "\n"))
        add(lexer, TOKEN_BODY, here(lexer), lexer->at, (size_t)(end - lexer->at));
    lexer->at = end;
}

static void scan_line(Lexer *lexer) {
    const Indent indent = scan_indent(lexer);
    skip_space(lexer);
    const bool defers = lexer->defer && !strncmp(lexer->at, "def ", 4);
    if (*lexer->at && *lexer->at != '\n') {
        open_or_close_blocks(lexer, indent);
        for (; *lexer->at && *lexer->at != '\n'; skip_space(lexer))
            scan_token(lexer);
        add_mark(lexer, TOKEN_NEWLINE);
    }
    lexer->at += *lexer->at == '\n';
    if (defers)
        defer_body(lexer, indent.wide);
}

const Token *lexer_scan(Context *context, Map *names, const Source *source, bool defer) {
    Lexer lexer = {.context = context,
                   .names = names,
                   .source = source,
                   .defer = defer,
                   .at = source->text,
                   .counted = source->text,
                   .place = {source, 1, 1}};
    /* Enough for most code, so that the tokens are seldom copied. */
    lexer.tokens.capacity = (int)(source->length / (defer ? 8 : 4) + 16);
    lexer.tokens.items = NEW_ARRAY(context, Token, lexer.tokens.capacity);
    while (*lexer.at)
        scan_line(&lexer);
    if (lexer.bracket_count) {
        const Token *open = &lexer.brackets[lexer.bracket_count - 1];
        context_fail(context, (Location){source, open->line, open->column}, "this '%s' is never closed", open->text);
    }
    open_or_close_blocks(&lexer, (Indent){0});
    add_mark(&lexer, TOKEN_END);
    return lexer.tokens.items;
}
