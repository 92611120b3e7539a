/* Matches what a client sent to the model's inputs, and converts it where that is asked for. */
#include <inttypes.h>
#include <stdio.h>

#include "api/core/exchange.h"
#include "api/core/media.h"
#include "api/core/photo.h"
#include "api/core/sound.h"
#include "api/core/texts.h"
#include "engine/run/cast.h"

/* Such a step would silently run from the initial state, and leave none for the next. */
static td_status check_sequence(const td_request *request, td_error *error) {
    const td_schedule *schedule = &request->schedule;
    if (!request->model->info->is_stateful || schedule->sequence_id ||
        !(schedule->sequence_start || schedule->sequence_end))
        return TD_OK;
    return td_fail(error, TD_INVALID, "'%s' needs a 'sequence_id', which is neither 0 nor empty",
                   schedule->sequence_start ? "sequence_start" : "sequence_end");
}

td_status td_inputs_open(td_request *request, td_error *error) {
    TD_TRY(check_sequence(request, error));
    td_exchange *exchange = request->exchange;
    const td_signature *signature = &request->model->info->signatures[request->schedule.signature];
    size_t inputs = (size_t)signature->input_count, outputs = (size_t)signature->output_count;
    request->inputs = TD_POOL_NEW(&request->pool, td_tensor, inputs);
    request->outputs = TD_POOL_NEW(&request->pool, td_tensor, outputs);
    exchange->given = TD_POOL_NEW(&request->pool, td_given_input, inputs);
    exchange->wanted = TD_POOL_NEW(&request->pool, td_wanted_output, outputs);
    request->is_wanted = TD_POOL_NEW(&request->pool, bool, outputs);
    if (!request->inputs || !request->outputs || !request->is_wanted || !exchange->given ||
        !exchange->wanted)
        return td_fail_memory(error);
    exchange->signature = signature;
    return td_takes_text(request->model, signature) ? td_texts_open(request, error) : TD_OK;
}

int td_port_find(const td_port *ports, int count, td_string name) {
    for (int i = 0; i < count; i++)
        if (td_text_is(name, ports[i].name) || (ports[i].alias && td_text_is(name, ports[i].alias)))
            return i;
    return -1;
}

void td_name_list_add(td_name_list *list, const char *name) {
    size_t used = strlen(list->text), room = sizeof list->text - used;
    if ((size_t)snprintf(list->text + used, room, "%s'%s'", used ? ", " : "", name) >= room)
        memcpy(list->text + sizeof list->text - sizeof "...", "...", sizeof "...");
}

td_name_list td_port_names(const td_port *ports, int count) {
    td_name_list list = {""};
    for (int i = 0; i < count; i++)
        td_name_list_add(&list, ports[i].name);
    return list;
}

static const td_port_config *input_config(const td_request *request, int index) {
    return &td_config_of(request->model, request->exchange->signature)->inputs[index];
}

bool td_input_may_be_absent(const td_request *request, int index) {
    const td_port_config *config = input_config(request, index);
    return config->is_optional || config->is_supplied ||
           index == td_pixel_mask_input(request->exchange->signature) ||
           index == td_sound_mask_input(request);
}

int td_sole_input(const td_request *request) {
    int count = request->exchange->signature->input_count, sole = count == 1 ? 0 : -1;
    for (int i = 0, needed = 0; i < count; i++)
        if (!td_input_may_be_absent(request, i))
            sole = needed++ ? -1 : i;
    return sole;
}

td_status td_input_claim(td_request *request, td_string name, int *index, td_error *error) {
    const td_port *ports = request->exchange->signature->inputs;
    int count = request->exchange->signature->input_count;
    if (!name.data && td_sole_input(request) < 0)
        return td_fail(error, TD_INVALID,
                       "the request holds one unnamed tensor, but model '%s' has %d inputs; "
                       "expected each by name: %s",
                       request->model->name, count, td_port_names(ports, count).text);
    *index = name.data ? td_port_find(ports, count, name) : td_sole_input(request);
    if (*index < 0)
        return td_fail(error, TD_INVALID, "model '%s' has no input '%.*s'; expected %s",
                       request->model->name, TD_QUOTE(name), td_port_names(ports, count).text);
    td_given_input *given = &request->exchange->given[*index];
    request->inputs[*index].name = ports[*index].name;
    if (given->is_present)
        return td_fail(error, TD_INVALID, "input '%s' is given twice", ports[*index].name);
    given->is_present = true;
    return TD_OK;
}

td_status td_input_blame(const td_request *request, int index, td_status status, td_error *error) {
    if (status != TD_OK)
        td_error_prefix(error, "input '%s'", request->inputs[index].name);
    return status;
}

