/* What the audit's files share: audit.c watches the programs, and audit_findings.c words what it has found. */
#ifndef TILEC_COMPILER_INSPECT_AUDIT_INTERNAL_H
#define TILEC_COMPILER_INSPECT_AUDIT_INTERNAL_H

#include "compiler/inspect/audit.h"
#include "compiler/inspect/origins.h"
#include "compiler/inspect/sampler.h"
#include "passes/common/facts.h"

/* A program's accesses between two of its atomics. Numbers count from 1, in the order of running. */
typedef struct {
    int launch;
    uint32_t id[GRID_AXES];
    uint32_t program; /* the number of the program's first stretch */
    bool is_released; /* an atomic follows it */
} Stretch;

/* One load, store or atomic of one launch. */
typedef struct {
    const Op *op;
    Origin origin; /* of the first NaN or infinity that it has stored and nobody meant */
} Site;

/* Who last wrote to a granule of memory, and who first read it in the latest launch to do so. Zero is nobody. */
typedef struct {
    uint32_t writer, reader; /* stretches */
    unsigned write_site : 31, has_changed : 1;
    uint32_t read_site;
} Cell;

enum { PAGE_CELLS = 256 };

/* The memory of an array, and of all that overlap it. */
typedef struct {
    InterpBuffer span;
    Cell **pages;
    int partial_launch; /* the latest that may write here and did not run in full, or -1 */
    uint32_t last_site; /* that has written */
    bool is_argument, was_read;
} Sheet;

typedef struct Ledger {
    Context *context;
    Audit *audit;
    Sheet **sheets; /* by array */
    int shift;      /* from bytes to granules */
    VEC(Stretch) stretches;
    VEC(Site) sites;
    Map findings_by_place; /* their counts */
    json_t *latest_count;
    bool *coordinates; /* by launch: whether its programs look at what atomics or volatile loads give */

    /* Of the running launch and program. */
    int launch;
    Sampler sampler;
    Origins *origins;
    Map site_numbers;
    double *terms;    /* by id: of the sums of a dot or a reduction */
    double loop_work; /* in `while` loops; a program that does too much is its launch's last */
    const int *uses;
    const Fact *facts;
    bool has_acquired, is_partial, has_read_unwritten;
} Ledger;

/* NULL if nothing has touched its page. */
const Cell *ledger_cell(const Ledger *ledger, int array, uint64_t address);
/* The array that the pointers of an access of the running launch come from, or -1 if that is not known. */
int ledger_array_of(const Ledger *ledger, const Op *access);

/* Where something has been found. An array or an element of -1 is none. */
typedef struct {
    const Op *op;
    uint32_t stretch;
    int64_t element; /* in the operation's tile */
    int array;
    uint64_t address;
    int bytes;
} Spot;

void found_fault(Ledger *ledger, const InterpFault *fault, uint32_t stretch);
void found_race(Ledger *ledger, const Spot *spot, uint32_t other_stretch, uint32_t other_site);
void found_clash(Ledger *ledger, const Spot *spot);
void found_unwritten_read(Ledger *ledger, const Spot *spot);
/* Looks through the arrays as the call left them. */
void find_in_outputs(Ledger *ledger);

/* Steps through a tensor's addresses in row-major order. */
typedef struct {
    const Tensor *tensor;
    int64_t position, count, index[TILE_MAX_RANK];
    uint64_t address;
} Cursor;

Cursor cursor_at(const Tensor *tensor, int64_t position);
void cursor_advance(Cursor *cursor);

#endif
