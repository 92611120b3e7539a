/* How many CPUs this process can keep busy, and how much memory it may take. Any thread. */
#ifndef TD_SERVER_SETTINGS_RESOURCES_H
#define TD_SERVER_SETTINGS_RESOURCES_H

#include <stddef.h>

typedef struct td_cpus {
    size_t count;    /* At least 1. */
    char reason[96]; /* "the cgroup's quota is 0.5 CPUs" */
} td_cpus;

/* The CPUs of the affinity mask, or the whole ones in the quota of our cgroup (v1 or v2) and its
 * ancestors if that is less. `cgroup_root` is where cgroups are mounted. */
td_cpus td_usable_cpus(const char *cgroup_root);

/* The memory limit of the same groups in bytes, or SIZE_MAX. */
size_t td_usable_memory(const char *cgroup_root);

#endif
