/* What the two halves of the recursive-descent parser share. */
#ifndef TILEC_FRONTEND_PARSER_H
#define TILEC_FRONTEND_PARSER_H

#include "frontend/lexer.h"

#include <string.h>

typedef struct {
    Context *context;
    const Source *source;
    const Token *token;
    int depth;       /* of the tree, at the node being built */
    bool in_pattern; /* of a `case`, where `as` may follow a value and `if` ends it */
    bool in_function, in_loop;
} Parser;

static inline bool token_is(const Token *token, const char *symbol) {
    return token->kind == TOKEN_SYMBOL && *token->text == *symbol && !strcmp(token->text, symbol);
}

static inline bool parser_sees(const Parser *parser, const char *symbol) {
    return token_is(parser->token, symbol);
}

static inline bool parser_accept(Parser *parser, const char *symbol) {
    const bool seen = parser_sees(parser, symbol);
    parser->token += seen;
    return seen;
}

Location parser_place(const Parser *parser);
/* Fails with "expected <wanted>, found <the next token>". */
_Noreturn void parser_refuse(const Parser *parser, const char *wanted);
void parser_expect(Parser *parser, const char *symbol);
/* Counts one more level of the tree. The caller restores parser->depth. */
void parser_descend(Parser *parser);

/* A node at the next token's place. */
Node *parser_node(Parser *parser, NodeKind kind);
void parser_add(Parser *parser, Node *parent, Node *item);
/* Turns the node into one whose evaluation is refused, by this description. */
Node *parser_unsupported(Node *node, const char *what);

bool parser_sees_expression(const Parser *parser);
Node *parse_name(Parser *parser);
Node *parse_expression(Parser *parser);
/* The same, or `name := expression`. */
Node *parse_named_expression(Parser *parser);
/* Expressions and starred ones, which make a tuple if there is a comma; or a yield. */
Node *parse_expressions(Parser *parser);
/* `target in`, as after `for`. The caller parses the clause's `b`. */
Node *parse_clause(Parser *parser);
Node *parse_target(Parser *parser);
void parser_check_target(const Parser *parser, const Node *target);
/* Both add to the node's items, and consume the closing symbol. */
void parse_arguments(Parser *parser, Node *call);
void parse_parameters(Parser *parser, Node *function, const char *closing);

#endif
