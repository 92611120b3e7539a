/* The parts of a running server, as its routes see them. The loop's thread only. */
#ifndef TD_SERVER_ROUTES_SERVER_H
#define TD_SERVER_ROUTES_SERVER_H

#include "server/repository/repository.h"
#include "server/transport/access.h"

typedef struct td_server {
    td_settings settings;
    td_budget budget;
    td_access access;
    td_http *http;
    td_scheduler *scheduler;
    td_repository repository;
    bool has_started; /* The first load is over. */
    bool is_draining;
} td_server;

#endif
