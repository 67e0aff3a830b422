/* Expressions, from atoms up to comma-separated lists. Patterns of `case` are read as expressions too. */
#include "frontend/parser.h"

#include <locale.h>
#include <stdlib.h>

Location parser_place(const Parser *parser) {
    return (Location){parser->source, parser->token->line, parser->token->column};
}

void parser_refuse(const Parser *parser, const char *wanted) {
    const char *found;
    switch (parser->token->kind) {
    case TOKEN_END: found = "the end of the text"; break;
    case TOKEN_NEWLINE: found = "the end of the line"; break;
    case TOKEN_INDENT: found = "a line that is indented further"; break;
    case TOKEN_DEDENT: found = "the end of the block"; break;
    case TOKEN_NAME:
    case TOKEN_SYMBOL:
    case TOKEN_NUMBER: found = context_format(parser->context, "'%.60s'", parser->token->text); break;
    default: found = "a string"; break;
    }
    context_fail(parser->context, parser_place(parser), "expected %s, found %s", wanted, found);
}

void parser_expect(Parser *parser, const char *symbol) {
    if (!parser_accept(parser, symbol))
        parser_refuse(parser, context_format(parser->context, "'%s'", symbol));
}

void parser_descend(Parser *parser) {
    if (++parser->depth > MAX_TREE_DEPTH)
        context_fail(parser->context, parser_place(parser), "operations nest or chain deeper than the limit of %d",
                     MAX_TREE_DEPTH);
}

Node *parser_node(Parser *parser, NodeKind kind) {
    Node *node = NEW(parser->context, Node);
    node->kind = kind;
    node->where = parser_place(parser);
    return node;
}

void parser_add(Parser *parser, Node *parent, Node *item) {
    enum { USUAL_ITEMS = 2 };
    if (!parent->items.capacity) {
        parent->items.items = NEW_ARRAY(parser->context, Node *, USUAL_ITEMS);
        parent->items.capacity = USUAL_ITEMS;
    }
    VEC_PUSH(parser->context, &parent->items, item);
}

Node *parser_unsupported(Node *node, const char *what) {
    node->kind = NODE_UNSUPPORTED;
    node->name = what;
    return node;
}

/* Consumes the next token, for a node at its place. */
static Node *take(Parser *parser, NodeKind kind, Node *a) {
    Node *node = parser_node(parser, kind);
    node->a = a;
    parser->token++;
    return node;
}

/* A node that starts where its first operand does. */
static Node *extend(Parser *parser, NodeKind kind, Node *a) {
    parser_descend(parser);
    Node *node = take(parser, kind, a);
    node->where = a->where;
    return node;
}

bool parser_sees_expression(const Parser *parser) {
    static const char *const openers[] = {"(",   "[",      "{",     "-",    "+",    "~",     "*",
                                          "...", "lambda", "await", "None", "True", "False", "not"};
    if (parser->token->kind != TOKEN_SYMBOL)
        return parser->token->kind >= TOKEN_NAME && parser->token->kind != TOKEN_FORMAT_END;
    for (int i = 0; i < COUNT_OF(openers); i++)
        if (parser_sees(parser, openers[i]))
            return true;
    return false;
}

Node *parse_name(Parser *parser) {
    if (parser->token->kind != TOKEN_NAME)
        parser_refuse(parser, "a name");
    const char *name = parser->token->text;
    Node *node = take(parser, NODE_NAME, NULL);
    node->name = name;
    return node;
}

/* The program that loads the compiler may have chosen a locale with a decimal comma. */
static double read_real(const Parser *parser, const char *text) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        context_fail(parser->context, NOWHERE, "out of memory");
    const double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    return real;
}

static Node *parse_number(Parser *parser) {
    const char *text = parser->token->text;
    Node *node = take(parser, NODE_INTEGER, NULL);
    const int letter = *text == '0' ? text[1] | 0x20 : 0;
    const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (base == 10 && strpbrk(text, "jJ"))
        return parser_unsupported(node, "a complex number");
    if (base == 10 && strpbrk(text, ".eE")) {
        node->kind = NODE_FLOAT;
        node->real = read_real(parser, text);
        return node;
    }
    for (text += base == 10 ? 0 : 2; *text; text++) {
        const int digit = *text <= '9' ? *text - '0' : (*text | 0x20) - 'a' + 10;
        if (__builtin_mul_overflow(node->integer, base, &node->integer) ||
            __builtin_add_overflow(node->integer, digit, &node->integer))
            return parser_unsupported(node, "an integer of more than 127 bits");
    }
    return node;
}

