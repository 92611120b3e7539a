#include "server/repository/ensemble.h"

#include <search.h>

#include "api/core/photo.h"
#include "media/image/pixels.h"
#include "server/repository/config_tensors.h"
#include "server/repository/servable.h"

/* One of the ensemble's names. */
typedef struct tensor {
    const char *name;
    td_ensemble_source source;
    const td_port *port;
    td_shape shape;
    bool is_used, is_optional;
    struct tensor *next;
} tensor;

typedef struct maker {
    const td_model_config *config;
    td_ensemble *made;
    void *by_name; /* A tsearch tree. */
    tensor *tensors;
    td_pool *pool, scratch;
    td_error *error;
} maker;

const td_pbtxt *td_ensemble_first_step(const td_model_config *config) {
    return td_pbtxt_member(td_pbtxt_member(&config->root, "ensemble_scheduling"), "step");
}

int64_t td_ensemble_step_version(const td_pbtxt *step) {
    uint64_t version = td_pbtxt_number_or(td_pbtxt_member(step, "model_version"), UINT64_MAX);
    return version > INT64_MAX ? -1 : (int64_t)version;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const tensor *)a)->name, ((const tensor *)b)->name);
}

static void keep(void *item) {
    (void)item;
}

static const td_presentation *model_of(const td_ensemble_step *step) {
    return &step->member->presentation;
}

static const td_signature *signature_of(const td_ensemble_step *step) {
    return &model_of(step)->info->signatures[step->signature];
}

static td_status define(maker *self, tensor fresh) {
    fresh.next = self->tensors;
    tensor *copy = td_pool_copy(&self->scratch, &fresh, 1, sizeof fresh);
    tensor **node = copy ? tsearch(copy, &self->by_name, compare_names) : NULL;
    if (!node)
        return td_fail_memory(self->error);
    if (*node != copy)
        return td_fail(self->error, TD_INVALID, "tensor '%.100s' has two sources", fresh.name);
    self->tensors = copy;
    return TD_OK;
}

static td_status use(maker *self, const char *name, tensor **found) {
    tensor **node = tfind(&(tensor){.name = name}, &self->by_name, compare_names);
    if (!node)
        return td_fail(self->error, TD_INVALID,
                       "tensor '%.100s' is neither an input nor any step's output", name);
    (*found = *node)->is_used = true;
    return TD_OK;
}

static td_status mismatch(maker *self, const tensor *given, const td_port *port,
                          const td_shape *shape) {
    return td_fail(self->error, TD_INVALID, "tensor '%.100s' is %s %s, but '%s' is %s %s",
                   given->name, td_types[given->port->type].name, td_shape_text(&given->shape).text,
                   port->name, td_types[port->type].name, td_shape_text(shape).text);
}

static td_status read_ports(maker *self, const char *role, td_port **ports, int *count) {
    int64_t rows = self->config->max_batch.value ? TD_ANY_SIZE : 0;
    size_t room = td_pbtxt_count(&self->config->root, role);
    if (!room)
        return td_fail(self->error, TD_INVALID, "an ensemble needs an %s", role);
    if (!(*ports = TD_POOL_NEW(self->pool, td_port, room)))
        return td_fail_memory(self->error);
    TD_PBTXT_EACH (entry, &self->config->root, role) {
        td_port *port = &(*ports)[(*count)++];
        td_string name = td_text(td_pbtxt_value(entry, "name"));
        if (!name.size || (port->type = td_config_type(entry)) == TD_UNTYPED ||
            port->type > TD_STRING)
            return td_fail(self->error, TD_INVALID,
                           "line %zu: an ensemble's %s needs a name and a data_type", entry->line,
                           role);
        const td_pbtxt *reshape = td_pbtxt_member(entry, "reshape");
        if (!(port->name = td_pool_string(self->pool, name.data, name.size)))
            return td_fail_memory(self->error);
        TD_TRY(td_config_shape(reshape ? reshape : entry, reshape ? "shape" : "dims", rows,
                               &port->shape, self->error));
        port->example = port->shape;
        for (int axis = 0; axis < port->shape.rank; axis++)
            port->example.dims[axis] =
                port->shape.dims[axis] == TD_ANY_SIZE ? 1 : port->shape.dims[axis];
    }
    return TD_OK;
}

