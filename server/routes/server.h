/* The parts of a running server, as its routes see them. The loop's thread only. */
#ifndef TD_SERVER_ROUTES_SERVER_H
#define TD_SERVER_ROUTES_SERVER_H

#include "api/grpc/message.h"
#include "server/repository/repository.h"
#include "server/routes/regions.h"
#include "server/transport/access.h"

typedef struct td_grpc_totals {
    size_t connections;
    uint64_t calls[TD_GRPC_CODE_COUNT]; /* That have ended. */
} td_grpc_totals;

typedef struct td_server {
    td_settings settings;
    td_budget budget, state_budget; /* For requests, and for sequences. */
    td_access access;
    td_http *http;
    td_scheduler *scheduler;
    td_repository repository;
    td_regions regions;
    td_grpc_totals grpc_totals;
    bool has_started; /* The first load is over. */
    bool is_draining;
} td_server;

#endif
