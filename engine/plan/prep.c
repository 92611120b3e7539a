/* What an operator's prepare function may ask of the planner. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "engine/graph/runtime.h"
#include "engine/plan/step.h"

static const td_slot *input_slot(const td_prep *prep, int index) {
    return index < prep->input_count ? td_slot_of(prep->context->step->inputs[index]) : NULL;
}

bool td_prep_is_constant(const td_prep *prep, int index) {
    const td_slot *slot = input_slot(prep, index);
    return slot && td_slot_is_known(slot);
}

bool td_prep_is_variable(const td_prep *prep, int index) {
    const td_slot *slot = input_slot(prep, index);
    return slot && slot->value->is_variable;
}

const td_tensor *td_prep_intermediate(const td_prep *prep, int index) {
    if (index >= prep->node->intermediate_count)
        return NULL;
    return &prep->context->scope->subgraph->values[prep->node->intermediates[index]].tensor;
}

const td_shape *td_prep_declared_shape(const td_prep *prep, int index) {
    const td_value *value = td_slot_of(prep->context->step->outputs[index])->value;
    return value->tensor.shape.rank > 0 && !value->free_axes ? &value->tensor.shape : NULL;
}

const td_subgraph *td_prep_subgraph(const td_prep *prep, int64_t index) {
    const td_graph *graph = &prep->context->scope->program->graph;
    return index >= 0 && index < graph->subgraph_count ? &graph->subgraphs[index] : NULL;
}

td_status td_tensor_define(td_tensor *tensor, td_type type, const td_shape *shape,
                           td_error *error) {
    if (tensor->type != TD_UNTYPED && tensor->type != type)
        return td_fail(error, TD_INVALID, "tensor '%s' is declared %s; expected %s", tensor->name,
                       td_types[tensor->type].name, td_types[type].name);
    TD_TRY(td_shape_check(shape, error));
    tensor->type = type;
    tensor->shape = *shape;
    return TD_OK;
}

td_status td_prep_output(td_prep *prep, int index, td_type type, const td_shape *shape) {
    TD_TRY(td_tensor_define(prep->outputs[index], type, shape, prep->error));
    size_t bytes = td_tensor_bytes(prep->outputs[index]);
    size_t limit = prep->context->scope->program->limits.run_bytes;
    if (bytes > limit)
        return td_fail(prep->error, TD_OVER_LIMIT, "shape %s takes %zu bytes; a run's limit is %zu",
                       td_shape_text(shape).text, bytes, limit);
    return TD_OK;
}

void *td_prep_alloc(td_prep *prep, size_t count, size_t size) {
    const td_scope *scope = prep->context->scope;
    size_t bytes, limit = scope->program->limits.run_bytes;
    if (!td_size_mul(count, size, &bytes) || bytes > limit || scope->pool->bytes > limit - bytes) {
        td_error_set(prep->error, TD_OVER_LIMIT, "its tables pass a run's limit of %zu bytes",
                     limit);
        return NULL;
    }
    void *memory = td_pool_alloc(scope->pool, count, size);
    if (!memory)
        (void)td_fail_memory(prep->error);
    return memory;
}

static bool can_share(const td_prep *prep) {
    for (int i = 0; i < prep->input_count; i++) {
        const td_slot *slot = input_slot(prep, i);
        if (slot && slot->storage != TD_CONSTANT &&
            (slot->storage == TD_FOLDED || td_op_reads_value(prep->op, i)))
            return false;
    }
    return prep->context->step->shared != NULL;
}

const void *td_prep_shared(td_prep *prep, int slot, size_t bytes,
                           void (*fill)(void *memory, const void *context), const void *context) {
    if (can_share(prep))
        return td_program_share(prep->context->scope->program, prep->context->step->shared, slot,
                                bytes, fill, context, prep->error);
    void *memory = td_prep_alloc(prep, bytes, 1);
    if (memory)
        fill(memory, context);
    return memory;
}

void td_prep_release(td_prep *prep, int index) {
    if (can_share(prep))
        td_program_release(prep->context->scope->program, input_slot(prep, index)->value);
}

TD_PRINTF(3, 4) static void reject(td_prep *prep, const char *name, const char *format, ...) {
    td_error *error = &prep->context->attribute_error;
    if (error->status != TD_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(error, TD_INVALID, format, arguments);
    va_end(arguments);
    td_error_prefix(error, "attribute '%s'", name);
}

size_t td_attr_ints(td_prep *prep, const char *name, int64_t *values, size_t capacity) {
    const td_attr *attr = td_node_attr(prep->node, name);
    if (!attr || !attr->count)
        return 0;
    if (attr->kind != TD_ATTR_INTS || attr->count > capacity) {
        reject(prep, name, capacity == 1 ? "expected an integer" : "expected up to %zu integers",
               capacity);
        return 0;
    }
    memcpy(values, attr->ints, attr->count * sizeof *values);
    return attr->count;
}

size_t td_attr_reals(td_prep *prep, const char *name, double *values, size_t capacity) {
    const td_attr *attr = td_node_attr(prep->node, name);
    if (!attr)
        return 0;
    if ((attr->kind != TD_ATTR_INTS && attr->kind != TD_ATTR_REALS) || attr->count > capacity) {
        reject(prep, name, capacity == 1 ? "expected a number" : "expected up to %zu numbers",
               capacity);
        return 0;
    }
    for (size_t i = 0; i < attr->count; i++)
        values[i] = attr->kind == TD_ATTR_INTS ? (double)attr->ints[i] : attr->reals[i];
    return attr->count;
}

int64_t td_attr_int(td_prep *prep, const char *name, int64_t fallback, int64_t min, int64_t max) {
    int64_t value;
    if (!td_attr_ints(prep, name, &value, 1))
        return fallback;
    if (value >= min && value <= max)
        return value;
    reject(prep, name, "it is %" PRId64 "; expected %" PRId64 " to %" PRId64, value, min, max);
    return fallback;
}

bool td_attr_flag(td_prep *prep, const char *name, bool fallback) {
    return td_attr_int(prep, name, fallback, INT64_MIN, INT64_MAX) != 0;
}

double td_attr_real(td_prep *prep, const char *name, double fallback) {
    double value = fallback;
    td_attr_reals(prep, name, &value, 1);
    if (!isnan(value) || isnan(fallback))
        return value;
    reject(prep, name, "it is NaN; expected a number");
    return fallback;
}

const char *td_attr_text(td_prep *prep, const char *name, const char *fallback) {
    const td_attr *attr = td_node_attr(prep->node, name);
    if (attr && attr->kind != TD_ATTR_TEXT)
        reject(prep, name, "expected text");
    return attr && attr->kind == TD_ATTR_TEXT ? attr->text : fallback;
}

int td_attr_choice(td_prep *prep, const char *name, const char *choices, int fallback) {
    const td_attr *attr = td_node_attr(prep->node, name);
    if (!attr)
        return fallback;
    const char *word = choices;
    for (int position = 0; attr->kind == TD_ATTR_TEXT && *word; position++) {
        size_t length = strcspn(word, " ");
        if (strncasecmp(word, attr->text, length) == 0 && attr->text[length] == '\0')
            return position;
        word += length + (word[length] == ' ');
    }
    reject(prep, name, "it is '%s'; expected one of %s",
           attr->kind == TD_ATTR_TEXT ? attr->text : "a number", choices);
    return fallback;
}
