/* What the readers and writers of each protocol share about one request. Private to api/.
 *
 * Decoding has two steps. A protocol's reader sets the options, opens the inputs, fills each one
 * as the client sent it, closes them and settles the outputs. td_inputs_adapt then turns those
 * inputs into what the model takes. */
#ifndef TD_API_CORE_EXCHANGE_H
#define TD_API_CORE_EXCHANGE_H

#include "api/core/request.h"
#include "base/text.h"

typedef struct td_detect_form {
    bool is_asked;
    td_detect_options options;
} td_detect_form;

/* How an output is to be sent. */
typedef struct td_output_form {
    bool is_binary, is_dequantised, is_softmax;
    uint64_t classes;      /* If not 0, only this many of the best scores in each row. */
    bool ranks_as_text;    /* As Triton's "value:index:label", rather than as real scores. */
    td_detect_form detect; /* It counts for the whole request. */
} td_output_form;

typedef struct td_wanted_output {
    int index;
    const char *name; /* As the client spelled it. */
    td_output_form form;
    td_span span; /* Where it goes in place of the reply. */
} td_wanted_output;

/* How an input was sent, and the memory behind its tensor. */
typedef struct td_given_input {
    bool is_present;
    bool has_windows; /* Its files are sounds, of which each item of a stream takes a part. */
    bool may_cast;    /* Its type is a file's, not the client's choice. */
    td_string framed; /* Binary BYTES elements that are yet to be split. */
    td_span span;     /* Where its bytes are yet to be copied from, into `copy`. */
    td_buffer copy;
    td_buffer storage;        /* Elements that were parsed. */
    void *converted;          /* Elements that were quantised, cast or made from images. */
    td_placement *placements; /* If it was made from images: one for each. */
    size_t placement_count;
} td_given_input;

typedef struct td_sound_options {
    size_t rate, output_rate; /* 0: not given. */
} td_sound_options;

/* What a request's sounds were cut into. A sound for a free input is one window. */
typedef struct td_sounds {
    td_sound_options options;
    const td_window *windows;
    size_t window_count;
    double window_seconds; /* 0 if the input is free. */
    bool are_items;        /* The windows are left to the items of a stream. */
    bool is_item;          /* Of a stream, whose rows are settled before it is decoded. */
    bool is_window;        /* Such an item, which takes one of those windows. */
} td_sounds;

/* Makes the body of an empty reply. */
typedef td_status td_write_fn(td_request *request, const td_timing *timing, td_reply *reply,
                              td_error *error);

typedef struct td_exchange {
    td_write_fn *write;
    bool can_rank; /* The reply has a place for classes. */
    td_output_form default_form;
    td_text_encode_options text_options;
    td_sounds sounds;
    bool has_named_signature;
    /* The request shows that its client goes by the model's file and not by the configuration. */
    bool keeps_model_shapes, wants_unlisted;
    /* Set by td_inputs_open. The arrays have room for every input and output. */
    const td_signature *signature;
    td_given_input *given;
    td_wanted_output *wanted;
    int wanted_count;
    bool has_output_spans;
    td_detect_form detect; /* Set by td_outputs_settle. */
    size_t converted_bytes;
} td_exchange;

/* options.c. Names that mean nothing are ignored, as the protocol asks. */
td_status td_option_set(td_request *request, td_string name, td_string value, td_error *error);
/* For a protocol that tells 7 from "7". The number 0 and the empty string are no sequence. */
td_status td_sequence_id_set(td_request *request, td_string id, bool is_string, td_error *error);
/* As td_option_set, for a query or a form, where the id is a field like the others. */
td_status td_field_set(td_request *request, td_string name, td_string value, td_error *error);
/* For a text model, whose signature goes by the names of the inputs unless it is named itself. Call
 * it with each before opening them. */
void td_signature_follow(td_request *request, td_string input_name);
/* Sets every field of the query. It comes first, so that the body wins. */
td_status td_query_read(td_request *request, td_error *error);
td_status td_output_option_set(td_output_form *form, td_string name, td_string value,
                               td_error *error);
/* Adds an output to the reply, in the default form. */
td_status td_output_want(td_request *request, td_string name, td_wanted_output **wanted,
                         td_error *error);
/* Has it go to shared memory. */
td_status td_output_share(td_request *request, td_wanted_output *wanted,
                          const td_span_request *span, td_error *error);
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
bool td_input_may_be_absent(const td_request *request, int index);
/* -1 unless there is just one that clients must send. */
int td_sole_input(const td_request *request);
/* Marks an input as given. A NULL `name.data` means the only one that must be. */
td_status td_input_claim(td_request *request, td_string name, int *index, td_error *error);
/* Has an input that has its type and shape come from shared memory. */
td_status td_input_share(td_request *request, int index, const td_span_request *span,
                         td_error *error);
/* Refuses a tensor that is larger than a body may be. */
td_status td_input_check_size(const td_request *request, const td_tensor *tensor, td_error *error);
/* Gives an input the model's type, that shape and new memory, which the caller fills. */
td_status td_input_replace(td_request *request, int index, const td_shape *shape, td_error *error);
/* Passes `status` on, with the input's name put before the message of a failure. */
td_status td_input_blame(const td_request *request, int index, td_status status, td_error *error);
/* Checks that none is missing, and counts the rows. */
td_status td_inputs_close(td_request *request, td_error *error);
/* The bytes that adapting would have to read; SIZE_MAX if there are photos or sounds. */
size_t td_inputs_work(const td_request *request);
td_status td_inputs_adapt(td_request *request, td_error *error);
/* After that: where each photo lies in the first input that was sent photos. NULL if none was. */
const td_placement *td_inputs_placements(const td_request *request, size_t *count);

/* For a protocol whose metadata is the model file's, and not the configuration's. */
static inline void td_request_follow_file(td_request *request) {
    request->exchange->keeps_model_shapes = true;
    request->exchange->wants_unlisted = !request->model->info->is_stateful;
}

/* request.c. Replaces a compressed body with its contents. */
td_status td_request_inflate(td_request *request, td_error *error);

/* outputs.c */
td_status td_output_show(td_request *request, const td_wanted_output *wanted,
                         td_shown_output *shown, td_error *error);
/* A shown tensor's bytes on the wire: for BYTES, each element behind its 32-bit length. If it is
 * wanted in shared memory, this also puts them there. */
td_status td_output_block(td_request *request, const td_wanted_output *wanted,
                          const td_tensor *tensor, td_segment *block, td_error *error);

#endif
