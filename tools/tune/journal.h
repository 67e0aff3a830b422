/* What an unfinished `tilec tune` has settled, so that the same command can go on from there. It is a file of JSON
 * lines that only grows; a line that was cut short is passed over. */
#ifndef TILEC_TOOLS_TUNE_JOURNAL_H
#define TILEC_TOOLS_TUNE_JOURNAL_H

#include "base/context.h"

#include <jansson.h>

typedef struct Journal Journal;

/* Reads the file if it exists. Otherwise it is made by the first entry. */
Journal *journal_open(Context *context, const char *path);
/* What an earlier command wrote under this name, or NULL. */
json_t *journal_find(const Journal *journal, const char *name);
/* A failure only costs time later, so none is reported. Takes the reference. */
void journal_add(Context *context, Journal *journal, const char *name, json_t *value);
void journal_remove(const Journal *journal);

#endif
