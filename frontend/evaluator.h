/* One evaluator runs modules, launchers and kernels. It computes what is constant as Python does, and builds IR for
 * what is not: host IR for a launcher's numbers, tile IR for a kernel's tensors.
 *
 * C holds only the language's core. Python's built-in functions, `torch`, `triton` and `tl` are written in the language
 * itself, in library/, over a few primitives. */
#ifndef TILEC_FRONTEND_EVALUATOR_H
#define TILEC_FRONTEND_EVALUATOR_H

#include "frontend/frontend.h"
#include "frontend/object.h"
#include "ir/builder.h"

enum {
    MAX_STEPS = 10 * 1000 * 1000, /* expressions evaluated and items made, for one entry */
    STEPS_PER_OPERATION = 8,      /* of IR, which takes that much more memory */
    MAX_DEPTH = 2500,             /* of expressions, statements and calls together */
    SMALL_INTEGERS = 257,
    MAX_UNROLLED = 4096,            /* iterations of one static loop in a kernel */
    MAX_KERNEL_VALUES = 100 * 1000, /* with all its calls and static loops written out */
};

/* How far the statements run so far have left their block. In a kernel that may be known only at run time, so each
 * flag is a constant bool or an int1 tensor. `broke` and `returned` each imply `left`, which alone means `continue`. */
typedef struct {
    Object *left, *broke, *returned;
    Object *result; /* NULL until some path returns */
} Exit;

/* What to do at a generator's `yield`. */
typedef struct {
    void (*receive)(Evaluator *evaluator, Object *value, void *data);
    void *data;
} Consumer;

typedef struct Frame {
    struct Frame *caller;
    Module *module;
    Scope *scope;
    int statement; /* while a module's top level runs, which statement; otherwise -1 */
    bool in_library, is_class;
    bool jit; /* whether the rules of the kernel language apply, rather than Python's */
    Exit exit;
    const Consumer *consumer;
} Frame;

/* An error on its way out. Without a class name or an instance it is no exception, and nothing catches it. */
typedef struct {
    const char *class_name;
    Object *instance;
    Object *message;
    Location where;
    bool ends_path;  /* it refuses the call, rather than the source */
    bool fatal;      /* `except` passes it by: it says what the compiler lacks, and not what Python would do */
    bool is_lacking; /* the source asks for what tilec or the target does not have */
} Raised;

typedef struct Host Host;
typedef struct Modules Modules;

struct Evaluator {
    Context *context;
    Map names;
    Modules *modules;
    FrontendOptions options;
    bool *defines_used;
    Scope *spare_scopes; /* linked through `outer` */
    Objects unsearched;  /* these two are for changes_overlap */
    uint32_t last_mark;
    Object *small_integers[SMALL_INTEGERS];
    Object *none, *bools[2], *dtypes[ELEMENT_COUNT], *classes[OBJECT_KIND_COUNT];

    /* The rest belongs to one entry. */
    const EntryRequest *request;
    Frame *frame;
    Location where; /* the innermost place reached outside the library */
    int64_t steps;
    int depth, try_depth;
    Raised raised, handled; /* the last error, and the last that an `except` took */
    bool throwing;          /* whether the failure that is unwinding the context is `raised` */
    Host *host;
    Map instances;
    Builder *kernel; /* NULL outside kernels */
    bool debugs;     /* the kernel checks its assertions on every device */
    bool on_trial;   /* running a top-level statement that may not be needed, and so must not launch */
    bool combining;  /* inside a reduction's function, where both sides of a branch are computed */
};

typedef struct {
    Objects positional;
    Bindings named;
} Arguments;

typedef void (*Action)(Evaluator *evaluator, void *data);

/* errors.c */
const char *evaluator_name(Evaluator *evaluator, const char *text);
void evaluator_spend(Evaluator *evaluator, int64_t steps);
/* Counts one level of recursion. The caller takes it off evaluator->depth. */
void evaluator_descend(Evaluator *evaluator);
_Noreturn void evaluator_throw(Evaluator *evaluator, Raised raised);
/* Raises the built-in exception with this name. */
_Noreturn void evaluator_raise(Evaluator *evaluator, const char *class_name, const char *format, ...) PRINTF_LIKE(3, 4);
/* An error that is no exception. */
_Noreturn void evaluator_refuse(Evaluator *evaluator, const char *format, ...) PRINTF_LIKE(2, 3);
/* Says that the call cannot go on: an error by example, and otherwise the end of one path through the launcher. */
_Noreturn void evaluator_reject(Evaluator *evaluator, Object *message);
/* Returns whether the action finished. If not, evaluator->raised says why and the evaluator is where it was. */
bool evaluator_attempt(Evaluator *evaluator, Action action, void *data);
/* Whether evaluator->raised is an instance of the class, or of one in a tuple. */
bool evaluator_raised_is(Evaluator *evaluator, Object *classes);

