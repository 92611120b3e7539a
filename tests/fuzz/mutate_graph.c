/* Mutations of a graph file's shapes, types, scales, constants, attributes and operands. */
#include <cJSON.h>
#include <math.h>
#include <string.h>

#include "engine/graph/op.h"
#include "engine/ops/registry.h"
#include "tests/fuzz/mutate.h"

enum { MOST_ELEMENTS = 600 };

#define MEMBER cJSON_GetObjectItemCaseSensitive

static void set(cJSON *object, const char *name, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    if (!cJSON_IsObject(object) || !cJSON_AddItemToObject(object, name, value))
        cJSON_Delete(value);
}

static cJSON *any_item(const cJSON *list, uint64_t *random) {
    int count = cJSON_GetArraySize(list);
    return count ? cJSON_GetArrayItem(list, (int)fuzz_below(random, (size_t)count)) : NULL;
}

/* Kept to what a graph file can spell. */
static cJSON *new_integer(uint64_t *random) {
    int64_t number = fuzz_integer(random), most = (INT64_C(1) << 53) - 1;
    return cJSON_CreateNumber((double)TD_CLAMP(number, -most, most));
}

static cJSON *new_real(uint64_t *random) {
    double number = fuzz_real(random);
    return isfinite(number) ? cJSON_CreateNumber(number)
                            : cJSON_CreateString(isnan(number) ? "NaN"
                                                 : number < 0  ? "-Infinity"
                                                               : "Infinity");
}

/* Changes, drops or repeats an item. Takes `fresh`. */
static void mutate_list(cJSON *list, cJSON *fresh, uint64_t *random) {
    cJSON *item = any_item(list, random);
    size_t choice = fuzz_below(random, 8);
    if (!cJSON_IsArray(list) || (item && choice == 0)) {
        cJSON_Delete(cJSON_DetachItemViaPointer(list, item));
        cJSON_Delete(fresh);
    } else if (!item || choice == 1) {
        cJSON_AddItemToArray(list, fresh);
    } else {
        cJSON_ReplaceItemViaPointer(list, item, fresh);
    }
}

/* Repeats or cuts a constant's data to suit its shape. */
static void refill(cJSON *tensor) {
    const cJSON *data = MEMBER(tensor, "data"), *size;
    double count = 1;
    cJSON_ArrayForEach(size, MEMBER(tensor, "shape")) count *= size->valuedouble;
    if (!cJSON_IsArray(data) || !(count <= MOST_ELEMENTS && count >= 0))
        return;
    cJSON *fitted = cJSON_CreateArray();
    const cJSON *item = data->child;
    for (int i = 0; i < (int)count; i++) {
        cJSON_AddItemToArray(fitted, item ? cJSON_Duplicate(item, true) : cJSON_CreateNumber(1));
        item = item && item->next ? item->next : data->child;
    }
    set(tensor, "data", fitted);
}

static cJSON *new_size(uint64_t *random) {
    return fuzz_below(random, 4) ? cJSON_CreateNumber((double)fuzz_below(random, 6))
                                 : new_integer(random);
}

/* An empty tensor passes every limit on bytes, however long its other axes are. */
static void hollow_out(cJSON *shape, uint64_t *random) {
    static const double lengths[] = {1, 1, 40000, 1 << 24, 1 << 28};
    cJSON *size, *emptied = any_item(shape, random), *stretched = any_item(shape, random);
    cJSON_ArrayForEach(size, shape) {
        double length = size == stretched ? FUZZ_PICK(random, lengths) : 1;
        if (size == emptied || length > 1)
            cJSON_SetNumberHelper(size, size == emptied ? 0 : length);
    }
}

static cJSON *new_type(uint64_t *random) {
    return cJSON_CreateString(td_types[1 + fuzz_below(random, TD_TYPE_COUNT - 1)].name);
}

