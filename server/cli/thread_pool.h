/* Threads that sleep until a workspace's run asks for them, as a server's idle workers do. */
#ifndef TD_SERVER_CLI_THREAD_POOL_H
#define TD_SERVER_CLI_THREAD_POOL_H

#include "engine/run/workspace.h"

typedef struct td_thread_pool td_thread_pool;

/* Lets the owner's runs use `threads` threads, its own included. On the owner's thread, as is
 * td_thread_pool_stop, which must follow even a failure and takes NULL. */
td_status td_thread_pool_start(td_workspace *owner, size_t threads, td_thread_pool **pool,
                               td_error *error);
void td_thread_pool_stop(td_thread_pool *pool);

/* Whether any run has been large enough to ask. */
bool td_thread_pool_was_used(const td_thread_pool *pool);

#endif