/* expression.c */
Object *evaluate(Evaluator *evaluator, const Node *node);
/* Calls with the node's arguments. May return poison: the result of a function whose paths return different things. */
Object *evaluate_call(Evaluator *evaluator, Object *callee, const Node *node);
Object *evaluate_closure(Evaluator *evaluator, const Node *node);
Object *evaluate_in(Evaluator *evaluator, Module *module, Scope *scope, const Node *node);
/* Evaluates an expression given as text, such as a command line's, with these names bound. */
Object *evaluate_text(Evaluator *evaluator, const char *origin, const char *text, Scope *scope, bool integer_division);

/* statement.c */
void execute(Evaluator *evaluator, const Node *statement);
/* A NULL value deletes. */
void execute_assignment(Evaluator *evaluator, const Node *target, Object *value);
/* Runs the action in a new frame. */
void execute_in(Evaluator *evaluator, Frame *frame, Action action, void *data);
/* Runs the node that `data` is: an Action. */
void execute_node(Evaluator *evaluator, void *data);

/* call.c */
Object *call(Evaluator *evaluator, Object *callee, const Arguments *arguments);
Object *call_with(Evaluator *evaluator, Object *callee, int count, Object *const *items);
Object *call_library(Evaluator *evaluator, const char *module, const char *name, int count, Object *const *items);
/* Calls a special method, such as "__len__". Returns NULL if the object's class has none. */
Object *call_special(Evaluator *evaluator, Object *object, const char *name, int count, Object *const *items);
/* Runs a generator to its end. */
void call_resume(Evaluator *evaluator, Object *generator, const Consumer *consumer);
/* A scope whose first bindings are the parameters, in order. */
Scope *call_bind(Evaluator *evaluator, const Closure *closure, const Arguments *arguments);
/* Runs a function's body, with its parameters already in the scope. */
Object *call_body(Evaluator *evaluator, const Object *function, Scope *scope);

/* classes.c */
Object *class_define(Evaluator *evaluator, const Node *node);
Object *class_of(Evaluator *evaluator, const Object *object);
Object *class_new_instance(Evaluator *evaluator, Object *class);
/* Where the object keeps attributes of its own, or NULL. */
Scope *attribute_scope(const Object *object);
/* Searches the class and its bases. The name is interned, as in the next three. */
Object *class_member(const Object *class, const char *name);
bool class_derives(Evaluator *evaluator, const Object *class, Object *bases);
/* NULL if it has none. */
Object *attribute_find(Evaluator *evaluator, Object *object, const char *name);
Object *attribute_get(Evaluator *evaluator, Object *object, const char *name);
void attribute_set(Evaluator *evaluator, Object *object, const char *name, Object *value);

/* operators.c */
/* For `>` and `>=`, the opcode that takes the operands the other way round. */
Opcode operator_opcode(Operator operation);
Object *operate(Evaluator *evaluator, Operator operation, Object *a, Object *b);
Object *operate_unary(Evaluator *evaluator, int sign, Object *a);
Object *operate_not(Evaluator *evaluator, Object *a);
/* A launcher's run-time number is decided; a kernel's tensor is an error. */
bool operate_truth(Evaluator *evaluator, Object *object);

/* collections.c */
/* What a `for` would visit. The result is the caller's. */
Objects collection_items(Evaluator *evaluator, Object *object);
int64_t collection_length(Evaluator *evaluator, Object *object);
bool collection_contains(Evaluator *evaluator, Object *collection, Object *item);
Object *collection_get(Evaluator *evaluator, Object *collection, Object *index);
/* A NULL value deletes. */
void collection_set(Evaluator *evaluator, Object *collection, Object *index, Object *value);
/* Adds an item to a set, a list or a tuple in the making. */
void collection_add(Evaluator *evaluator, Object *collection, Object *item);
/* A constant integer: a launcher's run-time one is settled. `what` names it in errors. */
int64_t collection_integer(Evaluator *evaluator, Object *object, const char *what);

/* Each ends with a row of zeros. */
extern const Primitive python_primitives[], tensor_primitives[], host_primitives[], launch_primitives[],
    entry_primitives[], data_primitives[], tuning_primitives[];

#endif
