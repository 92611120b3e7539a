/* The bodies of the routes of Triton's shared memory extension. Any thread. */
#ifndef TD_API_V2_REGIONS_H
#define TD_API_V2_REGIONS_H

#include "api/core/request.h"

/* Opens the region that the body of a registration describes. */
td_status td_read_region(const char *name, td_string body, const td_json_limits *limits,
                         td_region **region, td_error *error);

/* Fills an empty reply. */
void td_describe_regions(td_region *const *regions, size_t count, td_reply *reply);

#endif