static Node *parse_text(Parser *parser) {
    const Token *token = parser->token;
    Node *node = take(parser, NODE_STRING, NULL);
    node->name = token->text;
    node->length = token->length;
    return node;
}

/* An f-string's texts and the fields between them. */
static void parse_pieces(Parser *parser, Node *format) {
    for (parser_add(parser, format, parse_text(parser)); parser_sees(parser, "{");
         parser_add(parser, format, parse_text(parser))) {
        Node *field = take(parser, NODE_FIELD, NULL);
        Node *shown = parse_text(parser);
        field->a = parse_expressions(parser);
        if (parser_accept(parser, "!"))
            field->variant = (unsigned char)*parse_name(parser)->name;
        if (parser_accept(parser, ":")) {
            field->b = parser_node(parser, NODE_FORMAT);
            parse_pieces(parser, field->b);
        } else if (shown->length && !field->variant) {
            field->variant = 'r';
        }
        parser_expect(parser, "}");
        parser_add(parser, format, shown);
        parser_add(parser, format, field);
    }
}

/* Adjacent literals, which make one string. */
static Node *parse_strings(Parser *parser) {
    Node *node = parser_node(parser, NODE_FORMAT);
    bool is_bytes = false;
    bool has_fields = false;
    for (TokenKind kind; (kind = parser->token->kind) >= TOKEN_STRING && kind <= TOKEN_FORMAT_START;) {
        is_bytes |= kind == TOKEN_BYTES;
        has_fields |= kind == TOKEN_FORMAT_START;
        if (kind == TOKEN_FORMAT_START) {
            parser->token++;
            parse_pieces(parser, node);
            parser->token++;
        } else {
            parser_add(parser, node, parse_text(parser));
        }
    }
    if (is_bytes)
        return parser_unsupported(node, "a bytes literal");
    if (has_fields)
        return node;
    Node *first = node->items.items[0];
    if (node->items.count > 1) {
        Text text = {0};
        for (int i = 0; i < node->items.count; i++)
            text_append(parser->context, &text, node->items.items[i]->name, node->items.items[i]->length);
        first->name = text.bytes;
        first->length = text.length;
    }
    return first;
}

static Node *parse_binary(Parser *parser, int precedence);
static Node *parse_or(Parser *parser);

static Node *parse_starred(Parser *parser, NodeKind kind, Node *(*parse)(Parser *)) {
    Node *node = take(parser, kind, NULL);
    node->a = parse(parser);
    return node;
}

static Node *parse_arithmetic(Parser *parser) {
    return parse_binary(parser, 1);
}

static Node *parse_item(Parser *parser) {
    return parser_sees(parser, "*") ? parse_starred(parser, NODE_STAR, parse_expression)
                                    : parse_named_expression(parser);
}

static Node *parse_list_of(Parser *parser, Node *(*parse)(Parser *)) {
    Node *first = parse(parser);
    if (!parser_sees(parser, ","))
        return first;
    Node *tuple = parser_node(parser, NODE_TUPLE);
    tuple->where = first->where;
    parser_add(parser, tuple, first);
    while (parser_accept(parser, ",") && parser_sees_expression(parser))
        parser_add(parser, tuple, parse(parser));
    return tuple;
}

void parser_check_target(const Parser *parser, const Node *target) {
    if (target->kind == NODE_TUPLE || target->kind == NODE_LIST) {
        for (int i = 0; i < target->items.count; i++)
            parser_check_target(parser, target->items.items[i]);
    } else if (target->kind == NODE_STAR) {
        parser_check_target(parser, target->a);
    } else if (target->kind != NODE_NAME && target->kind != NODE_ATTRIBUTE && target->kind != NODE_SUBSCRIPT) {
        context_fail(parser->context, target->where,
                     "only a name, an attribute, a subscript or a tuple of these can be assigned to");
    }
}

Node *parse_target(Parser *parser) {
    Node *target =
        parser_sees(parser, "*") ? parse_starred(parser, NODE_STAR, parse_arithmetic) : parse_arithmetic(parser);
    parser_check_target(parser, target);
    return target;
}

Node *parse_clause(Parser *parser) {
    Node *clause = parser_node(parser, NODE_CLAUSE);
    clause->a = parse_list_of(parser, parse_target);
    parser_expect(parser, "in");
    return clause;
}

static bool sees_comprehension(const Parser *parser) {
    return parser_sees(parser, "for") || parser_sees(parser, "async");
}