static td_status define_inputs(maker *self) {
    td_signature *signature = &self->made->signature;
    td_port *ports;
    TD_TRY(read_ports(self, "input", &ports, &signature->input_count));
    signature->inputs = ports;
    int i = 0;
    TD_PBTXT_EACH (entry, &self->config->root, "input") {
        TD_TRY(define(
            self, (tensor){ports[i].name,
                           {TD_FROM_REQUEST, i},
                           &ports[i],
                           ports[i].shape,
                           .is_optional = td_pbtxt_is_true(td_pbtxt_member(entry, "optional"))}));
        i++;
    }
    return TD_OK;
}

/* The first signature that has every input that the step names, or else the default. */
static int choose_signature(const td_model_info *info, const td_pbtxt *written) {
    int best = 0, fewest = INT32_MAX, index;
    for (int i = 0; i < info->signature_count; i++) {
        const td_signature *signature = &info->signatures[i];
        bool has_all = signature->input_count < fewest;
        TD_PBTXT_EACH (pair, written, "input_map") {
            has_all =
                has_all && td_config_port(pair, "key", signature->inputs, signature->input_count,
                                          &index, &(td_error){0}) == TD_OK;
        }
        if (has_all) {
            best = i;
            fewest = signature->input_count;
        }
    }
    return best;
}

static td_status define_outputs(maker *self, int index, const td_pbtxt *written) {
    td_ensemble_step *step = &self->made->steps[index];
    step->signature = choose_signature(model_of(step)->info, written);
    const td_signature *signature = signature_of(step);
    const td_port_config *configs = td_config_of(model_of(step), signature)->outputs;
    bool *is_mapped = TD_POOL_NEW(&self->scratch, bool, (size_t)signature->output_count);
    if (!is_mapped)
        return td_fail_memory(self->error);
    if (!td_pbtxt_member(written, "output_map"))
        return td_fail(self->error, TD_INVALID, "it has no output_map");
    TD_PBTXT_EACH (pair, written, "output_map") {
        int port;
        TD_TRY(td_config_port(pair, "key", signature->outputs, signature->output_count, &port,
                              self->error));
        const td_port *output = &signature->outputs[port];
        if (is_mapped[port])
            return td_fail(self->error, TD_INVALID, "output '%s' is mapped twice", output->name);
        is_mapped[port] = true;
        TD_TRY(define(self, (tensor){td_text(td_pbtxt_value(pair, "value")).data,
                                     {index, port},
                                     output,
                                     .shape = configs[port].has_shape ? configs[port].shape
                                                                      : output->shape}));
    }
    return TD_OK;
}

/* What a client could send to that input, short of numbers to be quantised. */
static bool suits(const tensor *given, const td_port *port, const td_port_config *config,
                  bool is_text, const td_sound_recipe *sound) {
    td_shape shape = given->shape;
    if (given->port->type == TD_STRING && port->type != TD_STRING)
        return shape.rank == 1 &&
               (td_image_layout_of(&port->shape, &(td_image_layout){0}) ||
                (sound->rate && td_sound_layout_of(&port->shape, sound, &(td_sound_layout){0})));
    if (given->port->type != port->type)
        return false;
    if (port->has_any_rank || (given->port->has_any_rank && shape.rank == 1) ||
        (config->has_shape && td_shapes_agree(&shape, &config->shape)))
        return true;
    if ((is_text || port->shape.rank == 0) && shape.rank == port->shape.rank + 1 &&
        shape.dims[shape.rank - 1] == 1)
        shape.rank--;
    return td_shapes_agree(&shape, &port->shape);
}

