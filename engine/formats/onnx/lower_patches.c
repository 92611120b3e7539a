/* Operators that compute where the pixels of an image lie: grids, folded patches and convolutions
 * whose taps move. */
#include "engine/formats/onnx/window.h"

enum { MAX_IMAGE_AXES = TD_MAX_RANK - 2 };

static int element(td_builder *b, int list, int64_t index) {
    return td_build_gather(b, list, td_build_int(b, index), 0);
}

/* A vector, followed by `count` axes of size 1. */
static int stand_before(td_builder *b, int vector, int count) {
    static const int64_t sizes[TD_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
    return TD_OP(b, "RESHAPE", vector, td_build_list(b, sizes, (size_t)count + 1));
}

/* The length of a list, or 0 if that is not known. */
static int64_t known_length(const td_builder *b, int list) {
    td_shape shape = td_shape_of(b, list);
    return TD_MAX(td_known_count(&shape), 0);
}

/* ---- AffineGrid ---- */

/* From -1 to 1, at the centres or the outer corners of `size` pixels. */
static int unit_coordinates(td_builder *b, int size, bool aligns_corners) {
    int places = td_build_cast(b, td_build_iota(b, size), TD_FP64),
        span = td_build_cast(b, size, TD_FP64);
    if (aligns_corners)
        span = td_build_with_number(b, "MAXIMUM", td_build_with_number(b, "SUB", span, 1), 1);
    else
        places = td_build_with_number(b, "ADD", places, 0.5);
    return td_build_with_number(b, "SUB", TD_OP(b, "DIV", td_build_scaled(b, places, 2), span), 1);
}

static int lower_affine_grid(td_onnx_node *node) {
    static const int64_t spatial_axes[] = {1, 2, 3};
    td_builder *b = node->builder;
    int matrices = td_onnx_input(node, 0), sizes = td_onnx_input(node, 1);
    td_shape shape = td_shape_of(b, matrices);
    int64_t axes = known_length(b, sizes) ? known_length(b, sizes) - 2 : td_known_size(&shape, 1);
    if (axes != 2 && axes != 3)
        return td_build_fail(b, TD_UNSUPPORTED, "it must be known to have 2 or 3 spatial axes");
    matrices = TD_OP(b, "EXPAND_DIMS", matrices, td_build_list(b, spatial_axes, (size_t)axes));
    int grid = td_build_gather(b, matrices, td_build_int(b, axes), -1);
    /* The first column is for the last axis. */
    for (int column = 0; column < axes; column++) {
        int units = unit_coordinates(b, element(b, sizes, -1 - column),
                                     td_onnx_int(node, "align_corners", 0));
        units = stand_before(b, td_build_cast(b, units, td_type_of(b, matrices)), column + 1);
        grid = TD_OP(
            b, "ADD", grid,
            TD_OP(b, "MUL", units, td_build_gather(b, matrices, td_build_int(b, column), -1)));
    }
    return grid;
}

/* ---- Col2Im ---- */

/* Every one of `offsets`, taken into a further axis of `size`, with every one of `steps` on it. */
static int extend_offsets(td_builder *b, int offsets, int size, int steps) {
    return td_build_as_vector(
        b, TD_OP(b, "ADD", td_build_unsqueeze(b, TD_OP(b, "MUL", offsets, size), 1), steps));
}

/* The patches are added into a padded image, with its pixels on the first axis. */
static int lower_col2im(td_onnx_node *node) {
    enum { PATCHES, IMAGE_SIZES, PATCH_SIZES };
    td_builder *b = node->builder;
    int x = td_onnx_input(node, PATCHES), image = td_onnx_input(node, IMAGE_SIZES),
        patch = td_onnx_input(node, PATCH_SIZES);
    int64_t known = TD_MAX(known_length(b, image), known_length(b, patch));
    if (known < 1 || known > MAX_IMAGE_AXES)
        return td_build_fail(b, TD_UNSUPPORTED, "it must be known to have 1 to %d spatial axes",
                             MAX_IMAGE_AXES);
    int axes = (int)known;
    int64_t strides[MAX_IMAGE_AXES], dilations[MAX_IMAGE_AXES], pads[2 * MAX_IMAGE_AXES],
        cuts[TD_MAX_RANK][2] = {0};
    td_onnx_ints(node, "strides", strides, axes, 1);
    td_onnx_ints(node, "dilations", dilations, axes, 1);
    td_onnx_ints(node, "pads", pads, 2 * axes, 0);
    int padded = TD_OP(b, "ADD", image,
                       TD_OP(b, "ADD", td_build_list(b, pads, (size_t)axes),
                             td_build_list(b, pads + axes, (size_t)axes)));
    int taps = TD_LIST(b, 0), corners = TD_LIST(b, 0);
    for (int axis = 0; axis < axes; axis++) {
        int size = element(b, padded, axis), dilation = td_build_int(b, dilations[axis]);
        int steps = TD_OP(b, "MUL", td_build_iota(b, element(b, patch, axis)), dilation);
        int starts =
            TD_OP(b, "RANGE", td_build_int(b, 0), TD_OP(b, "SUB", size, element(b, steps, -1)),
                  td_build_int(b, strides[axis]));
        taps = extend_offsets(b, taps, size, steps);
        corners = extend_offsets(b, corners, size, starts);
        cuts[axis + 2][0] = -pads[axis];
        cuts[axis + 2][1] = -pads[axes + axis];
    }
    int places = td_build_unsqueeze(b, TD_OP(b, "ADD", td_build_unsqueeze(b, taps, 1), corners), 2);
    int by_tap = td_build_reshape(
        b, x, TD_JOIN(b, TD_LIST(b, 0, -1), TD_OP(b, "SHAPE", taps), td_build_size(b, x, 2)));
    int planes = td_build_sizes(b, by_tap, 0, 2);
    int zeros = TD_OP(b, "FILL", TD_JOIN(b, TD_OP(b, "REDUCE_PROD", padded), planes),
                      td_build_number_like(b, x, 0));
    int sums = TD_OP_WITH(b, "ONNX_SCATTER_ND", TD_ATTRS(TD_TEXT("reduction", "add")), zeros,
                          places, TD_OP(b, "TRANSPOSE", by_tap, TD_LIST(b, 2, 3, 0, 1)));
    int whole = TD_OP(b, "RESHAPE", TD_OP(b, "TRANSPOSE", sums, TD_LIST(b, 1, 2, 0)),
                      TD_JOIN(b, planes, padded));
    return TD_OP(b, "PAD", whole, td_build_constant(b, TD_INT64, TD_SHAPE(axes + 2, 2), cuts));
}

/* ---- DeformConv ---- */

enum { DEFORM_X, DEFORM_WEIGHTS, DEFORM_OFFSETS, DEFORM_BIAS, DEFORM_MASK };

/* Where each tap reads along one axis, in pixels. `offsets` is [images, tap rows, tap columns,
 * 2, output rows, output columns], and the result [images, all the rest but the 2]. */
static int deformed_coordinates(td_builder *b, const td_onnx_window *window, int offsets,
                                int axis) {
    int taps = TD_OP(b, "MUL", td_build_iota(b, td_build_size(b, offsets, 1 + axis)),
                     td_build_int(b, window->dilations[axis]));
    int starts = TD_OP(b, "MUL", td_build_iota(b, td_build_size(b, offsets, 4 + axis)),
                       td_build_int(b, window->strides[axis]));
    starts = TD_OP(b, "SUB", starts, td_build_int(b, window->pads[axis]));
    td_type type = td_type_of(b, offsets);
    int regular = td_build_cast(
        b, TD_OP(b, "ADD", stand_before(b, taps, 3 - axis), stand_before(b, starts, 1 - axis)),
        type);
    int pixels = TD_OP(b, "ADD", regular, td_build_gather(b, offsets, td_build_int(b, axis), 3));
    return td_build_reshape(b, pixels, TD_LIST(b, 0, -1));
}

/* The two pixels around each coordinate, in an axis with a border of zeros, and the second's share.
 */
typedef struct neighbours {
    int places[2], share;
} neighbours;

static neighbours find_neighbours(td_builder *b, int coordinates, int size) {
    int before = TD_OP(b, "FLOOR", coordinates), last = td_build_with_number(b, "ADD", size, 1);
    neighbours found = {.share = td_build_unsqueeze(b, TD_OP(b, "SUB", coordinates, before), 1)};
    for (int i = 0; i < 2; i++) {
        int place = td_build_cast(b, td_build_with_number(b, "ADD", before, 1 + i), TD_INT64);
        found.places[i] = TD_OP(b, "MINIMUM", TD_OP(b, "RELU", place), last);
    }
    return found;
}

static int blend(td_builder *b, const int ends[2], int share) {
    return TD_OP(b, "ADD", ends[0], TD_OP(b, "MUL", TD_OP(b, "SUB", ends[1], ends[0]), share));
}

/* Bilinearly, as [images, channels, samples]. GridSample's coordinates would round each place. */
static int sample(td_builder *b, int images, int rows, int columns) {
    neighbours down = find_neighbours(b, rows, td_build_size(b, images, 2)),
               across = find_neighbours(b, columns, td_build_size(b, images, 3));
    int padded =
        TD_OP(b, "PAD", images,
              td_build_constant(b, TD_INT64, TD_SHAPE(4, 2), (int64_t[]){0, 0, 0, 0, 1, 1, 1, 1}));
    int planes = td_build_reshape(b, padded, TD_LIST(b, 0, 0, -1)), lines[2];
    for (int y = 0; y < 2; y++) {
        int start = TD_OP(b, "MUL", down.places[y], td_build_size(b, padded, 3)), pixels[2];
        for (int x = 0; x < 2; x++)
            pixels[x] =
                TD_OP_WITH(b, "GATHER", TD_ATTRS(TD_INT("axis", 2), TD_INT("batch_dims", 1)),
                           planes, TD_OP(b, "ADD", start, across.places[x]));
        lines[y] = blend(b, pixels, across.share);
    }
    return blend(b, lines, down.share);
}

/* Each tap of each channel is sampled into a row of its own, and a product weighs them. */
static int lower_deform_conv(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, DEFORM_X), weights = td_onnx_input(node, DEFORM_WEIGHTS),
        mask = td_onnx_input(node, DEFORM_MASK);
    td_onnx_window window;
    if (!td_onnx_read_window(node, weights, &window) || window.axes != 2)
        return td_build_fail(b, TD_UNSUPPORTED, "expected two spatial axes");
    int64_t groups;
    td_onnx_ints(node, "offset_group", &groups, 1, 1);
    int batch = td_build_size(b, x, 0), images = TD_OP(b, "MUL", batch, td_build_int(b, groups)),
        any = TD_LIST(b, -1);
    int sizes = td_build_sizes(b, td_onnx_input(node, DEFORM_OFFSETS), 2, 4);
    int offsets = TD_OP(b, "RESHAPE", td_onnx_input(node, DEFORM_OFFSETS),
                        TD_JOIN(b, images, td_build_sizes(b, weights, 2, 4), TD_LIST(b, 2), sizes));
    int taps = sample(
        b, TD_OP(b, "RESHAPE", x, TD_JOIN(b, images, any, td_build_sizes(b, x, 2, 4))),
        deformed_coordinates(b, &window, offsets, 0), deformed_coordinates(b, &window, offsets, 1));
    if (mask != TD_NO_VALUE)
        taps =
            TD_OP(b, "MUL", taps, TD_OP(b, "RESHAPE", mask, TD_JOIN(b, images, TD_LIST(b, 1, -1))));
    td_onnx_ints(node, "group", &groups, 1, 1);
    int rows = td_build_reshape(b, weights, TD_LIST(b, 0, -1)), depth = td_build_size(b, rows, 1);
    int y =
        TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS,
                      TD_OP(b, "RESHAPE", rows, TD_JOIN(b, TD_LIST(b, groups, -1), depth)),
                      TD_OP(b, "RESHAPE", taps, TD_JOIN(b, batch, TD_LIST(b, groups), depth, any)));
    y = TD_OP(b, "RESHAPE", y, TD_JOIN(b, batch, td_build_size(b, rows, 0), sizes));
    int bias = td_onnx_input(node, DEFORM_BIAS);
    return bias == TD_NO_VALUE ? y : TD_OP(b, "ADD", y, stand_before(b, bias, 2));
}

const td_onnx_rule td_onnx_patch_rules[] = {
    {"AffineGrid", .lower = lower_affine_grid},
    {"Col2Im", .lower = lower_col2im},
    {"DeformConv", .lower = lower_deform_conv},
    {0},
};