td_status td_input_check_size(const td_request *request, const td_tensor *tensor, td_error *error) {
    TD_TRY(td_shape_check(&tensor->shape, error));
    size_t bytes = td_tensor_bytes(tensor) + request->exchange->converted_bytes;
    if (bytes <= request->limits->body_bytes)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "%s %s would take the request over the limit of %zu bytes (--max-body)",
                   td_types[tensor->type].name, td_shape_text(&tensor->shape).text,
                   request->limits->body_bytes);
}

td_status td_input_share(td_request *request, int index, const td_span_request *span,
                         td_error *error) {
    const td_tensor *tensor = &request->inputs[index];
    TD_TRY(
        td_span_open(request->limits->regions, span, &request->exchange->given[index].span, error));
    if (tensor->type != TD_STRING && span->size != td_tensor_bytes(tensor))
        return td_fail(error, TD_INVALID,
                       "'shared_memory_byte_size' is %" PRIu64 "; expected %zu for %s %s",
                       span->size, td_tensor_bytes(tensor), td_types[tensor->type].name,
                       td_shape_text(&tensor->shape).text);
    size_t bytes = 0;
    for (int i = 0; i < request->exchange->signature->input_count; i++) {
        size_t size = request->exchange->given[i].span.size;
        if (size > request->limits->body_bytes - bytes)
            return td_fail(error, TD_OVER_LIMIT,
                           "the shared inputs pass the limit of %zu bytes (--max-body)",
                           request->limits->body_bytes);
        bytes += size;
    }
    return TD_OK;
}

static bool needs_cast(const td_port *port, const td_tensor *sent, const td_given_input *given) {
    bool is_quantisable = sent->type == TD_FP32 && td_is_quantised(port->type, &port->quant);
    return sent->type != port->type &&
           (is_quantisable || (given->may_cast && td_can_cast(sent->type, port->type)));
}

static td_status check_input(td_request *request, int index, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    const td_given_input *given = &request->exchange->given[index];
    const td_tensor *sent = &request->inputs[index];
    if (td_holds_files(port, sent))
        return td_medium_of_input(request, index)->check(request, index, error);
    return td_port_check(port, needs_cast(port, sent, given) ? port->type : sent->type,
                         &sent->shape, error);
}

static td_status check_row_limit(const td_request *request, int index, td_error *error) {
    const td_signature *signature = request->exchange->signature;
    const td_tensor *sent = &request->inputs[index];
    bool has_files = td_holds_files(&signature->inputs[index], sent);
    if (!signature->takes_rows && !has_files)
        return TD_OK;
    size_t limit = td_row_limit(request->limits, !has_files && !signature->has_fixed_batch);
    if ((size_t)sent->shape.dims[0] <= limit)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "the request has %" PRId64 " rows; the limit is %zu (--max-rows)",
                   sent->shape.dims[0], limit);
}

/* Inputs that differ in their first axis, or are empty along it, are the engine's to judge, whole.
 */
static size_t count_rows(const td_signature *signature, const td_tensor *inputs) {
    const td_tensor *first = NULL;
    for (int i = 0; signature->takes_rows && i < signature->input_count; i++) {
        if (inputs[i].type == TD_UNTYPED)
            continue;
        first = first ? first : &inputs[i];
        if (inputs[i].shape.dims[0] != first->shape.dims[0])
            return 1;
    }
    return first ? (size_t)TD_MAX(first->shape.dims[0], 1) : 1;
}

static td_status reshape_input(td_request *request, int index, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    const td_port_config *config = input_config(request, index);
    td_tensor *sent = &request->inputs[index];
    bool has_files = td_holds_files(port, sent);
    if (!config->reshapes ||
        (!has_files && td_reshape(&sent->shape, &config->shape, &config->model_shape)))
        return TD_OK;
    request->exchange->keeps_model_shapes = true;
    if (has_files || port->has_any_rank || td_shapes_agree(&sent->shape, &port->shape) ||
        port->shape.rank == 0)
        return TD_OK;
    return td_fail(error, TD_INVALID, "input '%s' has shape %s; expected %s", port->name,
                   td_shape_text(&sent->shape).text, td_shape_text(&config->shape).text);
}

/* A client may carry the state itself, and then needs no sequence and gets it back. */
static td_status settle_supplied(td_request *request, td_error *error) {
    const td_signature *signature = request->exchange->signature;
    const char *absent = NULL;
    bool any_is_sent = false;
    for (int i = 0; i < signature->input_count; i++) {
        if (input_config(request, i)->is_supplied && request->exchange->given[i].is_present)
            any_is_sent = true;
        else if (input_config(request, i)->is_supplied)
            absent = signature->inputs[i].name;
    }
    if (absent && !request->schedule.sequence_id)
        return td_fail(error, TD_INVALID,
                       "a request to model '%s' needs a 'sequence_id', since its input '%s' comes "
                       "from the sequence",
                       request->model->name, absent);
    if (any_is_sent && !absent) {
        request->schedule.sequence_id = NULL;
        request->exchange->wants_unlisted = true;
    }
    return TD_OK;
}