static td_status connect_inputs(maker *self, int index, const td_pbtxt *written) {
    td_ensemble_step *step = &self->made->steps[index];
    const td_signature *signature = signature_of(step);
    const td_port_config *configs = td_config_of(model_of(step), signature)->inputs;
    if (!(step->inputs =
              TD_POOL_NEW(self->pool, td_ensemble_source, (size_t)signature->input_count)))
        return td_fail_memory(self->error);
    for (int i = 0; i < signature->input_count; i++)
        step->inputs[i].step = TD_FROM_NOWHERE;
    TD_PBTXT_EACH (pair, written, "input_map") {
        int i;
        tensor *given;
        TD_TRY(td_config_port(pair, "key", signature->inputs, signature->input_count, &i,
                              self->error));
        TD_TRY(use(self, td_text(td_pbtxt_value(pair, "value")).data, &given));
        const td_port *port = &signature->inputs[i];
        if (step->inputs[i].step != TD_FROM_NOWHERE)
            return td_fail(self->error, TD_INVALID, "input '%s' is mapped twice", port->name);
        if (!suits(given, port, &configs[i], td_takes_text(model_of(step), signature),
                   &model_of(step)->declared.sound))
            return mismatch(self, given, port,
                            configs[i].has_shape ? &configs[i].shape : &port->shape);
        if (given->is_optional && !configs[i].is_optional)
            return td_fail(self->error, TD_INVALID, "'%s' is optional, but input '%s' is not",
                           given->name, port->name);
        step->inputs[i] = given->source;
    }
    for (int i = 0; i < signature->input_count; i++)
        if (step->inputs[i].step == TD_FROM_NOWHERE && !configs[i].is_optional &&
            !configs[i].is_supplied && i != td_pixel_mask_input(signature))
            return td_fail(self->error, TD_INVALID, "input '%s' is not in its input_map",
                           signature->inputs[i].name);
    return TD_OK;
}

static td_status for_each_step(maker *self, td_status (*act)(maker *, int, const td_pbtxt *)) {
    const td_pbtxt *written = td_ensemble_first_step(self->config);
    for (int i = 0; written; i++, written = td_pbtxt_find(written->next, "step")) {
        td_status status = act(self, i, written);
        if (status != TD_OK) {
            td_error_prefix(self->error, "step %d ('%s')", i,
                            model_of(&self->made->steps[i])->name);
            return status;
        }
    }
    return TD_OK;
}

static td_status connect_outputs(maker *self) {
    td_ensemble *made = self->made;
    td_port *ports;
    TD_TRY(read_ports(self, "output", &ports, &made->signature.output_count));
    made->signature.outputs = ports;
    if (!(made->outputs =
              TD_POOL_NEW(self->pool, td_ensemble_source, (size_t)made->signature.output_count)))
        return td_fail_memory(self->error);
    for (int i = 0; i < made->signature.output_count; i++) {
        tensor *given;
        TD_TRY(use(self, ports[i].name, &given));
        if (given->source.step == TD_FROM_REQUEST)
            return td_fail(self->error, TD_INVALID, "'%s' is already an input or output",
                           given->name);
        if (given->port->type != ports[i].type ||
            !(given->port->has_any_rank || td_shapes_agree(&given->shape, &ports[i].shape)))
            return mismatch(self, given, &ports[i], &ports[i].shape);
        ports[i].quant = given->port->quant;
        ports[i].meaning = given->port->meaning;
        made->outputs[i] = given->source;
        given->source.step = TD_FROM_REQUEST; /* The steps have all been connected. */
    }
    return TD_OK;
}

typedef enum visit { UNSEEN, ON_PATH, PLACED } visit;

static td_status place_step(maker *self, int index, visit *visits, int *placed) {
    const td_ensemble_step *step = &self->made->steps[index];
    if (visits[index] == ON_PATH)
        return td_fail(self->error, TD_INVALID,
                       "the steps form a circle: step %d ('%s') needs its own output", index,
                       model_of(step)->name);
    if (visits[index] == PLACED)
        return TD_OK;
    visits[index] = ON_PATH;
    for (int i = 0; i < signature_of(step)->input_count; i++)
        if (step->inputs[i].step >= 0)
            TD_TRY(place_step(self, step->inputs[i].step, visits, placed));
    visits[index] = PLACED;
    self->made->order[(*placed)++] = index;
    return TD_OK;
}

