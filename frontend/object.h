/* The values that the evaluator computes with: Python's own, and stand-ins for those known only at run time. */
#ifndef TILEC_FRONTEND_OBJECT_H
#define TILEC_FRONTEND_OBJECT_H

#include "frontend/syntax.h"
#include "ir/ir.h"

typedef struct Evaluator Evaluator;
typedef struct Module Module;
typedef struct Object Object;
typedef struct Scope Scope;
typedef VEC(Object *) Objects;

/* X(name, module, class): the library class that holds the methods of each kind. */
#define OBJECT_KINDS(X)                                                                                                \
    X(NONE, "builtins", "NoneType")                                                                                    \
    X(BOOL, "builtins", "bool")                                                                                        \
    X(INT, "builtins", "int")                                                                                          \
    X(FLOAT, "builtins", "float")                                                                                      \
    X(STRING, "builtins", "str")                                                                                       \
    X(TUPLE, "builtins", "tuple")                                                                                      \
    X(LIST, "builtins", "list")                                                                                        \
    X(SET, "builtins", "set")                                                                                          \
    X(DICT, "builtins", "dict")                                                                                        \
    X(RANGE, "builtins", "range")                                                                                      \
    X(SLICE, "builtins", "slice")                                                                                      \
    X(ELLIPSIS, "builtins", "ellipsis")                                                                                \
    X(FUNCTION, "builtins", "function")                                                                                \
    X(PRIMITIVE, "builtins", "function")                                                                               \
    X(METHOD, "builtins", "function")                                                                                  \
    X(GENERATOR, "builtins", "generator")                                                                              \
    X(MODULE, "builtins", "module")                                                                                    \
    X(CLASS, "builtins", "type")                                                                                       \
    X(INSTANCE, "builtins", "object")                                                                                  \
    X(JIT, "tilec.kernels", "JITFunction")                                                                             \
    X(DTYPE, "tilec.types", "dtype")                                                                                   \
    X(TENSOR, "tilec.core", "tensor")    /* a kernel's run-time value, scalars included */                             \
    X(NUMBER, "builtins", "int")         /* a launcher's run-time bool, int, float or address */                       \
    X(MESSAGE, "builtins", "str")        /* a string that shows such numbers */                                        \
    X(PARAMETER, "builtins", "object")   /* such a number on its way into a kernel, as a dtype */                      \
    X(COMPILED, "builtins", "object")    /* a kernel, with the numbers to launch it with */                            \
    X(POISON, "builtins", "object")      /* in a scope: a name that cannot be read, and why */                         \
    X(DECLARATION, "builtins", "object") /* in a scope: a name that is global or nonlocal */

typedef enum {
#define X(name, ...) OBJECT_##name,
    OBJECT_KINDS(X)
#undef X
        OBJECT_KIND_COUNT
} ObjectKind;

/* In a message's text, the place of its next number. No UTF-8 text holds this byte. */
#define MESSAGE_HOLE '\xFF'

typedef struct {
    const char *name;
    Object *object; /* NULL once it is deleted */
} Binding;

typedef VEC(Binding) Bindings;

struct Scope {
    Bindings bindings;
    Scope *outer;  /* of the enclosing function; a module's globals are not a scope */
    bool captured; /* by a function or a class that may outlive the call */
};

typedef struct {
    const Node *node;
    Module *module;
    Scope *outer;
    Object **defaults; /* by parameter; NULL where there is none */
    Scope attributes;
} Closure;

typedef struct {
    const char *name;
    Objects lineage; /* itself, then its bases in the order of search */
    Scope members;
    bool in_library;
} Class;

/* What the library's code calls in C. The signature has a letter for each argument; see check_argument. */
typedef struct {
    const char *name, *signature;
    Object *(*run)(Evaluator *evaluator, Object **arguments);
} Primitive;

typedef struct Instance Instance;

