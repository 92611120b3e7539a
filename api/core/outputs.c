/* Puts an output into the form that was asked for: dequantised, as probabilities, or ranked into
 * classes. */
#include <math.h>

#include "api/core/answers.h"
#include "engine/run/cast.h"
#include "media/answers/scores.h"

typedef struct candidate {
    double score;
    size_t index;
} candidate;

/* Ties go to the lower index, and NaN comes last. */
static bool is_worse(candidate a, candidate b) {
    if (isnan(a.score) != isnan(b.score))
        return isnan(a.score);
    return a.score < b.score || (!(a.score > b.score) && a.index > b.index);
}

/* Puts `item` in the hole at the root of a heap that keeps its worst there. */
static void sift_down(candidate *heap, size_t count, size_t hole, candidate item) {
    for (size_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], item))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

/* The `wanted` best of the `count` elements from `first`, best first. */
static void rank(const td_tensor *scores, size_t first, size_t count, candidate *best,
                 size_t wanted) {
    for (size_t i = wanted; i--;)
        sift_down(best, wanted, i, (candidate){td_tensor_real(scores, first + i), i});
    for (size_t i = wanted; i < count; i++) {
        candidate next = {td_tensor_real(scores, first + i), i};
        if (!(next.score <= best[0].score) && is_worse(best[0], next))
            sift_down(best, wanted, 0, next);
    }
    for (size_t end = wanted; end-- > 1;) {
        candidate last = best[end];
        best[end] = best[0];
        sift_down(best, end, 0, last);
    }
}

/* Triton's "value:index:label". */
static td_string describe_class(const td_tensor *scores, size_t first, size_t index,
                                const td_labels *labels, td_pool *pool) {
    td_string label = td_label(labels, index);
    bool is_float = td_types[scores->type].is_float;
    const char *text = td_pool_format(pool, "%.*f:%zu%s%.*s", is_float ? 6 : 0,
                                      td_tensor_real(scores, first + index), index,
                                      label.size ? ":" : "", (int)label.size, label.data);
    return text ? td_text(text) : (td_string){0};
}

/* Otherwise the whole output is ranked, and the classes have no axis of rows. */
static bool ranks_by_row(const td_request *request, const td_output_form *form,
                         const td_shape *shape) {
    const td_signature *signature = request->exchange->signature;
    if (shape->rank == 0)
        return false;
    if (request->schedule.windows)
        return true;
    /* As Triton does, but for the many runs of a fixed batch, which it would refuse. */
    if (request->model->no_batch_axis && form->ranks_as_text)
        return signature->has_fixed_batch && shape->dims[0] > 1;
    /* Clients of a model whose rows are related count on a lone row's classes having no such axis.
     */
    return signature->takes_rows ||
           (shape->rank > 1 && shape->dims[0] > 1 && td_leads_with_rows(signature));
}

static td_status show_classes(td_request *request, const td_output_form *form,
                              td_shown_output *shown, td_error *error) {
    const td_tensor scores = shown->tensor;
    bool has_rows = ranks_by_row(request, form, &scores.shape);
    size_t rows = has_rows ? (size_t)scores.shape.dims[0] : 1;
    size_t count = td_shape_span(&scores.shape, has_rows, scores.shape.rank);
    size_t wanted = TD_MIN(form->classes, count);
    td_type type = form->ranks_as_text ? TD_STRING : scores.type;
    size_t size = td_types[type].size;
    candidate *best = TD_POOL_NEW(&request->pool, candidate, wanted);
    int64_t *indices = TD_POOL_NEW(&request->pool, int64_t, rows * wanted);
    char *data = td_pool_alloc(&request->pool, rows * wanted, size);
    if (!best || !indices || !data)
        return td_fail_memory(error);
    shown->indices = form->ranks_as_text ? NULL : indices;
    shown->tensor = (td_tensor){
        .type = type,
        .shape = has_rows ? TD_SHAPE((int64_t)rows, (int64_t)wanted) : TD_SHAPE((int64_t)wanted),
        .data = data,
    };
    for (size_t row = 0, at = 0; row < rows; row++) {
        size_t first = row * count;
        rank(&scores, first, count, best, wanted);
        for (size_t i = 0; i < wanted; i++, at++) {
            if (!form->ranks_as_text) {
                indices[at] = (int64_t)best[i].index;
                memcpy(data + at * size, (char *)scores.data + (first + best[i].index) * size,
                       size);
                continue;
            }
            td_string *text = (td_string *)data + at;
            *text = describe_class(&scores, first, best[i].index, shown->labels, &request->pool);
            if (!text->data)
                return td_fail_memory(error);
        }
    }
    return TD_OK;
}

