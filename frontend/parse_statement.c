/* Statements, and the parser's entry points. */
#include "frontend/parser.h"

static void parse_statement(Parser *parser, Node *block);

static bool is_word(const Token *token, const char *word) {
    return token->kind == TOKEN_NAME && !strcmp(token->text, word);
}

static void expect_token(Parser *parser, TokenKind kind, const char *wanted) {
    if (parser->token->kind != kind)
        parser_refuse(parser, wanted);
    parser->token++;
}

/* If the next token is a word that opens one of these kinds of statement, consumes it and returns a node there. */
static Node *open_statement(Parser *parser, NodeKind first, NodeKind last) {
    static const char *const words[] = {
        [NODE_RETURN] = "return", [NODE_BREAK] = "break",   [NODE_CONTINUE] = "continue", [NODE_RAISE] = "raise",
        [NODE_ASSERT] = "assert", [NODE_DELETE] = "del",    [NODE_GLOBAL] = "global",     [NODE_NONLOCAL] = "nonlocal",
        [NODE_IF] = "if",         [NODE_WHILE] = "while",   [NODE_FOR] = "for",           [NODE_WITH] = "with",
        [NODE_TRY] = "try",       [NODE_HANDLER] = "except"};
    for (NodeKind kind = first; kind <= last; kind++) {
        if (parser_sees(parser, words[kind])) {
            Node *node = parser_node(parser, kind);
            parser->token++;
            return node;
        }
    }
    return NULL;
}

/* The token after the bracket that closes this one. */
static const Token *past_brackets(const Token *token) {
    int depth = 0;
    do {
        if (token->kind == TOKEN_SYMBOL)
            depth += (strchr("([{", *token->text) != NULL) - (strchr(")]}", *token->text) != NULL);
        token++;
    } while (depth);
    return token;
}

/* They only serve annotations, which are not evaluated. */
static void skip_type_parameters(Parser *parser) {
    if (parser_sees(parser, "["))
        parser->token = past_brackets(parser->token);
}

static void parse_path(Parser *parser, Node *import) {
    do
        parser_add(parser, import, parse_name(parser));
    while (parser_accept(parser, "."));
}

/* Each name that an import binds becomes a statement of its own, so that each is evaluated only if it is needed. */
static void parse_import(Parser *parser, Node *block) {
    do {
        Node *import = parser_node(parser, NODE_IMPORT);
        parse_path(parser, import);
        if (parser_accept(parser, "as"))
            import->a = parse_name(parser);
        parser_add(parser, block, import);
    } while (parser_accept(parser, ","));
}

static void parse_import_from(Parser *parser, Node *block) {
    Node *origin = parser_node(parser, NODE_IMPORT_FROM);
    for (; parser_sees(parser, ".") || parser_sees(parser, "..."); parser->token++)
        origin->variant += (int)parser->token->length;
    if (!origin->variant || !parser_sees(parser, "import"))
        parse_path(parser, origin);
    parser_expect(parser, "import");
    if (parser_accept(parser, "*")) {
        parser_add(parser, block, origin);
        return;
    }
    const bool bracketed = parser_accept(parser, "(");
    do {
        Node *import = parser_node(parser, NODE_IMPORT_FROM);
        import->variant = origin->variant;
        import->items = origin->items;
        import->a = parse_name(parser);
        import->name = import->a->name;
        if (parser_accept(parser, "as"))
            import->a = parse_name(parser);
        parser_add(parser, block, import);
    } while (parser_accept(parser, ",") && !(bracketed && parser_sees(parser, ")")));
    if (bracketed)
        parser_expect(parser, ")");
}

/* The operator of the next token, if that is one like `+=`; otherwise OPERATOR_COUNT. */
static Operator augmenting_operator(const Parser *parser) {
    const Token *token = parser->token;
    if (token->kind == TOKEN_SYMBOL && token->length > 1 && token->text[token->length - 1] == '=')
        for (int i = 0; i <= OPERATOR_POWER; i++)
            if (strlen(syntax_operators[i].text) == token->length - 1 &&
                !strncmp(syntax_operators[i].text, token->text, token->length - 1))
                return (Operator)i;
    return OPERATOR_COUNT;
}

