/* The whole way from a source file to a bundle: for each destination the front end and the planner, then every variant
 * lowered and emitted, then the bundle writer. The command and the Python package both come through here. */
#ifndef TILEC_COMPILER_COMPILER_H
#define TILEC_COMPILER_COMPILER_H

#include "compiler/advice.h"
#include "compiler/variants.h"

/* What stays the same for all that is compiled from one file. */
typedef struct {
    const char *path;
    FrontendOptions frontend;
    PassOptions passes; /* but for the last level, which follows from each destination */
    EmitOptions emit;
    AdviceOptions tuning;
    bool unused_defines; /* whether a -D may name nothing in what is compiled */
    /* If set, may change each host function and its kernels before they are planned. */
    void (*adjust)(Context *context, Function *host, void *data);
    void *adjust_data;
} CompileOptions;

/* Reads the winners in the named files, or with none those in the file beside the source, if it exists. */
void compiler_read_winners(Context *context, CompileOptions *options, const char *const *paths, int count);

typedef struct {
    Frontend *frontend;
    const Entry *entries; /* as compiled for the first destination */
    int entry_count;
    Bundle bundle;

    /* Every variant, in the order of destinations and entries. */
    const VariantTask *variants;
    int variant_count;
    const Advisory *advisory; /* knows what is untuned */
} Compilation;

/* Compiles the entry that `request` names, or with NULL every annotated launcher, as far as the plans. The request's
 * target and adviser are filled in here. The options and destinations must outlive the result. */
Compilation compiler_plan(Context *context, const CompileOptions *options, const EntryRequest *request,
                          Destinations destinations);
/* Compiles all the variants and returns the bundle's bytes. */
Text compiler_finish(Context *context, const CompileOptions *options, const Compilation *compilation);

/* The front end's part alone, for one destination: frontend_describe and frontend_compile. A request without an
 * adviser gets one for the options' winners. */
Entry compiler_describe(Context *context, const CompileOptions *options, Frontend *frontend, EntryRequest request,
                        const Destination *destination);
Entry compiler_translate(Context *context, const CompileOptions *options, Frontend *frontend, EntryRequest request,
                         const Destination *destination);

/* The cost model's time for the request's example, in any unit, or zero if it has none. */
double compiler_estimate(Context *context, const CompileOptions *options, EntryRequest request,
                         const Destination *destination);

/* The parameters as a bundle lists them. */
const tile_parameter *compiler_parameters(Context *context, const Entry *entry);
/* Whether a bundle's entry returns a tuple, however short. */
bool compiler_returns_tuple(const tile_entry *entry);

#endif