static td_status show_values(td_request *request, const td_wanted_output *wanted, td_tensor *tensor,
                             td_error *error) {
    const td_output_form *form = &wanted->form;
    const td_port *port = &request->exchange->signature->outputs[wanted->index];
    *tensor = request->outputs[wanted->index];
    tensor->quant = port->quant;
    /* A second softmax would only flatten the first. */
    bool has_logits = form->is_softmax && port->meaning.kind == TD_MEANS_UNKNOWN;
    bool is_real = form->is_dequantised || (form->classes && !form->ranks_as_text);
    if (form->is_softmax || (is_real && td_is_quantised(tensor->type, &tensor->quant)))
        TD_TRY(td_make_real(tensor, has_logits, &request->pool, error));
    if (has_logits)
        td_make_probabilities(tensor, td_answers_class_axis(request, wanted->index));
    return TD_OK;
}

td_status td_output_show(td_request *request, const td_wanted_output *wanted,
                         td_shown_output *shown, td_error *error) {
    const td_output_form *form = &wanted->form;
    *shown = (td_shown_output){
        .labels = form->ranks_as_text
                      ? &request->model->labels[request->schedule.signature][wanted->index]
                      : td_answers_top_labels(request, wanted->index)};
    TD_TRY(show_values(request, wanted, &shown->tensor, error));
    const td_port_config *config =
        &td_config_of(request->model, request->exchange->signature)->outputs[wanted->index];
    if (config->reshapes && !form->classes && !request->exchange->keeps_model_shapes)
        td_reshape(&shown->tensor.shape, &config->model_shape, &config->shape);
    return form->classes ? show_classes(request, form, shown, error) : TD_OK;
}

void td_request_prefer_text(td_request *request) {
    for (int i = 0; i < request->exchange->wanted_count; i++)
        request->exchange->wanted[i].form.is_binary = false;
}

int td_request_shown_count(const td_request *request) {
    return request->exchange->wanted_count;
}

td_status td_request_show(td_request *request, int position, td_shown_output *shown,
                          td_error *error) {
    const td_wanted_output *wanted = &request->exchange->wanted[position];
    TD_TRY(td_output_show(request, wanted, shown, error));
    shown->tensor.name = wanted->name;
    return TD_OK;
}

static td_status make_block(const td_tensor *tensor, td_pool *pool, td_segment *block,
                            td_error *error) {
    *block = (td_segment){tensor->data, td_tensor_bytes(tensor)};
    if (tensor->type != TD_STRING)
        return TD_OK;
    const td_string *strings = tensor->data;
    size_t count = td_tensor_count(tensor), size = 0;
    for (size_t i = 0; i < count; i++)
        size += sizeof(uint32_t) + strings[i].size;
    char *at = size <= UINT32_MAX ? td_pool_alloc(pool, size, 1) : NULL;
    if (!at)
        return td_fail_memory(error);
    *block = (td_segment){at, size};
    for (size_t i = 0; i < count; i++) {
        at = mempcpy(at, &(uint32_t){(uint32_t)strings[i].size}, sizeof(uint32_t));
        if (strings[i].size)
            at = mempcpy(at, strings[i].data, strings[i].size);
    }
    return TD_OK;
}

td_status td_output_block(td_request *request, const td_wanted_output *wanted,
                          const td_tensor *tensor, td_segment *block, td_error *error) {
    TD_TRY(make_block(tensor, &request->pool, block, error));
    td_status status =
        wanted->span.region ? td_span_write(&wanted->span, block->data, block->size, error) : TD_OK;
    if (status != TD_OK)
        td_error_prefix(error, "output '%s'", wanted->name);
    return status;
}
