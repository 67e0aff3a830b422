/* A name is near if a third of its letters or fewer must be added, dropped, changed or swapped, whatever their case. */
#include "base/spelling.h"

#include "base/containers.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST = 64 };

static bool are_alike(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static int count_edits(const char *a, int a_length, const char *b, int b_length) {
    unsigned char edits[LONGEST + 1][LONGEST + 1] = {0};
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            int least = MAX(i, j);
            if (i && j)
                least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
                            edits[i - 1][j - 1] + !are_alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && are_alike(a[i - 1], b[j - 2]) && are_alike(a[i - 2], b[j - 1]))
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = (unsigned char)least;
        }
    return edits[a_length][b_length];
}

void spelling_offer(Spelling *spelling, const char *name) {
    const int typed_length = (int)strnlen(spelling->typed, LONGEST + 1), length = (int)strnlen(name, LONGEST + 1);
    if (typed_length > LONGEST || length > LONGEST || !strcmp(spelling->typed, name))
        return;
    const int edits = count_edits(spelling->typed, typed_length, name, length);
    if (edits <= MAX(typed_length, length) / 3 && (!spelling->nearest || edits < spelling->edits))
        *spelling = (Spelling){spelling->typed, name, edits};
}

const char *spelling_hint(Context *context, const Spelling *spelling) {
    return spelling->nearest ? context_format(context, " (did you mean '%s'?)", spelling->nearest) : "";
}