static bool brings_files(const td_request *request) {
    const td_signature *signature = request->exchange->signature;
    for (int i = 0; i < signature->input_count; i++)
        if (td_holds_files(&signature->inputs[i], &request->inputs[i]))
            return true;
    return false;
}

/* A mask can only be made for photos or sounds. */
static bool can_do_without(const td_request *request, int index) {
    const td_port_config *config = input_config(request, index);
    return config->is_optional || config->is_supplied ||
           (td_input_may_be_absent(request, index) && brings_files(request));
}

td_status td_inputs_close(td_request *request, td_error *error) {
    const td_signature *signature = request->exchange->signature;
    for (int i = 0; i < signature->input_count; i++) {
        const td_port *port = &signature->inputs[i];
        const td_given_input *given = &request->exchange->given[i];
        if (!given->is_present && can_do_without(request, i))
            continue;
        if (!given->is_present)
            return td_fail(error, TD_INVALID, "input '%s' (%s %s) is missing; expected %s",
                           port->name, td_types[port->type].name, td_shape_text(&port->shape).text,
                           td_port_names(signature->inputs, signature->input_count).text);
        td_tensor *sent = &request->inputs[i];
        TD_TRY(reshape_input(request, i, error));
        /* Triton has no scalars, so its clients send one as a list of one. */
        if (port->shape.rank == 0 && sent->shape.rank == 1 && sent->shape.dims[0] == 1)
            sent->shape = (td_shape){0};
        /* They also give each text of a batch an axis of its own. */
        if (request->texts && sent->shape.rank == 2 && sent->shape.dims[1] == 1)
            sent->shape = TD_SHAPE(sent->shape.dims[0]);
        TD_TRY(check_input(request, i, error));
        TD_TRY(check_row_limit(request, i, error));
    }
    request->schedule.rows = count_rows(signature, request->inputs);
    return settle_supplied(request, error);
}

/* Tokenising a byte takes as long as converting some dozens, and each text has a cost of its own.
 */
static size_t tokenising_work(const td_request *request) {
    enum { PER_BYTE = 32, PER_TEXT = 1024 };
    const td_signature *signature = request->exchange->signature;
    size_t rows = request->schedule.rows, bytes = request->texts->bytes;
    if (td_text_model_describe(request->model->text)->image_tokens)
        return SIZE_MAX; /* Any of them may prove to be an image. */
    for (int i = 0; signature && i < signature->input_count; i++) {
        td_string framed = request->exchange->given[i].framed;
        bytes += framed.data ? framed.size : td_tensor_text_bytes(&request->inputs[i]);
    }
    return rows * PER_TEXT + bytes * PER_BYTE;
}

static bool has_shared_inputs(const td_exchange *exchange) {
    for (int i = 0; exchange->signature && i < exchange->signature->input_count; i++)
        if (exchange->given[i].span.region)
            return true;
    return false;
}

size_t td_inputs_work(const td_request *request) {
    if (has_shared_inputs(request->exchange))
        return SIZE_MAX;
    if (request->texts)
        return tokenising_work(request);
    const td_signature *signature = request->exchange->signature;
    size_t bytes = 0;
    for (int i = 0; i < signature->input_count; i++) {
        const td_tensor *sent = &request->inputs[i];
        if (td_holds_files(&signature->inputs[i], sent))
            return SIZE_MAX;
        if (sent->type != signature->inputs[i].type || sent->type == TD_BOOL ||
            sent->type == TD_STRING)
            bytes += td_tensor_bytes(sent);
    }
    return bytes;
}

/* Each element is a 32-bit length and then its bytes. */
static td_status split_strings(td_tensor *tensor, td_given_input *given, td_error *error) {
    size_t count = td_tensor_count(tensor);
    td_string rest = given->framed;
    for (size_t i = 0; i < count; i++) {
        uint32_t length; /* The body's slack covers a prefix that is cut short. */
        memcpy(&length, rest.data, sizeof length);
        if (rest.size < sizeof length || length > rest.size - sizeof length)
            return td_fail(error, TD_INVALID,
                           "the binary data ends in element %zu of %zu; expected a 4-byte length "
                           "and then that many bytes for each",
                           i, count);
        td_buffer_append(&given->storage, &(td_string){rest.data + sizeof length, length},
                         sizeof(td_string));
        rest = td_text_after(rest, sizeof length + length);
    }
    if (rest.size)
        return td_fail(error, TD_INVALID, "the binary data has %zu bytes after its %zu elements",
                       rest.size, count);
    tensor->data = given->storage.data ? given->storage.data : (void *)&given->framed;
    return given->storage.failed ? td_fail_memory(error) : TD_OK;
}

