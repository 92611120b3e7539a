/* Who may call: bearer keys, and the origins of web pages. The loop's thread only. */
#ifndef TD_SERVER_TRANSPORT_ACCESS_H
#define TD_SERVER_TRANSPORT_ACCESS_H

#include "server/transport/http.h"

typedef struct td_access {
    td_buffer keys; /* Of td_string. With none, all may call. */
    td_pool pool;
    const char *origins;
    bool is_loopback;
} td_access;

/* Free it on failure too. */
td_status td_access_init(td_access *access, const td_settings *settings, td_error *error);
/* Reads the keys again. A failure changes nothing. */
td_status td_access_reload(td_access *access, const td_settings *settings, td_error *error);
void td_access_free(td_access *access);

/* Each is true if the call may go on, and otherwise fills its reply. The first also answers a
 * browser's preflight. */
bool td_access_check_origin(const td_access *access, td_call *call);
bool td_access_check_key(const td_access *access, td_call *call);

#endif
