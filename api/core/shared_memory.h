/* Triton's system shared memory: regions that clients register, and tensors that lie in them.
 *
 * A client can rewrite or shrink its object at any moment, so none is ever mapped. An input is
 * copied in before anything looks at it, and an output is copied out. Any thread. */
#ifndef TD_API_CORE_SHARED_MEMORY_H
#define TD_API_CORE_SHARED_MEMORY_H

#include <stdatomic.h>

#include "base/error.h"
#include "base/text.h"

#define TD_NO_SHARED_MEMORY "shared memory is off; start the server with --shared-memory"

/* Constant, but for its count. A request keeps the regions that it named, whatever is unregistered
 * meanwhile. */
typedef struct td_region {
    atomic_size_t references;
    int descriptor;
    uint64_t offset, size; /* In the object. */
    const char *name, *key;
} td_region;

/* `key` is as shm_open takes it. The caller gets the first reference. */
td_status td_region_open(const char *name, const char *key, uint64_t offset, uint64_t size,
                         td_region **region, td_error *error);
/* NULL will do. */
void td_region_release(td_region *region);

/* Where requests look regions up. */
typedef struct td_region_source {
    /* A new reference, or NULL. */
    td_region *(*find)(struct td_region_source *source, td_string name);
} td_region_source;

/* What a tensor's parameters say. Starts zeroed. */
typedef struct td_span_request {
    bool is_given, has_size;
    td_string region;
    uint64_t offset, size;
} td_span_request;

/* Ignores the parameters that are not about shared memory. Keeps a view of `value` for a name. */
td_status td_span_option_set(td_span_request *span, td_string name, td_string value,
                             td_error *error);

/* Bytes of a region, to which it holds a reference. A zeroed struct is none. */
typedef struct td_span {
    td_region *region;
    uint64_t offset, size;
} td_span;

/* `source` is NULL if shared memory is off. */
td_status td_span_open(td_region_source *source, const td_span_request *request, td_span *span,
                       td_error *error);
td_status td_span_read(const td_span *span, void *into, td_error *error);
td_status td_span_write(const td_span *span, const void *bytes, size_t size, td_error *error);

#endif
