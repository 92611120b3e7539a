/* What the readers and writers of each protocol share about one request. Private to api/.
 *
 * Decoding has two steps. A protocol's reader sets the options, opens the inputs and fills each
 * one as the client sent it. td_inputs_adapt then turns those into what the model takes. */
#ifndef TD_API_CORE_EXCHANGE_H
#define TD_API_CORE_EXCHANGE_H

#include "api/core/request.h"
#include "base/text.h"

#define TD_NPY_TYPE "application/x-npy"
#define TD_NO_SHARED_MEMORY "shared memory is not supported; use binary tensors"

/* How an output is to be sent. */
typedef struct td_output_form {
    bool is_binary, is_dequantised;
    uint64_t classes;   /* If not 0, only this many of the best scores in each row. */
    bool ranks_as_text; /* As Triton's "value:index:label", rather than as real scores. */
} td_output_form;

typedef struct td_wanted_output {
    int index;
    const char *name; /* As the client spelled it. */
    td_output_form form;
} td_wanted_output;

/* What an input needs beside its tensor. */
typedef struct td_source {
    bool is_given;
    bool may_cast;     /* Its type is a file's, not the client's choice. */
    td_string framed;  /* Binary BYTES elements that are yet to be split. */
    td_buffer storage; /* Elements that were parsed. */
    void *converted;   /* Elements that were quantised, cast or made from images. */
} td_source;

typedef enum td_reply_form {
    TD_REPLY_V2,
    TD_REPLY_NPY,
    TD_REPLY_TF_ROWS,
    TD_REPLY_TF_COLUMNS,
} td_reply_form;

typedef struct td_exchange {
    td_reply_form reply_form;
    td_output_form default_form;
    /* Set by td_inputs_open. The arrays have room for every input and output. */
    const td_signature *signature;
    td_source *sources;
    td_wanted_output *wanted;
    int wanted_count;
    size_t converted_bytes;
} td_exchange;

/* options.c. Names that mean nothing are ignored, as the protocol asks. */
td_status td_option_set(td_request *request, td_string name, td_string value, td_error *error);
/* The same for a query or a form, where the id is a field like the others. */
td_status td_field_set(td_request *request, td_string name, td_string value, td_error *error);
td_status td_output_option_set(td_output_form *form, td_string name, td_string value,
                               td_error *error);
/* Adds an output to the reply, in the default form. */
td_status td_output_want(td_request *request, td_string name, td_wanted_output **wanted,
                         td_error *error);
/* Settles the outputs once the body has had its say. */
td_status td_outputs_settle(td_request *request, td_error *error);

/* inputs.c. Opening fixes the signature, so it comes after the options. */
td_status td_inputs_open(td_request *request, td_error *error);
/* The index of the port with that name or alias, or -1. */
int td_port_find(const td_port *ports, int count, td_string name);
/* "'a', 'b'", cut to suit a message. */
typedef struct td_name_list {
    char text[400];
} td_name_list;
void td_name_list_add(td_name_list *list, const char *name);
td_name_list td_port_names(const td_port *ports, int count);
/* Marks an input as given. A NULL `name.data` means the model's only one. */
td_status td_input_claim(td_request *request, td_string name, int *index, td_error *error);
/* Refuses a tensor that is larger than a body may be. */
td_status td_input_check_size(const td_request *request, const td_tensor *tensor, td_error *error);
/* Passes `status` on, with the input's name put before the message of a failure. */
td_status td_input_blame(const td_request *request, int index, td_status status, td_error *error);
/* Checks that none is missing, and counts the rows. */
td_status td_inputs_close(td_request *request, td_error *error);
/* The bytes that adapting would have to read; SIZE_MAX if there are images. */
size_t td_inputs_work(const td_request *request);
td_status td_inputs_adapt(td_request *request, td_error *error);

/* The readers. */
td_status td_v2_read(td_request *request, td_string json, td_string binary, td_error *error);
td_status td_tf_read(td_request *request, td_error *error);
td_status td_raw_read(td_request *request, td_error *error);
/* Takes one row of a stream's only request, which leaves only its images to adapt. */
td_status td_stream_row_read(td_request *item, td_error *error);
/* Whether the body is an image, an NPY file or a form, going by its type or its first bytes.
 * One with Inference-Header-Content-Length never is. */
bool td_is_upload(const td_message *message);
td_status td_upload_read(td_request *request, td_error *error);

/* request.c. Replaces a compressed body with its contents. */
td_status td_request_inflate(td_request *request, td_error *error);

/* outputs.c */
td_status td_output_show(td_request *request, const td_wanted_output *wanted,
                         td_shown_output *shown, td_error *error);

/* The writers. Each makes the body of an empty reply. */
td_status td_v2_write(td_request *request, const td_timing *timing, td_reply *reply,
                      td_error *error);
td_status td_npy_reply_write(td_request *request, td_reply *reply, td_error *error);
td_status td_tf_write(td_request *request, td_reply *reply, td_error *error);

/* Members of a v2 reply, which a stream's events share. The first two end with a comma, and the
 * timing leaves its object open. With no `blocks` to fill, binary outputs are written as JSON. */
void td_v2_write_id(const td_request *request, td_buffer *out);
td_status td_v2_write_outputs(td_request *request, td_buffer *out, td_segment *blocks,
                              size_t *block_count, td_error *error);
void td_v2_write_timing(const td_timing *timing, td_buffer *out);

#endif