static Node *parse_comprehension(Parser *parser, NodeKind kind, Node *element) {
    const int depth = parser->depth;
    Node *node = parser_node(parser, NODE_COMPREHENSION);
    node->where = element->where;
    node->variant = (int)kind;
    node->a = element;
    while (sees_comprehension(parser)) {
        if (parser_accept(parser, "async"))
            parser_unsupported(node, "'async for'");
        parser_expect(parser, "for");
        parser_descend(parser);
        Node *clause = parse_clause(parser);
        clause->b = parse_or(parser);
        parser_add(parser, node, clause);
        while (parser_accept(parser, "if"))
            parser_add(parser, node, parse_or(parser));
    }
    parser->depth = depth;
    return node;
}

/* What stands between braces: a pair, a double star, or an element of a set. */
static Node *parse_braced_item(Parser *parser) {
    if (parser_sees(parser, "**"))
        return parse_starred(parser, NODE_DOUBLE_STAR, parse_arithmetic);
    Node *key = parse_item(parser);
    if (!parser_sees(parser, ":"))
        return key;
    Node *pair = take(parser, NODE_PAIR, key);
    pair->b = parse_expression(parser);
    return pair;
}

static bool belongs_in_dict(const Node *item) {
    return item->kind == NODE_PAIR || item->kind == NODE_DOUBLE_STAR;
}

static Node *parse_display(Parser *parser, NodeKind kind, const char *closing) {
    Node *node = take(parser, kind, NULL);
    while (!parser_sees(parser, closing)) {
        Node *item = kind == NODE_DICT ? parse_braced_item(parser) : parse_item(parser);
        if (!node->items.count && kind == NODE_DICT && !belongs_in_dict(item))
            node->kind = NODE_SET;
        if (kind == NODE_DICT && belongs_in_dict(item) != (node->kind == NODE_DICT))
            context_fail(parser->context, item->where, "braces hold either 'key: value' pairs or values, not both");
        if (!node->items.count && sees_comprehension(parser)) {
            node = parse_comprehension(parser, kind == NODE_TUPLE ? NODE_LIST : node->kind, item);
            break;
        }
        if (kind == NODE_TUPLE && !node->items.count && !parser_sees(parser, ",")) {
            node = item;
            break;
        }
        parser_add(parser, node, item);
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, closing);
    return node;
}

static Node *parse_atom(Parser *parser) {
    switch (parser->token->kind) {
    case TOKEN_NAME: return parse_name(parser);
    case TOKEN_NUMBER: return parse_number(parser);
    case TOKEN_STRING:
    case TOKEN_BYTES:
    case TOKEN_FORMAT_START: return parse_strings(parser);
    default: break;
    }
    if (parser_sees(parser, "(") && token_is(parser->token + 1, "yield")) {
        parser->token++;
        Node *node = parse_expressions(parser);
        parser_expect(parser, ")");
        return node;
    }
    if (parser_sees(parser, "("))
        return parse_display(parser, NODE_TUPLE, ")");
    if (parser_sees(parser, "["))
        return parse_display(parser, NODE_LIST, "]");
    if (parser_sees(parser, "{"))
        return parse_display(parser, NODE_DICT, "}");
    static const char *const constants[] = {"None", "True", "False", "..."};
    for (int i = 0; i < COUNT_OF(constants); i++)
        if (parser_sees(parser, constants[i]))
            return take(parser, (NodeKind)(NODE_NONE + i), NULL);
    parser_refuse(parser, "an expression");
}

void parse_arguments(Parser *parser, Node *call) {
    bool after_keyword = false;
    while (!parser_sees(parser, ")")) {
        Node *item;
        if (parser_sees(parser, "**")) {
            item = parse_starred(parser, NODE_DOUBLE_STAR, parse_expression);
        } else if (parser->token->kind == TOKEN_NAME && token_is(parser->token + 1, "=")) {
            item = parse_name(parser);
            item->kind = NODE_KEYWORD;
            parser->token++;
            item->a = parse_expression(parser);
        } else {
            item = parse_item(parser);
            if (after_keyword && item->kind != NODE_STAR)
                context_fail(parser->context, item->where, "an argument without a name cannot follow one with a name");
            if (sees_comprehension(parser))
                item = parse_comprehension(parser, NODE_LIST, item);
        }
        after_keyword |= item->kind == NODE_KEYWORD || item->kind == NODE_DOUBLE_STAR;
        parser_add(parser, call, item);
        if (!parser_accept(parser, ","))
            break;
    }
    if (!parser_accept(parser, ")"))
        parser_refuse(parser, "',' or ')'");
}

