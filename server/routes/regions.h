/* The shared memory regions that clients have registered. The loop changes the list, and any
 * thread may look in it through `source`. */
#ifndef TD_SERVER_ROUTES_REGIONS_H
#define TD_SERVER_ROUTES_REGIONS_H

#include <pthread.h>

#include "api/core/shared_memory.h"

enum { TD_MAX_REGIONS = 1024 };

typedef struct td_regions {
    td_region_source source;
    pthread_mutex_t lock;
    td_region *list[TD_MAX_REGIONS];
    size_t count;
} td_regions;

void td_regions_init(td_regions *regions);
/* Unregisters the one of that name, or all if it is empty. */
void td_regions_remove(td_regions *regions, const char *name);

#endif
