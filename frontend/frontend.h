/* From source text to IR: a launcher becomes a host-level function, whose launches hold tile-level kernels.
 *
 * Everything is allocated in the context given to frontend_open, and a fault in the input fails that context. After a
 * failure the Frontend may be used again. Each file is read and parsed once, however many entries and targets ask. */
#ifndef TILEC_FRONTEND_FRONTEND_H
#define TILEC_FRONTEND_FRONTEND_H

#include "ir/ir.h"
#include "passes/passes.h"
#include "tile/value.h"

#include <stdio.h>

typedef struct Frontend Frontend;

typedef struct {
    const char *name, *value;
} Setting;

/* The arrays and their strings must outlive the Frontend. */
typedef struct {
    const char *const *folders; /* -I: searched for imports after the file's own folder and enclosing package */
    int folder_count;
    const Setting *defines; /* -D: a global or a constexpr, as a Python literal or a dtype; anything else is a string */
    int define_count;
    const Setting *environment; /* --env: all that os.environ holds */
    int environment_count;
    FILE *notes; /* where tl.static_print writes, or NULL */
} FrontendOptions;

/* Reads and parses the file. `options` may be NULL. */
Frontend *frontend_open(Context *context, const char *path, const FrontendOptions *options);

/* The files read so far, the opened one first. Their text has "\n" line ends and no byte order mark. */
const Source *const *frontend_sources(const Frontend *frontend, int *count);

/* The opened file's plain functions that have an array annotation, or whose parameters all have usable annotations and
 * that launch a kernel; in source order, leaving out names that start with an underscore. */
const char *const *frontend_annotated_launchers(Frontend *frontend, int *count);

typedef struct {
    const char *name;
    tile_value value;
} NamedValue;

/* --sweep [KERNEL.]NAME=VALUES. NAME is a constexpr, num_warps or num_stages. */
typedef struct {
    const char *kernel; /* NULL for every kernel that has NAME */
    const char *name;
    const char *values; /* separated by commas, each as for -D */
} Sweep;

/* A config that tuning has chosen for some calls, and its knobs as a launch operation holds them. */
typedef struct {
    const char *label, *knobs;
    bool is_guess; /* it serves sizes that it was not tried on; if the kernel refuses it, there is no winner */
} AdvisedConfig;

typedef struct {
    const AdvisedConfig *picks;
    int pick_count;
    int table;        /* unless there are no picks: the dispatch table, whose choices count them from 1 */
    int size_count;   /* how many of the sizes the table looks at */
    uint32_t example; /* its choice for the example's sizes */
    bool launches_nothing;
} Advice;

typedef struct {
    const char *kernel, *label;
} KnownConfig;

/* Brings the winners of tuning to each launch that has configs to choose from. */
typedef struct {
    /* `site` is JSON, as compiler/site.h says. `sizes` is NULL unless all have examples. It may fail the context. */
    Advice (*advise)(void *data, const char *site, const int64_t *sizes);
    void *data;
    const KnownConfig *known; /* what has won; a kernel that is named here is a site even without configs */
    int known_count;
    bool wants_candidates; /* every launch is a site, and lists the configs to try */
    const Sweep *sweeps;   /* crossed with each kernel's configs, replacing what those or the launcher give */
    int sweep_count;
} Adviser;

typedef struct {
    const char *name; /* of a launcher or a kernel */
    const Target *target;
    bool checks_claims; /* for the tile-level interpreter, which has `check` and `print`, and checks every hint */

    /* With `by_example` the function is compiled for this call, and ends with a miss on calls that need other code.
     * Otherwise it serves every call that the launcher's annotations, or the kernel's signature, allow. */
    bool by_example;
    const NamedValue *arguments; /* tensors are not read, but their addresses count */
    int argument_count;

    /* For a bare kernel. */
    const char *grid;      /* one to three expressions over its arguments and config; needed to compile it */
    const char *signature; /* "*fp32, i32, 1024", or NULL with an example */
    int warps, stages;     /* hints; zero is none */

    const Adviser *adviser; /* or NULL */
} EntryRequest;

/* Sets of kinds have the bit 1 << kind for each tile_kind. */
typedef struct {
    const char *name;
    unsigned kinds;         /* that its annotation allows; zero without one */
    const char *annotation; /* as text, or NULL */
    bool has_default;
    tile_value default_value;
} EntryParameter;

typedef struct {
    const char *name;
    bool is_kernel;
    /* What a call passes; `argument` operations count in this order. Left out are parameters whose default is no
     * tile_value, and those of a kernel that its configs, heuristics, signature or a -D settle. */
    const EntryParameter *parameters;
    int parameter_count;

    /* Only frontend_compile sets the rest. */
    Function *host;
    const tile_value *example; /* by example: the call, one value a parameter, with defaults filled in */
    const unsigned *result_kinds;
    int result_count; /* zero if it always returns None */
    bool returns_tuple;
} Entry;

/* Finds the entry and its parameters. The request's arguments and grid are not looked at. */
Entry frontend_describe(Frontend *frontend, const EntryRequest *request);
/* Within one call, launches of a kernel with equal constexprs and types share one Function. */
Entry frontend_compile(Frontend *frontend, const EntryRequest *request);

typedef enum { VERDICT_ACCEPTED, VERDICT_NEEDS_CHANGE, VERDICT_CANNOT, VERDICT_COUNT } Verdict;

typedef struct {
    const char *name;
    int line;
    Verdict verdict;
    const char *reason, *place; /* unless it is accepted: the first fault, and its "file:line:column" */
    const char *note;           /* if it is accepted only with a signature, why */
} KernelCheck;

/* Judges the opened file's kernels without types, in source order. */
const KernelCheck *frontend_check(Frontend *frontend, const Target *target, int *count);

/* Fails if some -D has named nothing in all that was compiled. Call it after the last entry. */
void frontend_check_defines(Frontend *frontend);

#endif
