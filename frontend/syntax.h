/* The syntax tree of a Python module. Names are interned, so they are compared as pointers. */
#ifndef TILEC_FRONTEND_SYNTAX_H
#define TILEC_FRONTEND_SYNTAX_H

#include "base/containers.h"

/* Python's integers are unbounded. These hold every tensor constant and any product of two signed ones. */
__extension__ typedef __int128 Integer __attribute__((aligned(8)));

enum {
    MAX_SOURCE_BYTES = 4 << 20,
    MAX_BRACKET_DEPTH = 200,
    MAX_INDENT_DEPTH = 100,
    MAX_TREE_DEPTH = 1000,
    MAX_PARAMETERS = 1000,
};

/* X(name, text, precedence, method). Those with a precedence are arithmetic, and the rest comparisons. */
#define OPERATORS(X)                                                                                                   \
    X(OR, "|", 1, "or")                                                                                                \
    X(XOR, "^", 2, "xor")                                                                                              \
    X(AND, "&", 3, "and")                                                                                              \
    X(SHIFT_LEFT, "<<", 4, "lshift")                                                                                   \
    X(SHIFT_RIGHT, ">>", 4, "rshift")                                                                                  \
    X(ADD, "+", 5, "add")                                                                                              \
    X(SUBTRACT, "-", 5, "sub")                                                                                         \
    X(MULTIPLY, "*", 6, "mul")                                                                                         \
    X(DIVIDE, "/", 6, "truediv")                                                                                       \
    X(FLOOR_DIVIDE, "//", 6, "floordiv")                                                                               \
    X(REMAINDER, "%", 6, "mod")                                                                                        \
    X(MATRIX, "@", 6, "matmul")                                                                                        \
    X(POWER, "**", 7, "pow")                                                                                           \
    X(EQUAL, "==", 0, "eq")                                                                                            \
    X(NOT_EQUAL, "!=", 0, "ne")                                                                                        \
    X(LESS, "<", 0, "lt")                                                                                              \
    X(LESS_EQUAL, "<=", 0, "le")                                                                                       \
    X(GREATER, ">", 0, "gt")                                                                                           \
    X(GREATER_EQUAL, ">=", 0, "ge")                                                                                    \
    X(IS, "is", 0, "")                                                                                                 \
    X(IS_NOT, "is not", 0, "")                                                                                         \
    X(IN, "in", 0, "")                                                                                                 \
    X(NOT_IN, "not in", 0, "")

typedef enum {
#define X(name, ...) OPERATOR_##name,
    OPERATORS(X)
#undef X
        OPERATOR_COUNT
} Operator;

typedef struct {
    const char *text;
    int precedence;
    const char *method; /* without its underscores */
} OperatorInfo;

extern const OperatorInfo syntax_operators[OPERATOR_COUNT];

static inline bool operator_compares(Operator operation) {
    return operation >= OPERATOR_EQUAL;
}