static Node *parse_assignment_or_expression(Parser *parser) {
    const Location start = parser_place(parser);
    Node *first = parse_expressions(parser);
    const Operator operation = augmenting_operator(parser);
    Node *node;
    if (operation != OPERATOR_COUNT) {
        node = parser_node(parser, NODE_AUGMENTED);
        node->variant = (int)operation;
        node->a = first;
        parser->token++;
        node->b = parse_expressions(parser);
    } else if (parser_accept(parser, ":")) {
        node = parser_node(parser, NODE_ANNOTATED);
        node->where = start;
        node->a = first;
        node->c = parse_expression(parser);
        if (parser_accept(parser, "="))
            node->b = parse_expressions(parser);
    } else if (parser_sees(parser, "=")) {
        node = parser_node(parser, NODE_ASSIGN);
        node->where = start;
        for (node->b = first; parser_accept(parser, "="); node->b = parse_expressions(parser)) {
            parser_check_target(parser, node->b);
            parser_add(parser, node, node->b);
        }
        return node;
    } else {
        return first;
    }
    if (first->kind != NODE_NAME && first->kind != NODE_ATTRIBUTE && first->kind != NODE_SUBSCRIPT)
        context_fail(parser->context, first->where, "this assignment needs one name, attribute or subscript");
    return node;
}

static Node *parse_type_alias(Parser *parser) {
    Node *node = parser_node(parser, NODE_ASSIGN);
    parser->token++;
    parser_add(parser, node, parse_name(parser));
    skip_type_parameters(parser);
    parser_expect(parser, "=");
    node->b = parse_expression(parser);
    return node;
}

static Node *parse_small_statement(Parser *parser) {
    if (is_word(parser->token, "type") && parser->token[1].kind == TOKEN_NAME)
        return parse_type_alias(parser);
    Node *node = open_statement(parser, NODE_RETURN, NODE_NONLOCAL);
    if (!node)
        return parse_assignment_or_expression(parser);
    switch (node->kind) {
    case NODE_RETURN:
        if (!parser->in_function)
            context_fail(parser->context, node->where, "'return' belongs in a function");
        if (parser_sees_expression(parser))
            node->a = parse_expressions(parser);
        break;
    case NODE_BREAK:
    case NODE_CONTINUE:
        if (!parser->in_loop)
            context_fail(parser->context, node->where, "'%s' belongs in a loop", parser->token[-1].text);
        break;
    case NODE_RAISE:
        if (parser_sees_expression(parser))
            node->a = parse_expression(parser);
        if (parser_accept(parser, "from"))
            parse_expression(parser);
        break;
    case NODE_ASSERT:
        node->a = parse_expression(parser);
        if (parser_accept(parser, ","))
            node->b = parse_expression(parser);
        break;
    case NODE_DELETE:
        node->a = parse_expressions(parser);
        parser_check_target(parser, node->a);
        break;
    default:
        do
            parser_add(parser, node, parse_name(parser));
        while (parser_accept(parser, ","));
        break;
    }
    return node;
}

static void parse_simple_statements(Parser *parser, Node *block) {
    do {
        if (parser_accept(parser, "import"))
            parse_import(parser, block);
        else if (parser_accept(parser, "from"))
            parse_import_from(parser, block);
        else if (!parser_accept(parser, "pass"))
            parser_add(parser, block, parse_small_statement(parser));
    } while (parser_accept(parser, ";") && parser->token->kind != TOKEN_NEWLINE);
    expect_token(parser, TOKEN_NEWLINE, "the end of the line");
}

/* From its colon on. */
static Node *parse_block(Parser *parser) {
    parser_expect(parser, ":");
    parser_descend(parser);
    Node *block = parser_node(parser, NODE_BLOCK);
    if (parser->token->kind == TOKEN_NEWLINE && parser->token[1].kind == TOKEN_BODY) {
        *block = (Node){NODE_DEFERRED, .name = parser->token[1].text, .length = parser->token[1].length};
        parser->token += 2;
    } else if (parser->token->kind == TOKEN_NEWLINE) {
        parser->token++;
        expect_token(parser, TOKEN_INDENT, "an indented block");
        while (parser->token->kind != TOKEN_DEDENT)
            parse_statement(parser, block);
        parser->token++;
    } else {
        parse_simple_statements(parser, block);
    }
    parser->depth--;
    return block;
}

