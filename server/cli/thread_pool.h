/* Threads that sleep until a workspace's run asks for them, as a server's idle workers do. */
#ifndef TD_SERVER_CLI_THREAD_POOL_H
#define TD_SERVER_CLI_THREAD_POOL_H

#include "engine/run/workspace.h"

typedef struct td_crew td_crew;

/* Lets the owner's runs use `threads` threads, its own included. On the owner's thread, as is
 * td_crew_stop, which must follow even a failure and takes NULL. */
td_status td_crew_start(td_workspace *owner, size_t threads, td_crew **crew, td_error *error);
void td_crew_stop(td_crew *crew);

/* Whether any run has been large enough to ask. */
bool td_crew_was_asked(const td_crew *crew);

#endif