static Node *parse_slice(Parser *parser) {
    Node *first = parser_sees(parser, ":") ? NULL : parse_item(parser);
    if (!parser_sees(parser, ":"))
        return first;
    Node *slice = take(parser, NODE_SLICE, first);
    if (parser_sees_expression(parser))
        slice->b = parse_expression(parser);
    if (parser_accept(parser, ":") && parser_sees_expression(parser))
        slice->c = parse_expression(parser);
    return slice;
}

static Node *parse_index(Parser *parser) {
    Node *index = parse_slice(parser);
    if (parser_sees(parser, ",") || index->kind == NODE_STAR) {
        Node *tuple = parser_node(parser, NODE_TUPLE);
        parser_add(parser, tuple, index);
        while (parser_accept(parser, ",") && !parser_sees(parser, "]"))
            parser_add(parser, tuple, parse_slice(parser));
        index = tuple;
    }
    parser_expect(parser, "]");
    return index;
}

static Node *parse_primary(Parser *parser) {
    const int depth = parser->depth;
    for (Node *node = parse_atom(parser);;) {
        if (parser_sees(parser, ".")) {
            node = extend(parser, NODE_ATTRIBUTE, node);
            node->name = parse_name(parser)->name;
        } else if (parser_sees(parser, "(")) {
            node = extend(parser, NODE_CALL, node);
            parse_arguments(parser, node);
        } else if (parser_sees(parser, "[")) {
            node = extend(parser, NODE_SUBSCRIPT, node);
            node->b = parse_index(parser);
        } else {
            parser->depth = depth;
            return node;
        }
    }
}

static Node *parse_unary(Parser *parser) {
    parser_descend(parser);
    Node *node;
    if (parser_sees(parser, "-") || parser_sees(parser, "+") || parser_sees(parser, "~")) {
        const char sign = *parser->token->text;
        node = parse_starred(parser, NODE_UNARY, parse_unary);
        node->variant = (unsigned char)sign;
    } else {
        node = parser_sees(parser, "await")
                   ? parser_unsupported(parse_starred(parser, NODE_UNARY, parse_primary), "'await'")
                   : parse_primary(parser);
        if (parser_sees(parser, "**")) {
            node = take(parser, NODE_BINARY, node);
            node->variant = OPERATOR_POWER;
            node->b = parse_unary(parser);
        }
    }
    parser->depth--;
    return node;
}

/* The operator that the next tokens spell, or OPERATOR_COUNT. */
static Operator next_operator(const Parser *parser) {
    if (parser->token->kind != TOKEN_SYMBOL || strchr(",):]", *parser->token->text))
        return OPERATOR_COUNT;
    if (parser_sees(parser, "not"))
        return token_is(parser->token + 1, "in") ? OPERATOR_NOT_IN : OPERATOR_COUNT;
    if (parser_sees(parser, "is") && token_is(parser->token + 1, "not"))
        return OPERATOR_IS_NOT;
    int found = 0;
    while (found < OPERATOR_COUNT && !parser_sees(parser, syntax_operators[found].text))
        found++;
    return (Operator)found;
}

static Node *parse_binary(Parser *parser, int precedence) {
    const int depth = parser->depth;
    Node *node = parse_unary(parser);
    for (Operator found; (found = next_operator(parser)) < OPERATOR_COUNT;) {
        if (syntax_operators[found].precedence < precedence)
            break;
        parser_descend(parser);
        node = take(parser, NODE_BINARY, node);
        node->variant = (int)found;
        node->b = parse_binary(parser, syntax_operators[found].precedence + 1);
    }
    parser->depth = depth;
    return node;
}

static Node *parse_comparison(Parser *parser) {
    Node *first = parse_arithmetic(parser);
    Node *chain = NULL;
    for (Operator found; (found = next_operator(parser)) < OPERATOR_COUNT;) {
        Node *link = take(parser, NODE_BINARY, chain ? NULL : first);
        parser->token += found == OPERATOR_IS_NOT || found == OPERATOR_NOT_IN;
        link->variant = (int)found;
        link->b = parse_arithmetic(parser);
        if (!chain && next_operator(parser) == OPERATOR_COUNT)
            return link;
        if (!chain)
            chain = parser_node(parser, NODE_CHAIN);
        parser_add(parser, chain, link);
    }
    return chain ? chain : first;
}

static Node *parse_not(Parser *parser) {
    if (!parser_sees(parser, "not"))
        return parse_comparison(parser);
    parser_descend(parser);
    Node *node = parse_starred(parser, NODE_NOT, parse_not);
    parser->depth--;
    return node;
}

