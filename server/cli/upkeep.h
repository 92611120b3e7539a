/* Gives back, every few seconds, the memory that the server no longer needs. It rests while the
 * server is idle and has nothing left to give. The loop's thread only. */
#ifndef TD_SERVER_CLI_UPKEEP_H
#define TD_SERVER_CLI_UPKEEP_H

#include "server/routes/server.h"

typedef struct td_upkeep {
    td_server *server;
    uv_check_t after_poll;
    uv_timer_t timer;
    size_t turns; /* Of the loop, since the last round. */
    int quiet_rounds;
} td_upkeep;

void td_upkeep_start(td_upkeep *upkeep, uv_loop_t *loop, td_server *server);
/* The loop must run on before it is freed. */
void td_upkeep_close(td_upkeep *upkeep);

#endif