static td_status check_booleans(const td_tensor *tensor, td_error *error) {
    const uint8_t *values = tensor->data;
    for (size_t i = 0, count = td_tensor_count(tensor); i < count; i++)
        if (values[i] > 1)
            return td_fail(error, TD_INVALID, "element %zu is %d; expected 0 or 1 (BOOL)", i,
                           values[i]);
    return TD_OK;
}

static td_status copy_shared(td_tensor *tensor, td_given_input *given, td_error *error) {
    char *bytes = td_buffer_reserve(&given->copy, given->span.size);
    if (!bytes)
        return td_fail_memory(error);
    TD_TRY(td_span_read(&given->span, bytes, error));
    td_buffer_commit(&given->copy, given->span.size);
    if (tensor->type == TD_STRING)
        given->framed = (td_string){bytes, given->span.size};
    else
        tensor->data = bytes;
    return TD_OK;
}

td_status td_input_replace(td_request *request, int index, const td_shape *shape, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    td_tensor *input = &request->inputs[index];
    *input = (td_tensor){input->name, port->type, *shape, port->quant, NULL};
    TD_TRY(td_input_check_size(request, input, error));
    input->data = td_alloc_padded(td_tensor_bytes(input));
    if (!(request->exchange->given[index].converted = input->data))
        return td_fail_memory(error);
    request->exchange->converted_bytes += td_tensor_bytes(input);
    return TD_OK;
}

/* The check is made again, since the first saw neither shared memory nor a stream's later files. */
static td_status convert_files(td_request *request, int index, td_error *error) {
    const td_medium *medium = td_medium_of_input(request, index);
    TD_TRY(medium->check(request, index, error));
    return medium->convert(request, index, error);
}

static td_status adapt(td_request *request, int index, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    td_given_input *given = &request->exchange->given[index];
    td_tensor *input = &request->inputs[index];
    if (input->type == TD_UNTYPED)
        return TD_OK;
    if (given->span.region)
        TD_TRY(copy_shared(input, given, error));
    if (given->framed.data)
        TD_TRY(split_strings(input, given, error));
    if (input->type == port->type)
        return input->type == TD_BOOL ? check_booleans(input, error) : TD_OK;

    const td_tensor sent = *input;
    if (td_holds_files(port, &sent))
        TD_TRY(convert_files(request, index, error));
    else if (td_input_replace(request, index, &sent.shape, error) != TD_OK ||
             td_cast(&sent, input, error) != TD_OK)
        return error->status;
    if (given->converted)
        td_buffer_free(&given->storage);
    return TD_OK;
}

static td_status supply_pixel_mask(td_request *request, td_error *error) {
    td_exchange *exchange = request->exchange;
    int index = td_pixel_mask_input(exchange->signature);
    size_t count;
    td_placement *placements = (td_placement *)td_inputs_placements(request, &count);
    if (index < 0 || !placements || request->inputs[index].type != TD_UNTYPED)
        return TD_OK;
    const td_port *port = &exchange->signature->inputs[index];
    td_shape shape = td_pixel_mask_shape(port, placements, count);
    request->inputs[index].name = port->name;
    TD_TRY(td_input_replace(request, index, &shape, error));
    return td_pixel_mask_fill(placements, &request->inputs[index], error);
}

td_status td_inputs_adapt(td_request *request, td_error *error) {
    const td_signature *signature = request->exchange->signature;
    for (int i = 0; signature && i < signature->input_count; i++)
        TD_TRY(td_input_blame(request, i, adapt(request, i, error), error));
    TD_TRY(td_sound_mask_supply(request, error));
    const td_sounds *sounds = &request->exchange->sounds;
    if (sounds->are_items || request->schedule.windows)
        request->schedule.rows = sounds->window_count;
    else if (signature && sounds->windows && !sounds->is_item && !request->is_split)
        request->schedule.rows = count_rows(signature, request->inputs);
    if (signature)
        TD_TRY(supply_pixel_mask(request, error));
    if (signature && request->texts)
        TD_TRY(td_texts_from_inputs(request, error));
    return request->texts ? td_texts_tokenise(request, error) : TD_OK;
}

const td_placement *td_inputs_placements(const td_request *request, size_t *count) {
    const td_exchange *exchange = request->exchange;
    *count = 0;
    for (int i = 0; exchange->signature && i < exchange->signature->input_count; i++)
        if ((*count = exchange->given[i].placement_count))
            return exchange->given[i].placements;
    return NULL;
}