static void mutate_scales(cJSON *tensor, uint64_t *random) {
    cJSON *scales = MEMBER(tensor, "scale");
    if (!fuzz_below(random, 4)) {
        cJSON_DeleteItemFromObjectCaseSensitive(tensor, "scale");
        cJSON_DeleteItemFromObjectCaseSensitive(tensor, "zero_point");
        cJSON_DeleteItemFromObjectCaseSensitive(tensor, "axis");
    } else if (!cJSON_IsArray(scales)) {
        set(tensor, "scale", cJSON_Parse("[0.5]"));
    } else {
        int count = cJSON_GetArraySize(scales);
        mutate_list(scales, cJSON_CreateNumber(fabs(fuzz_real(random))), random);
        if (count != cJSON_GetArraySize(scales))
            cJSON_DeleteItemFromObjectCaseSensitive(tensor, "zero_point");
    }
}

static void mutate_tensor(cJSON *tensor, uint64_t *random) {
    size_t choice = fuzz_below(random, 12);
    if (choice < 4 && MEMBER(tensor, "data")) {
        const char *type = cJSON_GetStringValue(MEMBER(tensor, "datatype"));
        bool is_real = type && td_types[td_type_named(type)].is_float;
        mutate_list(MEMBER(tensor, "data"), (is_real ? new_real : new_integer)(random), random);
        refill(tensor);
    } else if (choice < 8 && MEMBER(tensor, "shape")) {
        if (fuzz_below(random, 5))
            mutate_list(MEMBER(tensor, "shape"), new_size(random), random);
        else
            hollow_out(MEMBER(tensor, "shape"), random);
        cJSON_DeleteItemFromObjectCaseSensitive(tensor, "example_shape");
        refill(tensor);
    } else if (choice % 4 == 0) {
        set(tensor, "datatype", new_type(random));
    } else if (choice % 4 == 1 && MEMBER(tensor, "zero_point")) {
        mutate_list(MEMBER(tensor, "zero_point"), new_integer(random), random);
    } else if (choice % 4 == 2 && cJSON_GetArraySize(MEMBER(tensor, "scale")) > 1) {
        set(tensor, fuzz_below(random, 4) ? "axis" : "block", new_size(random));
    } else {
        mutate_scales(tensor, random);
    }
}

/* Sets one of the attributes that the operator reads. */
static void mutate_attribute(cJSON *node, const td_op *op, uint64_t *random) {
    static const char *const words[] = {"SAME", "VALID", "NONE", "RELU", "RELU6", "TANH", "INT64"};
    char name[64] = "";
    size_t seen = 0;
    for (const char *word = op->attributes; word && *word;) {
        size_t length = strcspn(word, " ");
        if (!fuzz_below(random, ++seen) && length < sizeof name)
            ((char *)memcpy(name, word, length))[length] = '\0';
        word += length + (word[length] == ' ');
    }
    if (!seen)
        return;
    cJSON *attributes = MEMBER(node, "attributes"), *old = MEMBER(attributes, name);
    cJSON *fresh = fuzz_below(random, 4) ? new_integer(random) : new_real(random);
    if (cJSON_IsArray(old)) {
        mutate_list(old, fresh, random);
        return;
    }
    set(attributes, name, fresh);
    if (!old && !fuzz_below(random, 4))
        set(attributes, name, cJSON_Parse("[1, 2]"));
    else if (!fuzz_below(random, 8))
        set(attributes, name, cJSON_CreateString(FUZZ_PICK(random, words)));
}

static cJSON *any_tensor(const cJSON *graph, uint64_t *random) {
    const cJSON *node = any_item(MEMBER(graph, "nodes"), random);
    const cJSON *lists[] = {MEMBER(graph, "inputs"),    MEMBER(graph, "inputs"),
                            MEMBER(graph, "constants"), MEMBER(graph, "variables"),
                            MEMBER(node, "outputs"),    MEMBER(node, "intermediates")};
    cJSON *chosen = NULL, *tensor;
    size_t seen = 0;
    for (size_t i = 0; i < TD_COUNT_OF(lists); i++)
        cJSON_ArrayForEach(tensor, lists[i]) chosen = fuzz_below(random, ++seen) ? chosen : tensor;
    return chosen;
}

/* Another operator that takes as many operands. */
static void replace_operator(cJSON *node, uint64_t *random) {
    int count = cJSON_GetArraySize(MEMBER(node, "inputs"));
    const td_op *op, *chosen = NULL;
    for (size_t i = 0, seen = 0; (op = td_op_at(i)); i++)
        if (op->min_inputs <= count && count <= op->max_inputs && !fuzz_below(random, ++seen))
            chosen = op;
    if (chosen) {
        set(node, "op", cJSON_CreateString(chosen->name));
        set(node, "attributes", cJSON_CreateObject());
    }
}

