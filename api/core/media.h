/* Photos and sounds, which take one way in: a BYTES tensor of files, sent to an input that takes
 * numbers. Private to api/. Any thread. */
#ifndef TD_API_CORE_MEDIA_H
#define TD_API_CORE_MEDIA_H

#include "api/core/exchange.h"

/* Each function's `index` is that of such an input. */
typedef struct td_medium {
    const char *type; /* What its media types start with. */
    bool (*is_file)(td_string file);
    /* Whether it is meant where the bytes do not tell. NULL: always. */
    bool (*is_expected)(const td_request *request, int index);
    /* Whether the input takes so many files. It reads none of them. */
    td_status (*check)(td_request *request, int index, td_error *error);
    /* Puts the model's tensor in place of the files, or leaves them to a stream's items. */
    td_status (*convert)(td_request *request, int index, td_error *error);
} td_medium;

static inline bool td_holds_files(const td_port *port, const td_tensor *sent) {
    return sent->type == TD_STRING && port->type != TD_STRING;
}

/* By a file's first bytes, or a media type's. NULL if it is none. */
const td_medium *td_medium_of_file(td_string file);
const td_medium *td_medium_of_type(td_string type);
/* By its first file, and else by what the model declares. It takes no time. */
const td_medium *td_medium_of_input(const td_request *request, int index);

#endif