static Node *parse_logical(Parser *parser, const char *word, NodeKind kind, Node *(*parse)(Parser *)) {
    const int depth = parser->depth;
    Node *node = parse(parser);
    while (parser_sees(parser, word)) {
        parser_descend(parser);
        node = take(parser, kind, node);
        node->b = parse(parser);
    }
    parser->depth = depth;
    return node;
}

static Node *parse_and(Parser *parser) {
    return parse_logical(parser, "and", NODE_AND, parse_not);
}

static Node *parse_or(Parser *parser) {
    return parse_logical(parser, "or", NODE_OR, parse_and);
}

static void parse_parameter(Parser *parser, Node *function, ParameterKind kind, bool annotated) {
    Node *parameter = parse_name(parser);
    parameter->kind = NODE_PARAMETER;
    parameter->variant = (int)kind;
    if (annotated && parser_accept(parser, ":"))
        parameter->a = parse_item(parser);
    if (parser_accept(parser, "="))
        parameter->b = parse_expression(parser);
    for (int i = 0; i < function->items.count; i++) {
        if (function->items.items[i]->name == parameter->name)
            context_fail(parser->context, parameter->where, "there is already a parameter named '%s'", parameter->name);
        if (kind == PARAMETER_PLAIN && !parameter->b && function->items.items[i]->b)
            context_fail(parser->context, parameter->where,
                         "a parameter that follows one with a default needs one too");
    }
    if (function->items.count == MAX_PARAMETERS)
        context_fail(parser->context, parameter->where, "a function has at most %d parameters", MAX_PARAMETERS);
    parser_add(parser, function, parameter);
}

void parse_parameters(Parser *parser, Node *function, const char *closing) {
    const bool annotated = *closing == ')';
    ParameterKind kind = PARAMETER_PLAIN;
    while (!parser_sees(parser, closing)) {
        if (parser_accept(parser, "/")) {
            for (int i = 0; i < function->items.count; i++)
                function->items.items[i]->variant = PARAMETER_POSITIONAL_ONLY;
        } else if (parser_accept(parser, "**")) {
            parse_parameter(parser, function, PARAMETER_DOUBLE_STAR, annotated);
        } else if (parser_accept(parser, "*")) {
            if (!parser_sees(parser, ","))
                parse_parameter(parser, function, PARAMETER_STAR, annotated);
            kind = PARAMETER_KEYWORD_ONLY;
        } else {
            parse_parameter(parser, function, kind, annotated);
        }
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, closing);
}

static Node *parse_lambda(Parser *parser) {
    Node *node = take(parser, NODE_LAMBDA, NULL);
    node->name = "<lambda>";
    parse_parameters(parser, node, ":");
    node->a = parser_node(parser, NODE_RETURN);
    node->a->a = parse_expression(parser);
    return node;
}

static Node *parse_pattern(Parser *parser) {
    Node *pattern = parse_arithmetic(parser);
    if (!parser_sees(parser, "as"))
        return pattern;
    Node *node = take(parser, NODE_WALRUS, NULL);
    node->a = parse_name(parser);
    node->b = pattern;
    return node;
}

Node *parse_expression(Parser *parser) {
    if (parser->in_pattern)
        return parse_pattern(parser);
    parser_descend(parser);
    Node *node = parser_sees(parser, "lambda") ? parse_lambda(parser) : parse_or(parser);
    if (parser_sees(parser, "if")) {
        Node *chosen = node;
        node = take(parser, NODE_CONDITIONAL, NULL);
        node->b = chosen;
        node->a = parse_or(parser);
        parser_expect(parser, "else");
        node->c = parse_expression(parser);
    }
    parser->depth--;
    return node;
}

Node *parse_named_expression(Parser *parser) {
    if (parser->token->kind != TOKEN_NAME || !token_is(parser->token + 1, ":="))
        return parse_expression(parser);
    Node *name = parse_name(parser);
    Node *node = take(parser, NODE_WALRUS, name);
    node->b = parse_expression(parser);
    return node;
}

Node *parse_expressions(Parser *parser) {
    if (!parser_sees(parser, "yield"))
        return parse_list_of(parser, parse_item);
    Node *node = take(parser, NODE_YIELD, NULL);
    if (parser_accept(parser, "from"))
        parser_unsupported(node, "'yield from'");
    if (parser_sees_expression(parser))
        node->a = parse_list_of(parser, parse_item);
    return node;
}
