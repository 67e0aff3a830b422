/* See cgroups(7), and Linux's "Control Group v2" and "CFS Bandwidth Control". A group is bound by all those above it,
 * and in a container the mount may be one of those, so every folder on the way up is tried. */
#include "runtime/cpu_quota.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The file's first two numbers, each 0 if it is missing. */
static void read_numbers(const char *folder, const char *name, long numbers[2]) {
    char path[2 * PATH_MAX], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    char *end;
    numbers[0] = strtol(line, &end, 10);
    numbers[1] = strtol(end, NULL, 10);
}

static int limit_in(const char *folder, bool is_unified, int most) {
    long quota[2], period[2];
    read_numbers(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!is_unified)
        read_numbers(folder, "cpu.cfs_period_us", period);
    if (quota[0] <= 0 || period[0] <= 0 || (quota[0] - 1) / period[0] >= most)
        return most;
    return (int)((quota[0] - 1) / period[0]) + 1;
}

int tile_cpu_quota(const char *membership, const char *mount, int most) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return most;
    /* Each line is NUMBER:CONTROLLERS:PATH. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path)
            continue;
        *path++ = '\0';
        if (*controllers && !strstr(controllers, "cpu"))
            continue;
        for (char *last = strchr(path, '\n'); last; last = strrchr(path, '/')) {
            char folder[PATH_MAX];
            *last = '\0';
            if (snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path) < (int)sizeof folder)
                most = limit_in(folder, !*controllers, most);
        }
    }
    fclose(file);
    return most;
}
