/* Splits a multipart/form-data body into its parts, without copying. Any thread. */
#ifndef TD_API_HTTP_MULTIPART_H
#define TD_API_HTTP_MULTIPART_H

#include "engine/graph/tensor.h"

typedef struct td_multipart {
    td_string rest;     /* From just after a delimiter. */
    char delimiter[80]; /* CR, LF, two dashes and the boundary. */
} td_multipart;

typedef struct td_form_part {
    td_string name, contents;
    bool is_file;
} td_form_part;

td_status td_multipart_open(td_multipart *form, td_string content_type, td_string body,
                            td_error *error);
/* Whether the closing delimiter has been passed. */
bool td_multipart_is_over(const td_multipart *form);
td_status td_multipart_next(td_multipart *form, td_form_part *part, td_error *error);

#endif
