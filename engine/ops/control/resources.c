/* Variables and hash tables. A handle is the name of a block of state, and its first byte says
 * which of the two the block is. Strings in a block point into that block. */
#include <stdio.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/keys.h"

/* The places of the inputs. */
enum { HANDLE, KEYS, VALUES, DEFAULT = VALUES, ASSIGNED = KEYS };

enum { VARIABLE = 'v', TABLE = 't' };

/* ---- Handles ---- */

typedef struct handle_name {
    char kind;
    const char *container, *name;
    size_t size;
} handle_name;

static void write_name(void *memory, const void *context) {
    const handle_name *parts = context;
    snprintf(memory, parts->size + 1, "%c%s%s%s", parts->kind, parts->container,
             parts->container[0] ? "/" : "", parts->name);
}

static td_status give_handle(td_run *run) {
    *(td_string *)run->outputs[0]->data = *(const td_string *)run->params;
    return TD_OK;
}

static td_status plan_handle(td_prep *prep, char kind, const char *container, const char *name) {
    handle_name parts = {kind, container, name,
                         1 + strlen(container) + (container[0] != '\0') + strlen(name)};
    TD_PARAMS(prep, td_string, handle);
    /* A subgraph may return the handle, so the name has to outlive this plan. */
    *handle = (td_string){td_prep_shared(prep, 0, parts.size + 1, write_name, &parts), parts.size};
    if (!handle->data)
        return prep->error->status;
    prep->action.run = give_handle;
    return td_prep_output(prep, 0, TD_RESOURCE, &(td_shape){0});
}

static td_status prepare_var_handle(td_prep *prep) {
    return plan_handle(prep, VARIABLE, td_attr_text(prep, "container", ""),
                       td_attr_text(prep, "shared_name", ""));
}

static td_status prepare_hashtable(td_prep *prep) {
    char id[24];
    snprintf(id, sizeof id, "%" PRId64, td_attr_int(prep, "table_id", 0, INT64_MIN, INT64_MAX));
    return plan_handle(prep, TABLE, "", id);
}

static td_status read_handle(td_run *run, char kind, td_string *name) {
    *name = *(const td_string *)run->inputs[HANDLE]->data;
    if (!name->size || name->data[0] != kind)
        return td_run_fail(run, "'%s' is not the handle of a %s", run->inputs[HANDLE]->name,
                           kind == TABLE ? "hash table" : "variable");
    return TD_OK;
}

/* For an operator whose input 0 is a handle. */
static td_status plan_access(td_prep *prep, td_run_fn *run) {
    prep->action.run = run;
    return td_expect_scalar(prep, prep->inputs[HANDLE], TD_RESOURCE);
}

/* ---- Tensors in blocks ---- */

/* Keeps whatever follows aligned. */
static size_t packed_bytes(const td_tensor *tensor) {
    return td_round_up(td_tensor_bytes(tensor) + td_tensor_text_bytes(tensor), sizeof(td_string));
}

static td_tensor pack(const td_tensor *tensor, void *memory) {
    td_tensor copy = *tensor;
    copy.data = memory;
    td_tensor_fill(&copy, tensor->data, (char *)memory + td_tensor_bytes(tensor));
    return copy;
}

/* ---- Variables: a td_tensor, then its elements ---- */

static td_status assign_variable(td_run *run) {
    td_string name;
    TD_TRY(read_handle(run, VARIABLE, &name));
    td_tensor *stored =
        td_run_store(run, name, sizeof *stored + packed_bytes(run->inputs[ASSIGNED]));
    if (!stored)
        return run->error->status;
    *stored = pack(run->inputs[ASSIGNED], stored + 1);
    return TD_OK;
}

static td_status prepare_assign_variable(td_prep *prep) {
    return plan_access(prep, assign_variable);
}

static td_status read_variable(td_run *run) {
    td_string name;
    TD_TRY(read_handle(run, VARIABLE, &name));
    const td_tensor *stored = td_run_load(run, name, &(size_t){0});
    if (!stored)
        return td_run_fail(run, "variable '%.*s' is read before it is assigned",
                           (int)TD_MIN(name.size - 1, 200), name.data + 1);
    TD_TRY(td_run_output(run, 0, stored->type, &stored->shape));
    /* Strings are copied, because the next assignment ends the block. */
    char *text = NULL;
    if (stored->type == TD_STRING && !(text = td_run_alloc(run, td_tensor_text_bytes(stored), 1)))
        return run->error->status;
    td_tensor_fill(run->outputs[0], stored->data, text);
    return TD_OK;
}

static td_status prepare_read_variable(td_prep *prep) {
    const td_shape *shape = td_prep_declared_shape(prep, 0);
    td_type type = prep->outputs[0]->type;
    prep->action.outputs_are_set = shape && type != TD_UNTYPED;
    if (prep->action.outputs_are_set)
        TD_TRY(td_prep_output(prep, 0, type, shape));
    return plan_access(prep, read_variable);
}

/* ---- Hash tables, which are filled once and never change ---- */

typedef struct table {
    td_tensor keys, values;
    td_key sorted[]; /* Then the elements of the two. */
} table;

