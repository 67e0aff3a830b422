/* Reads the text files that people write, however their editors have saved them. */
#ifndef TILEC_BASE_TEXT_FILE_H
#define TILEC_BASE_TEXT_FILE_H

#include "base/context.h"

/* The text is UTF-8 without a byte order mark, and its lines end in "\n". `where` is the place to blame if the file
 * cannot be read, or is larger than `most_bytes`, which is a multiple of 1 MiB. */
const Source *text_file_read(Context *context, const char *path, int most_bytes, Location where);

#endif
