#include "server/cpus.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "api/text.h"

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

static double quota_in(const char *folder) {
    double both[2], quota[2], period[2];
    read_numbers(folder, "cpu.max", both);
    if (both[0] > 0 && both[1] > 0)
        return both[0] / both[1];
    read_numbers(folder, "cpu.cfs_quota_us", quota);
    read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : INFINITY;
}

/* A container may see its own group at the mount's root, so missing folders are passed over. */
static double least_quota_above(const char *root, const char *controller, td_string group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%.*s", root, controller, (int)group.size, group.data);
    size_t top = strlen(root) + strlen(controller);
    double least = quota_in(folder);
    for (char *slash; (slash = strrchr(folder, '/')) && (size_t)(slash - folder) >= top;) {
        *slash = '\0';
        least = fmin(least, quota_in(folder));
    }
    return least;
}

static double cgroup_quota(const char *root) {
    double least = fmin(quota_in(root), least_quota_above(root, "/cpu", td_text("")));
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) { /* ID:CONTROLLERS:GROUP */
        td_string group = td_text_trim(td_text(line));
        td_text_take(&group, ':');
        td_string controllers = td_text_take(&group, ':');
        if (!controllers.size)
            least = fmin(least, least_quota_above(root, "", group));
        while (controllers.size)
            if (td_text_is(td_text_take(&controllers, ','), "cpu"))
                least = fmin(least, least_quota_above(root, "/cpu", group));
    }
    fclose(file);
    return least;
}

td_cpus td_usable_cpus(const char *cgroup_root) {
    td_cpus cpus = {.count = uv_available_parallelism()};
    double quota = cgroup_quota(cgroup_root);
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
