/* A container's limit on CPU time. More threads than that would only be throttled, in the middle of a launch. */
#ifndef TILE_CPU_QUOTA_H
#define TILE_CPU_QUOTA_H

/* The CPUs' worth of time that the process may use, rounded up, or `most` if that is less. `membership` is a file like
 * /proc/self/cgroup, and `mount` the folder of the control groups, of version 1 or 2. */
int tile_cpu_quota(const char *membership, const char *mount, int most);

#endif