/* Each kind's comment lists the fields that it uses. One in brackets may be NULL. */
typedef enum {
    NODE_NAME,    /* name */
    NODE_INTEGER, /* integer */
    NODE_FLOAT,   /* real */
    NODE_STRING,  /* name, length */
    NODE_NONE,
    NODE_TRUE,
    NODE_FALSE,
    NODE_ELLIPSIS,
    NODE_UNSUPPORTED,   /* name: what it is, for the error that evaluating it gives */
    NODE_FORMAT,        /* items: strings and fields */
    NODE_FIELD,         /* a: the value, variant: the conversion's letter or 0, [b]: the format */
    NODE_TUPLE,         /* items */
    NODE_LIST,          /* items */
    NODE_SET,           /* items */
    NODE_DICT,          /* items: pairs and double stars */
    NODE_PAIR,          /* a, b */
    NODE_COMPREHENSION, /* variant: list, set or dict, a: the element, items: clauses and conditions */
    NODE_CLAUSE,        /* a: the target, b: what it runs over */
    NODE_UNARY,         /* variant: '+', '-' or '~', a */
    NODE_BINARY,        /* variant: an Operator, a, b */
    NODE_CHAIN,         /* items: comparisons, as binary nodes; each after the first has no `a` */
    NODE_AND,           /* a, b */
    NODE_OR,            /* a, b */
    NODE_NOT,           /* a */
    NODE_CONDITIONAL,   /* b if a else c */
    NODE_WALRUS,        /* a: a name, b: the value; in a pattern, `b as a` */
    NODE_ATTRIBUTE,     /* a, name */
    NODE_SUBSCRIPT,     /* a, b */
    NODE_SLICE,         /* [a], [b], [c] */
    NODE_CALL,          /* a, items: values, keywords, stars and double stars */
    NODE_KEYWORD,       /* name, a */
    NODE_STAR,          /* a */
    NODE_DOUBLE_STAR,   /* a */
    NODE_YIELD,         /* [a] */
    NODE_LAMBDA,        /* as a function, with a return for its body */
    NODE_PARAMETER,     /* name, variant: a ParameterKind, [a]: the annotation, [b]: the default */

    NODE_DEFERRED,  /* name, length: the text of a function's body, until syntax_body parses it */
    NODE_BLOCK,     /* items: statements and expressions */
    NODE_ASSIGN,    /* items: the targets, b: the value */
    NODE_ANNOTATED, /* a: the target, [b]: the value, c: the annotation */
    NODE_AUGMENTED, /* variant: an Operator, a, b */
    NODE_RETURN,    /* [a] */
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_RAISE,       /* [a] */
    NODE_ASSERT,      /* a, [b] */
    NODE_DELETE,      /* a */
    NODE_GLOBAL,      /* items: names */
    NODE_NONLOCAL,    /* items: names */
    NODE_IMPORT,      /* items: the names of the path, [a]: the name after `as` */
    NODE_IMPORT_FROM, /* variant: the dots, items: the path, [name]: the member, [a]: the name bound; NULL for `*` */
    NODE_IF,          /* a, b, [c] */
    NODE_WHILE,       /* a, b, [c]: else */
    NODE_FOR,         /* a: a clause, b, [c]: else */
    NODE_WITH,        /* [a]: the target, b: the manager, c: the body */
    NODE_TRY,         /* a: the body, items: handlers, [b]: else, [c]: finally */
    NODE_HANDLER,     /* [a]: the name bound, [b]: the type, c: the body */
    NODE_MATCH,       /* a, items: cases */
    NODE_CASE,        /* a: the pattern, written as an expression, [b]: the guard, c: the body */
    NODE_FUNCTION,    /* name, items: parameters, a: the body, [b]: a list of decorators, variant: whether it yields */
    NODE_CLASS,       /* name, items: bases, a: the body, [b]: a list of decorators */
} NodeKind;

typedef enum {
    PARAMETER_POSITIONAL_ONLY,
    PARAMETER_PLAIN,
    PARAMETER_STAR,
    PARAMETER_KEYWORD_ONLY,
    PARAMETER_DOUBLE_STAR,
} ParameterKind;

typedef struct Node Node;

struct Node {
    NodeKind kind;
    int variant;
    Location where;
    const char *name;
    Node *a, *b, *c;
    VEC(Node *) items;
    union {
        Integer integer;
        double real;
        size_t length;
    };
    void *memo; /* for the evaluator: what the node gave, if it always gives that */
};

const char *syntax_intern(Context *context, Map *names, const char *bytes, size_t length);

/* A block, no deeper than MAX_TREE_DEPTH. With `defer`, which is for the library, functions' bodies are only skipped;
 * all their lines must then be indented, and the word "yield" must not be in their comments. */
Node *syntax_parse_module(Context *context, Map *names, const Source *source, bool defer);
/* The body of a function or a lambda. */
Node *syntax_body(Context *context, Map *names, const Node *function);
Node *syntax_parse_expression(Context *context, Map *names, const Source *source);

typedef VEC(const char *) Names;
typedef VEC(const Node *) Nodes;

bool syntax_names_hold(const Names *names, const char *name);

/* Appends, once each, the names that running the statement may bind in its own scope. */
void syntax_bound_names(Context *context, const Node *statement, Names *names);
/* Whether a node of this kind lies in the statement, outside the functions and classes that it defines. For `break`
 * and `continue`, those of the loops in it do not count. */
bool syntax_contains(const Node *statement, NodeKind kind);
/* Whether a function of this name is defined anywhere in the tree. */
bool syntax_defines(const Node *node, const char *name);
/* The definition's decorator, called or not, that has this last name; or NULL. */
const Node *syntax_decorator(const Node *definition, const char *name);
/* Of a name or an attribute, the last name; of a string, what follows its last dot; otherwise "". */
const char *syntax_last_name(const Node *node);

#endif