static Node *parse_block_in(Parser *parser, bool in_function, bool in_loop) {
    const Parser outer = *parser;
    parser->in_function = in_function;
    parser->in_loop = in_loop;
    Node *block = parse_block(parser);
    parser->in_function = outer.in_function;
    parser->in_loop = outer.in_loop;
    return block;
}

static Node *parse_block_after(Parser *parser, const char *word) {
    return parser_accept(parser, word) ? parse_block(parser) : NULL;
}

static void parse_if(Parser *parser, Node *node) {
    parser_descend(parser);
    node->a = parse_named_expression(parser);
    node->b = parse_block(parser);
    if (parser_sees(parser, "elif")) {
        node->c = parser_node(parser, NODE_IF);
        parser->token++;
        parse_if(parser, node->c);
    } else {
        node->c = parse_block_after(parser, "else");
    }
    parser->depth--;
}

static void parse_loop(Parser *parser, Node *node) {
    if (node->kind == NODE_FOR) {
        node->a = parse_clause(parser);
        node->a->b = parse_expressions(parser);
    } else {
        node->a = parse_named_expression(parser);
    }
    node->b = parse_block_in(parser, parser->in_function, true);
    node->c = parse_block_after(parser, "else");
}

/* Several managers become nested statements. */
static void parse_with(Parser *parser, Node *node) {
    const int depth = parser->depth;
    const bool bracketed = parser_sees(parser, "(") && token_is(past_brackets(parser->token), ":");
    parser->token += bracketed;
    for (;; node = node->c = parser_node(parser, NODE_WITH)) {
        parser_descend(parser);
        node->b = parse_named_expression(parser);
        if (parser_accept(parser, "as"))
            node->a = parse_target(parser);
        if (!parser_accept(parser, ",") || (bracketed && parser_sees(parser, ")")))
            break;
    }
    if (bracketed)
        parser_expect(parser, ")");
    node->c = parse_block(parser);
    parser->depth = depth;
}

static void parse_try(Parser *parser, Node *node) {
    node->a = parse_block(parser);
    for (Node *handler; (handler = open_statement(parser, NODE_HANDLER, NODE_HANDLER));) {
        if (parser_accept(parser, "*"))
            parser_unsupported(node, "'except*'");
        if (!parser_sees(parser, ":"))
            handler->b = parse_expression(parser);
        if (parser_accept(parser, "as"))
            handler->a = parse_name(parser);
        handler->c = parse_block(parser);
        parser_add(parser, node, handler);
    }
    if (node->items.count)
        node->b = parse_block_after(parser, "else");
    else if (!parser_sees(parser, "finally"))
        parser_refuse(parser, "'except' or 'finally'");
    node->c = parse_block_after(parser, "finally");
}

/* `match` is a keyword only where it opens a line that ends with a colon. */
static bool sees_match(const Parser *parser) {
    if (!is_word(parser->token, "match"))
        return false;
    const Token *token = parser->token;
    while (token[1].kind != TOKEN_NEWLINE)
        token++;
    return token_is(token, ":");
}

static Node *parse_match(Parser *parser) {
    Node *node = parser_node(parser, NODE_MATCH);
    parser->token++;
    node->a = parse_expressions(parser);
    parser_expect(parser, ":");
    expect_token(parser, TOKEN_NEWLINE, "the end of the line");
    expect_token(parser, TOKEN_INDENT, "an indented block");
    while (parser->token->kind != TOKEN_DEDENT) {
        if (!is_word(parser->token, "case"))
            parser_refuse(parser, "'case'");
        Node *arm = parser_node(parser, NODE_CASE);
        parser->token++;
        parser->in_pattern = true;
        arm->a = parse_expressions(parser);
        parser->in_pattern = false;
        if (parser_accept(parser, "if"))
            arm->b = parse_named_expression(parser);
        arm->c = parse_block(parser);
        parser_add(parser, node, arm);
    }
    parser->token++;
    return node;
}

