/* The bodies of TensorFlow Serving's routes that run no model. Each function fills an empty reply,
 * which then refers to none of the arguments. Any thread. */
#ifndef TD_API_TF_SERVING_DOCUMENTS_H
#define TD_API_TF_SERVING_DOCUMENTS_H

#include "api/core/request.h"
#include "api/core/versions.h"

/* GET MODEL, for the versions of one name, and GET MODEL/metadata. */
void td_describe_tf_status(const td_index_entry *versions, size_t count, td_reply *reply);
void td_describe_tf_metadata(const td_presentation *model, td_reply *reply);

#endif