static td_status take_members(maker *self, td_servable *const *members, size_t count) {
    td_ensemble *made = self->made;
    if (!count)
        return td_fail(self->error, TD_INVALID, "ensemble_scheduling has no step");
    made->steps = TD_POOL_NEW(self->pool, td_ensemble_step, count);
    made->order = TD_POOL_NEW(self->pool, int, count);
    if (!made->steps || !made->order)
        return td_fail_memory(self->error);
    for (size_t i = 0; i < count; i++) {
        const td_ensemble *inner = members[i]->ensemble;
        const td_queue_settings *queue = &members[i]->queue.settings;
        made->steps[made->step_count++].member = members[i];
        made->total_steps += 1 + (inner ? inner->total_steps : 0);
        made->depth = TD_MAX(made->depth, 1 + (inner ? inner->depth : 0));
        if (made->total_steps > TD_MAX_ENSEMBLE_STEPS || made->depth > TD_MAX_ENSEMBLE_DEPTH)
            return td_fail(
                self->error, TD_OVER_LIMIT,
                "with the ensembles in it, it has more than %d steps or nests more than %d deep",
                TD_MAX_ENSEMBLE_STEPS, TD_MAX_ENSEMBLE_DEPTH);
        if (queue->is_stateful)
            made->sequence_idle_us =
                TD_MAX(made->sequence_idle_us,
                       queue->sequence_idle_us ? queue->sequence_idle_us : UINT64_MAX);
        made->is_stateful |= queue->is_stateful;
    }
    made->sequence_idle_us = made->sequence_idle_us == UINT64_MAX ? 0 : made->sequence_idle_us;
    return TD_OK;
}

static td_status make(maker *self, td_servable *const *members) {
    size_t count =
        td_pbtxt_count(td_pbtxt_member(&self->config->root, "ensemble_scheduling"), "step");
    visit *visits = TD_POOL_NEW(&self->scratch, visit, count);
    if (!visits || !self->made)
        return td_fail_memory(self->error);
    self->made->signature =
        (td_signature){.name = "serving_default", .takes_rows = self->config->max_batch.value > 0};
    TD_TRY(take_members(self, members, count));
    TD_TRY(define_inputs(self));
    TD_TRY(for_each_step(self, define_outputs));
    TD_TRY(for_each_step(self, connect_inputs));
    for (int i = 0, placed = 0; i < self->made->step_count; i++)
        TD_TRY(place_step(self, i, visits, &placed));
    TD_TRY(connect_outputs(self));
    for (const tensor *next = self->tensors; next; next = next->next)
        if (!next->is_used)
            return td_fail(self->error, TD_INVALID, "tensor '%.100s' is never used", next->name);
    return TD_OK;
}

td_status td_ensemble_make(const td_model_config *config, td_servable *const *members,
                           td_pool *pool, td_ensemble **ensemble, td_error *error) {
    maker self = {config, TD_POOL_NEW(pool, td_ensemble, 1), .pool = pool, .error = error};
    td_status status = make(&self, members);
    tdestroy(self.by_name, keep);
    td_pool_clear(&self.scratch);
    *ensemble = status == TD_OK ? self.made : NULL;
    return status;
}

void td_ensemble_present(const td_ensemble *ensemble, const td_model_config *config,
                         td_presentation *presentation) {
    td_port_config *input = presentation->configs->inputs;
    TD_PBTXT_EACH (entry, &config->root, "input") {
        input++->is_optional = td_pbtxt_is_true(td_pbtxt_member(entry, "optional"));
    }
    td_labels *labels = (td_labels *)presentation->labels[0];
    for (int i = 0; i < ensemble->signature.output_count; i++) {
        const td_ensemble_step *step = &ensemble->steps[ensemble->outputs[i].step];
        if (!labels[i].count)
            labels[i] = model_of(step)->labels[step->signature][ensemble->outputs[i].port];
    }
}
