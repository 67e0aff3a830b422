/* One call's data on a device, and runs of candidates on it. This is the part of tuning that a kernel can damage, so it
 * lives in the worker process.
 *
 * Every run starts from the same arguments, and a checked one from results and a workspace full of NaNs, so nothing
 * that an earlier candidate left can pass for this one's work. Each array lies between margins that show a write
 * outside it. */
#ifndef TILEC_TOOLS_TUNE_RIG_H
#define TILEC_TOOLS_TUNE_RIG_H

#include "compiler/launcher.h"

typedef struct Rig Rig;

/* The arguments lie on the host, and must live as long as `memory`, which is the rig's. The tolerance is that of
 * compare_open. */
Rig *rig_open(Context *memory, const Device *device, const Arguments *arguments, double tolerance);

/* The rig's arguments for the entry's parameters, by name. Those that it lacks are left out. */
const tile_value *rig_bind(Context *context, const Rig *rig, const tile_entry *entry);

/* The rest run in the rig's own context, and fail it for a fault of the candidate's. */
void rig_set_reference(Rig *rig, const tile_entry *entry, const tile_value *values);
/* Unless it is thorough, it compares only a sample of each large array. */
void rig_check(Rig *rig, const tile_entry *entry, const tile_value *values, bool is_thorough);
/* The median of the runs that fit in about so many seconds. `pace` is what one costs the host, and is kept up to date;
 * it starts as zero. */
double rig_time(Rig *rig, const tile_entry *entry, const tile_value *values, double seconds, double *pace);

/* Raises the clock of a GPU that has been idle for long. */
void rig_warm_up(Rig *rig, const tile_entry *entry, const tile_value *values);

#endif