/* An input becomes a constant, or the reverse: operators have a path for each. */
static void move_tensor(cJSON *graph, uint64_t *random) {
    bool to_constant = fuzz_below(random, 2);
    cJSON *from = MEMBER(graph, to_constant ? "inputs" : "constants");
    cJSON *to = MEMBER(graph, to_constant ? "constants" : "inputs"),
          *tensor = any_item(from, random);
    if (!tensor || !cJSON_IsArray(to))
        return;
    cJSON_AddItemToArray(to, cJSON_DetachItemViaPointer(from, tensor));
    cJSON_DeleteItemFromObjectCaseSensitive(tensor, "data");
    if (to_constant)
        set(tensor, "data", cJSON_Parse("[1, 0, 2]"));
    refill(tensor);
}

/* Sizes and types mostly have to agree between operands, so these change them in all at once. */
static void replace_everywhere(cJSON *item, const char *member, const cJSON *old,
                               const cJSON *fresh) {
    cJSON *found = cJSON_IsObject(item) ? MEMBER(item, member) : NULL, *each;
    if (cJSON_IsString(old) && cJSON_Compare(found, old, true))
        set(item, member, cJSON_Duplicate(fresh, false));
    if (cJSON_IsNumber(old) && cJSON_IsArray(found)) {
        cJSON_ArrayForEach(each, found) if (each->valuedouble == old->valuedouble)
            cJSON_SetNumberValue(each, fresh->valuedouble);
        refill(item);
    }
    cJSON_ArrayForEach(each, item) replace_everywhere(each, member, old, fresh);
}

static void mutate_all(cJSON *root, const cJSON *tensor, uint64_t *random) {
    bool of_type = !fuzz_below(random, 3);
    const char *member = of_type ? "datatype" : "shape";
    cJSON *old = MEMBER(tensor, member), *fresh = (of_type ? new_type : new_size)(random);
    old = cJSON_Duplicate(of_type ? old : any_item(old, random), false);
    replace_everywhere(root, member, old, fresh);
    cJSON_Delete(old);
    cJSON_Delete(fresh);
}

static void mutate_once(cJSON *root, uint64_t *random) {
    cJSON *graph = fuzz_below(random, 2) ? any_item(MEMBER(root, "subgraphs"), random) : NULL;
    graph = graph ? graph : root;
    cJSON *node = any_item(MEMBER(graph, "nodes"), random), *tensor = any_tensor(graph, random);
    const char *name = cJSON_GetStringValue(MEMBER(node, "op"));
    const td_op *op = name ? td_op_find(name) : NULL;
    const cJSON *operand = MEMBER(tensor, "name");
    size_t choice = fuzz_below(random, 20);
    if (choice < 4 && op && op->attributes && op->attributes[0])
        mutate_attribute(node, op, random);
    else if (choice == 4)
        replace_operator(node, random);
    else if (choice == 5 || choice == 6)
        mutate_list(MEMBER(node, "inputs"),
                    operand && choice == 5 ? cJSON_Duplicate(operand, false) : cJSON_CreateNull(),
                    random);
    else if (choice == 7 || choice == 8)
        move_tensor(graph, random);
    else if (choice == 9 && operand)
        mutate_list(MEMBER(graph, "outputs"), cJSON_Duplicate(operand, false), random);
    else if (choice >= 10 && choice < 13)
        mutate_all(root, tensor, random);
    else
        mutate_tensor(tensor, random);
}

size_t mutate_graph_file(uint8_t *data, size_t size, size_t capacity, uint64_t *random) {
    cJSON *root = cJSON_ParseWithLength((const char *)data, size);
    if (cJSON_IsObject(root))
        mutate_once(root, random);
    char *text = cJSON_IsObject(root) ? cJSON_PrintUnformatted(root) : NULL;
    size = text && strlen(text) <= capacity ? strlen(text) : 0;
    if (size)
        memcpy(data, text, size);
    cJSON_free(text);
    cJSON_Delete(root);
    return size;
}