struct Object {
    ObjectKind kind;
    uint32_t mark; /* for changes_overlap */
    union {
        Integer integer; /* BOOL and INT; a DECLARATION: whether it is global */
        double real;
        struct { /* STRING, MESSAGE and POISON */
            const char *text;
            size_t length;
            Value **holes;
        };
        struct {
            Objects items; /* TUPLE, LIST, SET; a DICT: key, value, key...; RANGE and SLICE: start, stop, step */
            struct KeyIndex *index; /* of a large SET or DICT, or NULL */
        };
        struct { /* DTYPE */
            Element element;
            bool from_torch; /* which only changes how it is printed */
            Object *pointee;
            const char *own_fp8; /* interned: the name of a format that library/fp8.tile keeps in this element's bits */
        };
        struct { /* TENSOR and PARAMETER; a NUMBER has no dtype */
            Value *value;
            Object *dtype;
        };
        struct { /* METHOD */
            Object *callee, *receiver;
        };
        struct { /* INSTANCE */
            Object *type;
            Scope *members;
        };
        struct { /* COMPILED */
            const Instance *instance;
            Value **passed;
        };
        struct { /* FUNCTION, JIT and GENERATOR */
            Closure *closure;
            Scope *parameters; /* of a GENERATOR, until it has run */
        };
        const Primitive *primitive;
        Module *module;
        Class *class;
    };
};

Object *object_new(Evaluator *evaluator, ObjectKind kind);
Object *object_bool(Evaluator *evaluator, bool value);
Object *object_int(Evaluator *evaluator, Integer value);
Object *object_float(Evaluator *evaluator, double value);
/* These keep the text, which has a zero byte after it. */
Object *object_text(Evaluator *evaluator, const char *text, size_t length);
Object *object_string(Evaluator *evaluator, const char *text);
Object *object_poison(Evaluator *evaluator, const char *format, ...) PRINTF_LIKE(2, 3);
/* Copies the items. */
Object *object_sequence(Evaluator *evaluator, ObjectKind kind, int count, Object *const *items);
Object *object_dtype(Evaluator *evaluator, Element element);
Object *object_tensor(Evaluator *evaluator, Value *value, Object *dtype);
void object_append(Evaluator *evaluator, Object *sequence, Object *item);

/* The two arguments that object_sequence and the calling functions take for a list. */
#define OBJECTS(...) COUNT_OF(((Object *[]){__VA_ARGS__})), ((Object *[]){__VA_ARGS__})

static inline bool object_is_integer(const Object *object) {
    return object->kind == OBJECT_BOOL || object->kind == OBJECT_INT;
}

/* A constant bool, int or float. */
static inline bool object_is_number(const Object *object) {
    return object_is_integer(object) || object->kind == OBJECT_FLOAT;
}

static inline bool object_is_sequence(const Object *object) {
    return object->kind == OBJECT_TUPLE || object->kind == OBJECT_LIST;
}

static inline bool object_is_text(const Object *object) {
    return object->kind == OBJECT_STRING || object->kind == OBJECT_MESSAGE;
}

static inline bool object_is_bool(const Object *object, bool value) {
    return object->kind == OBJECT_BOOL && object->integer == value;
}

static inline double object_real(const Object *number) {
    return number->kind == OBJECT_FLOAT ? number->real : (double)number->integer;
}

/* Python's `is`, with equal numbers, strings and dtypes counted as one object. */
bool object_identical(const Object *a, const Object *b);

/* Where the name is bound in this scope alone, or NULL. */
Binding *scope_find(const Scope *scope, const char *name);
Object *scope_get(const Scope *scope, const char *name);
void scope_set(Evaluator *evaluator, Scope *scope, const char *name, Object *object);
/* An empty scope for a call. Most of the evaluator's memory would be these, so released ones are used again. */
Scope *scope_open(Evaluator *evaluator, Scope *outer);
void scope_release(Evaluator *evaluator, Scope *scope);
/* Keeps the scope, which may be NULL, and those around it from being used again. Returns it. */
Scope *scope_capture(Scope *scope);
Scope *scope_copy(Evaluator *evaluator, const Scope *scope);

/* text.c. Results are strings, or messages if they show run-time numbers. */
Object *object_show(Evaluator *evaluator, Object *object, bool as_repr);
Object *object_format(Evaluator *evaluator, Object *object, const char *specification);
Object *object_concatenate(Evaluator *evaluator, int count, Object *const *texts);
/* For a compile-time error: each run-time number is shown as its example, or as "?". */
const char *object_plain_text(Evaluator *evaluator, const Object *text);
/* Such as "the int 3" or "a tensor of fp32[4, 8]". */
const char *object_describe(Evaluator *evaluator, Object *object);
const char *object_dtype_name(Evaluator *evaluator, const Object *dtype);
const char *object_shape_text(Evaluator *evaluator, Type type);

#endif
