/* One model's latest outputs, by their inputs. A hit compares every byte, so it is never another
 * request's answer. The entry that was used longest ago makes room. Any thread. */
#ifndef TD_SERVER_SCHEDULE_RESPONSE_CACHE_H
#define TD_SERVER_SCHEDULE_RESPONSE_CACHE_H

#include "server/schedule/task.h"

typedef struct td_response_cache td_response_cache;

/* The limit counts inputs, outputs and bookkeeping. NULL when memory is short. */
td_response_cache *td_response_cache_new(size_t limit_bytes);
void td_response_cache_free(td_response_cache *cache); /* NULL will do. */

/* True if it has filled the outputs of a decoded task with copies. */
bool td_response_cache_find(td_response_cache *cache, td_task *task);
/* Keeps a copy of a task that has run, if there is room and memory. */
void td_response_cache_store(td_response_cache *cache, const td_task *task);

#endif