static Node *parse_definition(Parser *parser) {
    Node *decorators = NULL;
    while (parser_accept(parser, "@")) {
        if (!decorators)
            decorators = parser_node(parser, NODE_LIST);
        parser_add(parser, decorators, parse_named_expression(parser));
        expect_token(parser, TOKEN_NEWLINE, "the end of the line");
    }
    const bool is_async = parser_accept(parser, "async");
    const bool is_function = parser_accept(parser, "def");
    if (!is_function && (is_async || !parser_accept(parser, "class")))
        parser_refuse(parser, "'def' or 'class'");
    Node *node = parse_name(parser);
    node->kind = is_function ? NODE_FUNCTION : NODE_CLASS;
    node->b = decorators;
    skip_type_parameters(parser);
    if (is_function) {
        parser_expect(parser, "(");
        parse_parameters(parser, node, ")");
        if (parser_accept(parser, "->"))
            parse_expression(parser);
    } else if (parser_accept(parser, "(")) {
        parse_arguments(parser, node);
    }
    const Token *first = parser->token;
    node->a = parse_block_in(parser, is_function, false);
    while (first < parser->token && !token_is(first, "yield"))
        first++;
    node->variant = node->a->kind == NODE_DEFERRED ? memmem(node->a->name, node->a->length, "yield", 5) != NULL
                                                   : first < parser->token && syntax_contains(node->a, NODE_YIELD);
    if (is_async)
        parser_unsupported(node->a, "an 'async' function");
    return node;
}

static void parse_statement(Parser *parser, Node *block) {
    const bool is_async =
        parser_sees(parser, "async") && (token_is(parser->token + 1, "for") || token_is(parser->token + 1, "with"));
    parser->token += is_async;
    Node *node = open_statement(parser, NODE_IF, NODE_TRY);
    if (node) {
        static void (*const parsers[])(Parser *, Node *) = {[NODE_IF] = parse_if,
                                                            [NODE_WHILE] = parse_loop,
                                                            [NODE_FOR] = parse_loop,
                                                            [NODE_WITH] = parse_with,
                                                            [NODE_TRY] = parse_try};
        parsers[node->kind](parser, node);
    } else if (parser_sees(parser, "@") || parser_sees(parser, "def") || parser_sees(parser, "class") ||
               parser_sees(parser, "async")) {
        node = parse_definition(parser);
    } else if (sees_match(parser)) {
        node = parse_match(parser);
    } else {
        parse_simple_statements(parser, block);
        return;
    }
    parser_add(parser, block, is_async ? parser_unsupported(node, "an 'async' statement") : node);
}

Node *syntax_body(Context *context, Map *names, const Node *function) {
    Node *body = function->a;
    if (body->kind != NODE_DEFERRED)
        return body;
    Source *source = NEW(context, Source);
    const char *text = context_format(context, ":\n%.*s", (int)body->length, body->name);
    *source = (Source){function->name, text, body->length + 2};
    Parser parser = {.context = context, .source = source, .token = lexer_scan(context, names, source, false)};
    *body = *parse_block_in(&parser, true, false);
    return body;
}

Node *syntax_parse_module(Context *context, Map *names, const Source *source, bool defer) {
    Parser parser = {.context = context, .source = source, .token = lexer_scan(context, names, source, defer)};
    Node *block = parser_node(&parser, NODE_BLOCK);
    while (parser.token->kind != TOKEN_END)
        parse_statement(&parser, block);
    return block;
}

Node *syntax_parse_expression(Context *context, Map *names, const Source *source) {
    Parser parser = {.context = context, .source = source, .token = lexer_scan(context, names, source, false)};
    parser.token += parser.token->kind == TOKEN_INDENT;
    Node *node = parse_expressions(&parser);
    expect_token(&parser, TOKEN_NEWLINE, "the end of the line");
    parser.token += parser.token->kind == TOKEN_DEDENT;
    expect_token(&parser, TOKEN_END, "the end of the text");
    return node;
}
