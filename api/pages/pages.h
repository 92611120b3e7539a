/* The files that are built into the binary. Each function fills an empty reply. Any thread. */
#ifndef TD_API_PAGES_PAGES_H
#define TD_API_PAGES_PAGES_H

#include "api/http/reply.h"

/* GET /openapi.json and GET /ui. */
void td_describe_openapi(td_reply *reply);
void td_describe_console(td_reply *reply);

#endif
