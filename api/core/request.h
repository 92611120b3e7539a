/* The one request that every inference route shares: a protocol decodes it into a job's inputs,
 * and encodes the job's outputs into a reply.
 *
 *     td_request_init -> td_request_decode -> td_model_run -> td_request_encode -> td_request_free
 *
 * One thread at a time, and a request stays at one address from init to free. */
#ifndef TD_API_CORE_REQUEST_H
#define TD_API_CORE_REQUEST_H

#include "api/core/presentation.h"
#include "api/core/shared_memory.h"
#include "api/http/reply.h"
#include "api/json/limits.h"
#include "base/timing.h"

typedef struct td_api_limits {
    size_t body_bytes; /* After inflating. Also bounds the tensors that one body may become. */
    td_json_limits json;
    size_t image_pixels;       /* Of one image, as it is stored; or 0 for the default. */
    size_t sound_samples;      /* In a channel of one sound, as stored and as resampled. */
    size_t rows;               /* As the user set it, or 0. Ask td_row_limit. */
    td_region_source *regions; /* NULL: requests may not name shared memory. */
} td_api_limits;

extern const td_api_limits td_api_default_limits;

/* The most rows in a request, or items in a stream. The default is for things that are each work
 * of their own: images, items, and rows of a fixed batch. Slices along a free axis may be as small
 * as a sound's samples, so only a limit that the user set bounds them. */
size_t td_row_limit(const td_api_limits *limits, bool are_slices);

typedef struct td_request td_request;

/* One way of asking for inference. Each protocol's folder defines its own, and a route names it. */
typedef struct td_protocol {
    /* How many bytes `read` would work through. NULL: the whole body. */
    size_t (*measure)(const td_http_request *http);
    /* Reads the inflated body, with what exchange.h declares, and chooses the reply's writer. */
    td_status (*read)(td_request *request, td_error *error);
    /* Replaces the reply with the protocol's own code and body for a neutral status. */
    void (*write_failure)(td_reply *reply, const td_error *error);
    /* The body of its errors, those from before it is reached included. NULL: the usual one. */
    td_error_writer *write_error;
    /* For a protocol whose body names a text model: the kinds that it is for, and those that it
     * also takes. Each has a bit for each td_text_kind. */
    unsigned text_kinds, other_text_kinds;
} td_protocol;

/* What the queue needs to know. */
typedef struct td_schedule {
    int signature;
    size_t rows;             /* 1 unless the signature takes rows and all inputs have as many. */
    size_t windows;          /* As in a td_job. They then count as the rows. */
    bool awaits_rows;        /* Those two are only known once it is decoded. */
    uint64_t priority;       /* 0: not given. 1 is the most urgent. */
    uint64_t timeout_us;     /* 0: not given. */
    const char *sequence_id; /* NULL: none. A number is given as its digits. */
    bool sequence_id_is_string, sequence_start, sequence_end;
} td_schedule;

typedef enum td_stage {
    TD_STAGE_UNREAD,
    TD_STAGE_SCHEDULED, /* `schedule` and `id` are known. */
    TD_STAGE_DECODED,   /* So are `inputs`, and `outputs` awaits the run. */
} td_stage;

struct td_request {
    td_stage stage;
    td_schedule schedule;
    td_string id; /* The client's; `data` is NULL if it gave none. */
    /* For a td_job. The request frees each output's `data`. */
    td_tensor *inputs, *outputs;
    bool *is_wanted;        /* By output. An input that was left out is TD_UNTYPED. */
    struct td_texts *texts; /* In place of those, if it brings text. */

    /* The rest is private to api/. */
    const td_protocol *protocol;
    const td_presentation *model;
    const td_api_limits *limits;
    td_http_request http;
    struct td_exchange *exchange;
    const void *parent; /* If it is one of many in a body: what the protocol knows of that. */
    size_t position;    /* Its place among them. */
    bool is_split;      /* Into the rows of a stream, each of which decodes its own image. */
    td_buffer inflated;
    td_pool pool;
};

/* Takes no time and cannot fail. Copies `*http`, whose contents must outlive the request. */
void td_request_init(td_request *request, const td_protocol *protocol, const td_presentation *model,
                     const td_api_limits *limits, const td_http_request *http);

/* Goes as far as a few microseconds allow, which for small bodies and for binary tensors of any
 * size is all the way: look at `stage`. Safe on an event loop. */
td_status td_request_decode_quickly(td_request *request, td_error *error);
/* Does whatever is left, so that `stage` is TD_STAGE_DECODED on success. After a failure of
 * either call, the request can only be freed or reported in a stream. */
td_status td_request_decode(td_request *request, td_error *error);

/* Fills an empty reply from the outputs, in the form and compression that the client asked for,
 * with its Server-Timing header. Sets `timing->encode`, and adds that to the total. A failure
 * leaves the reply empty. */
td_status td_request_encode(td_request *request, td_timing *timing, td_reply *reply,
                            td_error *error);

/* Makes the outputs of a request that brought text as tensors. Encoding does this itself. */
td_status td_request_gather(td_request *request, td_error *error);

/* An output in the form that was asked for. It lies in the request's memory. */
typedef struct td_shown_output {
    td_tensor tensor;
    const int64_t *indices; /* For `top`: the class of each score. Otherwise NULL. */
    const td_labels *labels;
} td_shown_output;

/* Makes the reply JSON alone, even if a decoded request asked for binary outputs. */
void td_request_prefer_text(td_request *request);
/* Sets `top` for every output, whatever it asked for; 0 gives them whole. */
td_status td_request_set_top(td_request *request, uint64_t top, td_error *error);

/* In place of encoding: the outputs that a reply would hold, each under its name. */
int td_request_shown_count(const td_request *request);
td_status td_request_show(td_request *request, int position, td_shown_output *shown,
                          td_error *error);

/* A part of a sound, of at most the length that a fixed input holds. */
typedef struct td_window {
    size_t file, number; /* Of the sound in the request, and of the window in the sound. */
    double start, end;   /* In seconds. */
} td_window;

/* One for each row of a decoded request, if it brought sound for such an input. */
const td_window *td_request_windows(const td_request *request, size_t *count);

/* What `detect` found. It lies in the request's memory. */
typedef struct td_detections {
    const td_objects *images; /* NULL if the request did not ask. */
    size_t image_count;
    const td_labels *labels;
} td_detections;

td_status td_request_detect(td_request *request, td_detections *detections, td_error *error);

/* Bytes that the request holds beyond its body: inflated text, inputs and outputs. */
size_t td_request_bytes(const td_request *request);

/* Also safe on a zeroed struct. */
void td_request_free(td_request *request);

#endif
