#include "server/settings/resources.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

/* Reads the file's first two numbers; those that it lacks are 0. */
static void read_numbers(const char *folder, const char *name, double numbers[2]) {
    char path[PATH_MAX + 32], text[64] = "", *end;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    numbers[0] = strtod(text, &end);
    numbers[1] = strtod(end, NULL);
}

static double cpu_quota_in(const char *folder) {
    double both[2], quota[2], period[2];
    read_numbers(folder, "cpu.max", both);
    if (both[0] > 0 && both[1] > 0)
        return both[0] / both[1];
    read_numbers(folder, "cpu.cfs_quota_us", quota);
    read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : INFINITY;
}

/* Past memory.high the process is not killed, but slowed until it is of no use. */
static double memory_limit_in(const char *folder) {
    static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    double least = INFINITY, limit[2];
    for (size_t i = 0; i < TD_COUNT_OF(names); i++) {
        read_numbers(folder, names[i], limit);
        least = limit[0] > 0 ? fmin(least, limit[0]) : least;
    }
    return least;
}

typedef double limit_fn(const char *folder);

/* A container may see its own group at the mount's root, so missing folders are passed over. */
static double least_above(const char *root, const char *mount, td_string group, limit_fn *limit) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s%.*s", root, mount, (int)group.size, group.data);
    size_t top = strlen(root) + strlen(mount);
    double least = limit(folder);
    for (char *slash; (slash = strrchr(folder, '/')) && (size_t)(slash - folder) >= top;) {
        *slash = '\0';
        least = fmin(least, limit(folder));
    }
    return least;
}

/* Version 1 mounts each controller under its name; version 2 has one tree. */
static double cgroup_limit(const char *root, const char *controller, limit_fn *limit) {
    double least = fmin(limit(root), least_above(root, controller, td_text(""), limit));
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) { /* ID:CONTROLLERS:GROUP */
        td_string group = td_text_trim(td_text(line));
        td_text_take(&group, ':');
        td_string controllers = td_text_take(&group, ':');
        if (!controllers.size)
            least = fmin(least, least_above(root, "", group, limit));
        while (controllers.size)
            if (td_text_is(td_text_take(&controllers, ','), controller))
                least = fmin(least, least_above(root, controller, group, limit));
    }
    fclose(file);
    return least;
}

size_t td_usable_memory(const char *cgroup_root) {
    double limit = cgroup_limit(cgroup_root, "memory", memory_limit_in);
    return limit < 0x1p60 ? (size_t)limit : SIZE_MAX;
}

static size_t affinity_count(void) {
    cpu_set_t sets[8192 / CPU_SETSIZE]; /* The most CPUs that Linux can be built for. */
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? (size_t)CPU_COUNT_S(sizeof sets, sets)
                                                        : 1;
}

td_cpus td_usable_cpus(const char *cgroup_root) {
    td_cpus cpus = {.count = affinity_count()};
    double quota = cgroup_limit(cgroup_root, "cpu", cpu_quota_in);
    if (quota <= (double)cpus.count) {
        /* Rounding up would have the group throttled in the middle of a run. */
        cpus.count = (size_t)fmax(quota, 1);
        snprintf(cpus.reason, sizeof cpus.reason, "the cgroup's CPU quota is %g", quota);
    } else {
        snprintf(cpus.reason, sizeof cpus.reason, "the affinity mask has %zu CPU%s", cpus.count,
                 cpus.count == 1 ? "" : "s");
    }
    return cpus;
}
