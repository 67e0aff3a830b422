/* The search for one site's fastest candidate. It decides what to try and what wins; a Jury does all the work, so the
 * search can be tested with made-up times.
 *
 * Candidates come in batches: first the default and the field, then single changes of a knob to the leaders, for as
 * long as those lead. A batch is built and checked, and then races the leaders so far. Each round times all that are
 * left, in turn, so that a drift in the device's speed favours none, and keeps the faster half for twice as long. */
#ifndef TILEC_COMPILER_SEARCH_H
#define TILEC_COMPILER_SEARCH_H

#include "compiler/code_cache.h"
#include "compiler/site.h"

enum { SEARCH_MOST_CANDIDATES = 20000 };

typedef enum {
    FATE_UNTRIED,
    FATE_TIMED,
    FATE_TWIN,      /* it launches the same code in the same way as an earlier one */
    FATE_RULED_OUT, /* by the cost model */
    FATE_DROPPED,   /* it does not compile, or is wrong, faults or hangs */
} Fate;

typedef struct Candidate {
    Pick pick;        /* the default has no config */
    bool is_listed;   /* the user's, as written; the others are the search's own ideas */
    bool is_favoured; /* it has won elsewhere, so it costs no further variant */

    Fate fate;
    const char *reason;           /* why it was dropped */
    const struct Candidate *twin; /* the earlier one */
    double estimate;              /* in any unit; zero if there is none */
    Digest identity;
    int warps;             /* that its blocks have */
    int growth;            /* the value of the knob `grow` that fixes its tile as it is, or zero */
    double seconds, noise; /* the noise is a share of the time */

    bool is_live, is_varied; /* the search's */
    void *state;             /* the jury's */
} Candidate;

typedef VEC(Candidate *) Candidates;

/* Any of these drops a candidate by setting its fate and its reason. */
typedef struct {
    /* Whether an interrupted search has settled it. If so, sets its fate and all that led there. */
    bool (*recall)(void *data, Candidate *candidate);
    void (*estimate)(void *data, Candidates candidates);
    /* Sets identities, warps and growths. */
    void (*build)(void *data, Candidates candidates);
    /* Readies them to run. */
    void (*load)(void *data, Candidates candidates);
    /* Only the winner is checked thoroughly. */
    void (*check)(void *data, Candidate *candidate, bool is_thorough);
    /* Runs it for about that long, and returns the time of one run. */
    double (*time)(void *data, Candidate *candidate, double seconds);
    /* It is out of the race. It may still be built again. */
    void (*settle)(void *data, Candidate *candidate);
    bool (*is_overdue)(void *data);
    void *data;
} Jury;

typedef struct {
    Picks listed, suggested, favoured;
    bool has_default;
    unsigned knobs;     /* to vary, a bit for each in knobs_table */
    bool is_exhaustive; /* rules out nothing, times all alike, and tries every combination of the knobs */
    int batch_size;
} SearchOptions;

typedef struct {
    Candidates candidates;   /* in the order in which they came up */
    const Candidate *winner; /* NULL if nothing ran. The default, unless something beats it by more than the noise. */
    const Candidate *by_default; /* NULL if there is none, or it was dropped */
    bool is_complete;
} SearchResult;

/* Even when it is overdue, it goes on until one of the listed candidates has run. */
SearchResult search_run(Context *context, const SearchOptions *options, const Jury *jury);

/* What that would build first. It asks the jury only for estimates. */
Candidates search_first_batch(Context *context, const SearchOptions *options, const Jury *jury);

/* The candidate itself, or the one that it is a twin of. */
static inline const Candidate *search_original(const Candidate *candidate) {
    return candidate->twin ? candidate->twin : candidate;
}

/* The site's field with each config's hints, and if asked also without those that no sweep has set. */
Picks search_field(Context *context, const TuningSite *site, bool also_unhinted);
/* Adds what differs from the pick in one of these knobs. Warps stay near `warps`, unless that is zero. */
void search_vary(Context *context, Picks *picks, Pick pick, unsigned knobs, int warps);

#endif
