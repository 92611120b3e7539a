/* A request that is made of tensors in memory, on behalf of another: a step of an ensemble. It is
 * checked and adapted like any other, and its tensors are not copied. One thread at a time. */
#ifndef TD_API_CORE_DIRECT_H
#define TD_API_CORE_DIRECT_H

#include "api/core/request.h"

typedef struct td_direct {
    const td_request *origin; /* Whose limits, options and place in a sequence it shares. */
    int signature;
    const td_tensor *inputs; /* By the signature's inputs. TD_UNTYPED leaves one out. */
    const bool *is_wanted;   /* By its outputs. */
} td_direct;

/* As td_request_init. `direct` and all that it points to must outlive the request. */
void td_request_init_direct(td_request *request, const td_presentation *model,
                            const td_direct *direct);

/* After td_request_gather: an output in the shape that clients get. It stays the request's. */
td_tensor td_direct_output(const td_request *request, int index);

#endif
