/* Replies that are one output as a file, which a client asks for with Accept. */
#include "api/core/answers.h"
#include "api/core/waveform.h"
#include "api/http/negotiation.h"
#include "api/v2/bodies.h"

typedef struct file_reply {
    const char *media_type;
    const char *name, *content; /* For messages: "an NPY reply holds one output". */
    /* Whether that output can be such a file, as far as is known before the run. NULL: any can. */
    bool (*takes)(const td_request *request, int output);
    td_write_fn *write; /* Of the one wanted output. */
} file_reply;

static td_status write_wav(td_request *request, const td_timing *timing, td_reply *reply,
                           td_error *error) {
    (void)timing;
    TD_TRY(td_waveform_write(request, request->exchange->wanted->index, &reply->text, error));
    td_reply_finish(reply, 200, "audio/wav");
    return TD_OK;
}

#define PNG_TYPE "image/png"

static bool takes_mask(const td_request *request, int output) {
    return td_output_may_be_mask(request->model, request->exchange->signature, output);
}

static td_status write_mask(td_request *request, const td_timing *timing, td_reply *reply,
                            td_error *error) {
    (void)timing;
    TD_TRY(td_answers_write_mask(request, request->exchange->wanted, &reply->text, error));
    td_reply_finish(reply, 200, PNG_TYPE);
    return TD_OK;
}

static const file_reply file_replies[] = {
    {TD_NPY_TYPE, "an NPY", "output", NULL, td_npy_reply_write},
    {"audio/wav", "a WAV", "waveform", td_gives_waveform, write_wav},
    {"audio/x-wav", "a WAV", "waveform", td_gives_waveform, write_wav},
    {"audio/wave", "a WAV", "waveform", td_gives_waveform, write_wav},
    {PNG_TYPE, "a PNG", "mask of up to 255 classes", takes_mask, write_mask},
};

static bool takes(const file_reply *kind, const td_request *request, int output) {
    return !kind->takes || kind->takes(request, output);
}

static bool suits_model(const file_reply *kind, const td_request *request) {
    for (int i = 0; i < request->exchange->signature->output_count; i++)
        if (takes(kind, request, i))
            return true;
    return false;
}

/* A browser lists many types that it did not mean to ask for, so one that the model cannot give
 * counts only if the client would take no JSON. */
static const file_reply *preferred(const td_request *request) {
    const char *accept = request->http.accept;
    bool takes_json = td_accepts(accept, TD_JSON_TYPE) || td_accepts(accept, "*/*");
    const file_reply *best = NULL;
    for (const file_reply *kind = file_replies + TD_COUNT_OF(file_replies); kind-- > file_replies;)
        if (td_prefers(accept, kind->media_type, best ? best->media_type : TD_JSON_TYPE) &&
            (!takes_json || suits_model(kind, request)))
            best = kind;
    return best;
}

/* Leaves the one wanted output that the file can hold. */
static td_status choose_output(td_request *request, const file_reply *kind, td_error *error) {
    td_exchange *exchange = request->exchange;
    const td_port *ports = exchange->signature->outputs;
    int count = 0;
    for (int i = 0; i < exchange->wanted_count; i++)
        if (takes(kind, request, exchange->wanted[i].index))
            exchange->wanted[count++] = exchange->wanted[i];
    exchange->wanted_count = count;
    if (count == 1)
        return TD_OK;
    td_name_list names = {""};
    for (int i = 0; i < exchange->signature->output_count; i++)
        if (takes(kind, request, i))
            td_name_list_add(&names, ports[i].name);
    if (!names.text[0])
        return td_fail(error, TD_INVALID, "%s reply holds one %s, but model '%s' gives none",
                       kind->name, kind->content, request->model->name);
    return td_fail(error, TD_INVALID, "%s reply holds one %s; choose it with ?output= from %s",
                   kind->name, kind->content, names.text);
}

td_status td_v2_settle_reply(td_request *request, td_error *error) {
    td_exchange *exchange = request->exchange;
    const file_reply *kind = request->http.accept ? preferred(request) : NULL;
    exchange->write = kind ? kind->write : td_v2_write;
    exchange->can_rank = !kind;
    if (kind && exchange->has_output_spans)
        return td_fail(error, TD_UNSUPPORTED, "outputs cannot go to shared memory from %s reply",
                       kind->name);
    TD_TRY(td_outputs_settle(request, error));
    return kind ? choose_output(request, kind, error) : TD_OK;
}
