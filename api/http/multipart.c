#include "api/http/multipart.h"

#include <stdio.h>

#include "api/http/negotiation.h"
#include "base/text.h"

enum { MAX_BOUNDARY_BYTES = 70 };

/* Takes the text before `mark` off the front of the form, and the mark with it. */
static td_status take_until(td_multipart *form, const char *mark, td_string *taken,
                            td_error *error) {
    const char *found = memmem(form->rest.data, form->rest.size, mark, strlen(mark));
    if (!found)
        return td_fail(error, TD_INVALID,
                       "the multipart body is cut short, or lacks the boundary that Content-Type "
                       "names, or does not end its lines with CR LF");
    *taken = td_text_between(form->rest.data, found);
    form->rest = td_text_after(form->rest, taken->size + strlen(mark));
    return TD_OK;
}

td_status td_multipart_open(td_multipart *form, td_string content_type, td_string body,
                            td_error *error) {
    td_string boundary = td_header_parameter(content_type, "boundary"), preamble;
    if (boundary.size == 0 || boundary.size > MAX_BOUNDARY_BYTES)
        return td_fail(error, TD_INVALID,
                       "a multipart Content-Type needs a boundary of 1 to %d characters",
                       MAX_BOUNDARY_BYTES);
    form->rest = body;
    snprintf(form->delimiter, sizeof form->delimiter, "\r\n--%.*s", (int)boundary.size,
             boundary.data);
    return take_until(form, form->delimiter + strlen("\r\n"), &preamble, error);
}

bool td_multipart_is_over(const td_multipart *form) {
    return td_text_starts(form->rest, "--");
}

td_status td_multipart_next(td_multipart *form, td_form_part *part, td_error *error) {
    td_string headers;
    *part = (td_form_part){.name = td_text("")};
    TD_TRY(take_until(form, "\r\n\r\n", &headers, error));
    while (headers.size) {
        td_string value = td_text_take_line(&headers);
        if (!td_text_is_like(td_text_take(&value, ':'), "Content-Disposition"))
            continue;
        td_string name = td_header_parameter(value, "name");
        part->name = name.data ? name : part->name;
        part->is_file = td_header_parameter(value, "filename").data != NULL;
    }
    return take_until(form, form->delimiter, &part->contents, error);
}
