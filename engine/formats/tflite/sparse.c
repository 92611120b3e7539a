/* Sparse constants. The axes, some split into blocks, are stored as a tree with a level for each.
 * A dense level has every child; a sparse one lists its children as compressed sparse rows do. */
#include <string.h>

#include "engine/formats/tflite/reader.h"

enum { SPARSITY_ORDER, SPARSITY_BLOCK_MAP, SPARSITY_LEVELS };
enum { LEVEL_FORMAT, LEVEL_DENSE_SIZE, LEVEL_SEGMENTS_TAG, LEVEL_INDICES_TAG = 4 };
enum { FORMAT_DENSE };

typedef struct level {
    size_t size, stride; /* In elements of the dense tensor. */
    bool is_sparse;
    td_fb_vector segments, indices;
} level;

typedef struct tree {
    level levels[2 * TD_MAX_RANK];
    size_t depth;
    const char *values;
    size_t value_count, element_bytes;
    char *dense;
} tree;

static td_fb_vector index_vector(td_fb_table entry, int tag_slot) {
    static const size_t widths[] = {4, 4, 2, 1};
    size_t width = widths[td_fb_uint(entry, tag_slot, 1) % TD_COUNT_OF(widths)];
    return td_fb_list(td_fb_child(entry, tag_slot + 1), 0, width);
}

static bool read_levels(td_fb_table sparsity, const td_shape *shape, tree *t) {
    td_fb_vector order = td_fb_list(sparsity, SPARSITY_ORDER, 4);
    td_fb_vector block_map = td_fb_list(sparsity, SPARSITY_BLOCK_MAP, 4);
    td_fb_vector entries = td_fb_tables(sparsity, SPARSITY_LEVELS);
    size_t rank = (size_t)shape->rank;
    t->depth = rank + block_map.count;
    if (block_map.count > rank || order.count != t->depth || entries.count != t->depth)
        return false;
    /* The tensor's axes come first, then one for the inside of each block. */
    level *of_axis[TD_COUNT_OF(t->levels)] = {0};
    for (size_t i = 0; i < t->depth; i++) {
        size_t axis = td_fb_uint_item(order, i);
        if (axis >= t->depth || of_axis[axis])
            return false;
        td_fb_table entry = td_fb_table_item(entries, i);
        of_axis[axis] = &t->levels[i];
        t->levels[i] = (level){
            .size =
                axis < rank ? (size_t)shape->dims[axis] : td_fb_uint(entry, LEVEL_DENSE_SIZE, 4),
            .stride = axis < rank ? td_shape_span(shape, (int)axis + 1, shape->rank) : 0,
            .is_sparse = td_fb_uint(entry, LEVEL_FORMAT, 1) != FORMAT_DENSE,
            .segments = index_vector(entry, LEVEL_SEGMENTS_TAG),
            .indices = index_vector(entry, LEVEL_INDICES_TAG),
        };
    }
    for (size_t i = 0; i < block_map.count; i++) {
        size_t axis = td_fb_uint_item(block_map, i);
        level *inner = of_axis[rank + i], *outer = axis < rank ? of_axis[axis] : NULL;
        if (!inner || !outer || !inner->size || outer->size % inner->size)
            return false;
        inner->stride = outer->stride;
        outer->size /= inner->size;
        outer->stride *= inner->size;
    }
    return true;
}

/* `node` numbers the nodes of a level from left to right; at the leaves, it is a value's index. */
static bool scatter(const tree *t, size_t depth, size_t node, size_t offset) {
    if (depth == t->depth) {
        if (node >= t->value_count)
            return false;
        memcpy(t->dense + offset * t->element_bytes, t->values + node * t->element_bytes,
               t->element_bytes);
        return true;
    }
    const level *l = &t->levels[depth];
    size_t first = node * l->size, end = first + l->size;
    if (l->is_sparse) {
        if (node + 1 >= l->segments.count)
            return false;
        first = td_fb_uint_item(l->segments, node);
        end = td_fb_uint_item(l->segments, node + 1);
        if (first > end || end > l->indices.count || end - first > l->size)
            return false;
    }
    for (size_t child = first; child < end; child++) {
        size_t index = l->is_sparse ? td_fb_uint_item(l->indices, child) : child - first;
        if (index >= l->size || !scatter(t, depth + 1, child, offset + index * l->stride))
            return false;
    }
    return true;
}

td_status td_tflite_densify(td_tflite *reader, td_fb_table sparsity, size_t stored,
                            td_tensor *tensor) {
    TD_TFLITE_NEW(reader, char, dense, td_tensor_bytes(tensor));
    tree t = {.values = tensor->data,
              .value_count = stored,
              .element_bytes = td_types[tensor->type].size,
              .dense = dense};
    tensor->data = dense;
    if (td_tensor_count(tensor) &&
        !(read_levels(sparsity, &tensor->shape, &t) && scatter(&t, 0, 0, 0)))
        return td_tflite_fail(reader,
                              "its sparse layout does not fit its shape, %s, and %zu values",
                              td_shape_text(&tensor->shape).text, stored);
    return TD_OK;
}