static td_status import_table(td_run *run) {
    const td_tensor *keys = run->inputs[KEYS], *values = run->inputs[VALUES];
    td_string name;
    TD_TRY(read_handle(run, TABLE, &name));
    if (td_run_load(run, name, &(size_t){0}))
        return TD_OK;
    size_t keys_at = sizeof(table) + td_tensor_count(keys) * sizeof(td_key);
    size_t values_at = keys_at + packed_bytes(keys);
    table *self = td_run_store(run, name, values_at + packed_bytes(values));
    if (!self)
        return run->error->status;
    self->keys = pack(keys, (char *)self + keys_at);
    self->values = pack(values, (char *)self + values_at);
    td_sort_keys(&self->keys, self->sorted);
    return TD_OK;
}

static td_status prepare_import(td_prep *prep) {
    TD_TRY(td_expect_type(prep, prep->inputs[VALUES], TD_TYPES_ANY));
    TD_TRY(td_expect_shape(prep, prep->inputs[VALUES], &prep->inputs[KEYS]->shape));
    return plan_access(prep, import_table);
}

static td_status find_in_table(td_run *run) {
    const td_tensor *queries = run->inputs[KEYS], *fallback = run->inputs[DEFAULT];
    td_string name;
    TD_TRY(read_handle(run, TABLE, &name));
    const table *self = td_run_load(run, name, &(size_t){0});
    if (!self)
        return td_run_fail(run, "the table is searched before it is filled");
    if (self->keys.type != queries->type || self->values.type != fallback->type)
        return td_run_fail(run, "the table maps %s to %s; expected %s to %s",
                           td_types[self->keys.type].name, td_types[self->values.type].name,
                           td_types[queries->type].name, td_types[fallback->type].name);
    size_t size = td_element_size(fallback), entries = td_tensor_count(&self->keys);
    for (size_t i = 0, count = td_tensor_count(queries); i < count; i++) {
        const td_key *key = td_find_key(self->sorted, entries, queries, i);
        memcpy((char *)run->outputs[0]->data + i * size,
               key ? (char *)self->values.data + key->position * size : fallback->data, size);
    }
    return TD_OK;
}

static td_status prepare_find(td_prep *prep) {
    const td_tensor *fallback = prep->inputs[DEFAULT];
    TD_TRY(td_expect_scalar(prep, fallback, fallback->type));
    TD_TRY(td_output_from(prep, 0, fallback, &prep->inputs[KEYS]->shape));
    return plan_access(prep, find_in_table);
}

static td_status count_entries(td_run *run) {
    td_string name;
    TD_TRY(read_handle(run, TABLE, &name));
    const table *self = td_run_load(run, name, &(size_t){0});
    int64_t distinct = 0;
    for (size_t i = 0, count = self ? td_tensor_count(&self->keys) : 0; i < count; i++)
        distinct += i == 0 || !td_keys_equal(&self->sorted[i - 1], &self->sorted[i]);
    td_store_index(run->outputs[0], 0, distinct);
    return TD_OK;
}

static td_status prepare_size(td_prep *prep) {
    TD_TRY(td_index_output(prep, 0, TD_INT64, &TD_SHAPE(1)));
    return plan_access(prep, count_entries);
}

#define KEYED .types = TD_TYPES_INDEX | TD_TYPE(STRING), .typed_input = KEYS
#define WRITES TD_NO_OUTPUTS, .flags = TD_OP_EFFECTS | TD_OP_WRITES_STATE

const td_op td_resources_ops[] = {
    {"VAR_HANDLE", prepare_var_handle, .flags = TD_OP_EFFECTS,
     .attributes = "container shared_name", .operands = "-> variable"},
    {"ASSIGN_VARIABLE", prepare_assign_variable, TD_OPERANDS(2, 2), WRITES, .types = TD_TYPES_ANY,
     .typed_input = ASSIGNED, .attributes = "", .operands = "variable, x ->",
     .note = "The value lasts until the request ends, or its sequence if it has one."},
    {"READ_VARIABLE", prepare_read_variable, TD_OPERANDS(1, 1), .types = TD_TYPE(RESOURCE),
     .flags = TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN, .attributes = "", .operands = "variable -> y"},
    {"HASHTABLE", prepare_hashtable, .flags = TD_OP_EFFECTS, .attributes = "table_id",
     .operands = "-> table"},
    {"HASHTABLE_IMPORT", prepare_import, TD_OPERANDS(3, 3), WRITES, KEYED, .attributes = "",
     .operands = "table, keys, values ->",
     .note = "Only the first import counts, and the first of equal keys."},
    {"HASHTABLE_FIND", prepare_find, TD_OPERANDS(3, 3), KEYED, .flags = TD_OP_EFFECTS,
     .attributes = "", .operands = "table, keys, default -> values"},
    {"HASHTABLE_SIZE", prepare_size, TD_OPERANDS(1, 1), .types = TD_TYPE(RESOURCE),
     .flags = TD_OP_EFFECTS, .attributes = "", .operands = "table -> size"},
    {0},
};
