/* Files as people have them: an image, a sound or an NPY array as the body, or several in a form.
 */
#include "api/core/media.h"
#include "api/http/multipart.h"
#include "api/v2/bodies.h"
#include "engine/formats/npy/npy.h"

/* Room for options, beside a file for each row. */
enum { MAX_FORM_FIELDS = 64 };

static bool type_starts(const td_http_request *http, const char *prefix) {
    return http->content_type && strncasecmp(http->content_type, prefix, strlen(prefix)) == 0;
}

static bool is_known_file(td_string bytes) {
    return td_medium_of_file(bytes) || td_npy_has_magic(bytes.data, bytes.size);
}

bool td_is_upload(const td_http_request *http) {
    if (http->header_length)
        return false;
    return is_known_file(http->body) || td_medium_of_type(td_text(http->content_type)) ||
           type_starts(http, "multipart/") || type_starts(http, TD_NPY_TYPE);
}

/* An array may leave out the axis of rows, and have any type that holds the same values. */
static td_status add_array(td_request *request, int index, td_string file, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    td_given_input *given = &request->exchange->given[index];
    td_tensor *tensor = &request->inputs[index];
    td_npy npy;
    TD_TRY(td_npy_parse(file.data, file.size, &npy, error));
    given->may_cast = true;
    tensor->type = npy.type;
    tensor->shape = npy.shape;
    tensor->data = (void *)npy.data;
    if (!port->has_any_rank && npy.shape.rank + 1 == port->shape.rank &&
        (port->shape.dims[0] == TD_ANY_SIZE || port->shape.dims[0] == 1)) {
        tensor->shape = (td_shape){npy.shape.rank + 1, {1}};
        memcpy(tensor->shape.dims + 1, npy.shape.dims, (size_t)npy.shape.rank * sizeof(int64_t));
    }
    if (npy.is_plain)
        return TD_OK;
    TD_TRY(td_input_check_size(request, tensor, error));
    if (!(tensor->data = td_buffer_reserve(&given->storage, npy.tensor_bytes)))
        return td_fail_memory(error);
    td_npy_copy(&npy, tensor->data);
    return TD_OK;
}

/* Each file is one more BYTES element: an image or a sound to decode, unless the model takes bytes.
 */
static td_status add_element(td_request *request, int index, td_string file, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    td_buffer *files = &request->exchange->given[index].storage;
    td_tensor *tensor = &request->inputs[index];
    td_buffer_append(files, &file, sizeof file);
    tensor->type = TD_STRING;
    tensor->shape =
        (td_shape){port->type == TD_STRING ? port->shape.rank : 1, {0, 1, 1, 1, 1, 1, 1, 1}};
    tensor->shape.dims[0] = (int64_t)(files->size / sizeof file);
    tensor->data = files->data;
    if (tensor->shape.rank == 0 && files->size > sizeof file)
        return td_fail(error, TD_INVALID, "there are several files; expected one");
    return files->failed ? td_fail_memory(error) : TD_OK;
}

static td_status add_file(td_request *request, td_string name, td_string file, bool is_array,
                          td_error *error) {
    const td_signature *signature = request->exchange->signature;
    /* A form's field may be called anything if the model has only one input that must be sent. */
    int index = name.data ? td_port_find(signature->inputs, signature->input_count, name) : -1;
    if (index < 0 && td_sole_input(request) >= 0) {
        name = (td_string){0};
        index = td_sole_input(request);
    }
    const td_given_input *given = index < 0 ? NULL : &request->exchange->given[index];
    is_array |= td_npy_has_magic(file.data, file.size);
    if (is_array || !given || !given->is_present || given->may_cast)
        TD_TRY(td_input_claim(request, name, &index, error));
    return td_input_blame(request, index,
                          (is_array ? add_array : add_element)(request, index, file, error), error);
}

/* Fields that are not files are options. Those are read in a pass of their own, since one may
 * choose the signature. */
static td_status read_parts(td_request *request, bool takes_files, td_error *error) {
    size_t limit = td_row_limit(request->limits, false);
    td_multipart form;
    TD_TRY(
        td_multipart_open(&form, td_text(request->http.content_type), request->http.body, error));
    for (size_t count = 0; !td_multipart_is_over(&form); count++) {
        td_form_part part;
        if (count >= MAX_FORM_FIELDS && count - MAX_FORM_FIELDS >= limit)
            return td_fail(error, TD_OVER_LIMIT,
                           "the form has more parts than the limit of %zu rows (--max-rows)",
                           limit);
        TD_TRY(td_multipart_next(&form, &part, error));
        bool is_file = part.is_file || is_known_file(part.contents);
        if (is_file && takes_files)
            TD_TRY(add_file(request, part.name, part.contents, false, error));
        else if (!is_file && !takes_files)
            TD_TRY(td_field_set(request, part.name, part.contents, error));
    }
    return TD_OK;
}

td_status td_upload_read(td_request *request, td_error *error) {
    const td_http_request *http = &request->http;
    bool is_form = type_starts(http, "multipart/");
    if (is_form)
        TD_TRY(read_parts(request, false, error));
    TD_TRY(td_inputs_open(request, error));
    if (!is_form)
        return add_file(request, (td_string){0}, http->body, type_starts(http, TD_NPY_TYPE), error);
    TD_TRY(read_parts(request, true, error));
    int sole = td_sole_input(request);
    if (sole >= 0 && !request->exchange->given[sole].is_present)
        return td_fail(error, TD_INVALID,
                       "the form has no file; expected an image, a sound or an NPY array (curl "
                       "needs -F file=@FILE)");
    return TD_OK;
}

td_status td_npy_reply_write(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    (void)timing;
    td_shown_output shown;
    TD_TRY(td_output_show(request, request->exchange->wanted, &shown, error));
    TD_TRY(td_npy_write(&reply->text, &shown.tensor, error));
    td_reply_finish(reply, 200, TD_NPY_TYPE);
    return TD_OK;
}
