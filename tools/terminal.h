/* Colour and progress, which only a terminal gets. NO_COLOR turns off the first, and TERM=dumb both. */
#ifndef TILEC_TOOLS_TERMINAL_H
#define TILEC_TOOLS_TERMINAL_H

#include "base/context.h"

#include <stdio.h>

/* Prints a message as context_describe makes one, after what standard output holds so far, and ends its line. */
void terminal_report(FILE *file, const char *message);

/* The length of as many whole characters from the text's start as fit in `most_bytes`. */
int terminal_fit(const char *text, int most_bytes);

/* Draws a bar on standard error, over the last one. `share` goes from 0 to 1. */
void terminal_show_progress(double share, const char *format, ...) PRINTF_LIKE(2, 3);
/* Erases the bar, before anything else is written. */
void terminal_clear_progress(void);

#endif
