/* Resampling, regions, and blocks of pixels. */
#include "engine/formats/onnx/lowering.h"

enum { IMAGE_RANK = 4 };

/* Before opset 11, which named the ways to place and to round. */
static int lower_old_resize(td_onnx_node *node) {
    td_attrs attrs =
        TD_ATTRS(td_onnx_pass(node, "mode"), TD_TEXT("nearest_mode", "ceil_if_shrinking"),
                 TD_TEXT("coordinate_transformation_mode", "asymmetric"));
    return TD_OP_WITH(node->builder, "ONNX_RESIZE", attrs, td_onnx_input(node, 0), TD_NO_VALUE,
                      td_onnx_input_or_attr(node, 1, "scales"));
}

static int lower_old_roi_align(td_onnx_node *node) {
    return td_onnx_forward(
        node, "ONNX_ROI_ALIGN",
        TD_ATTRS(TD_TEXT("coordinate_transformation_mode", "output_half_pixel")));
}

/* Each region is its image's number and then a box. */
static int lower_max_roi_pool(td_onnx_node *node) {
    td_builder *b = node->builder;
    int64_t bins[2];
    td_onnx_ints(node, "pooled_shape", bins, 2, 1);
    int regions = td_onnx_input(node, 1),
        images = td_build_cast(b, td_build_gather(b, regions, td_build_int(b, 0), 1), TD_INT64);
    int boxes =
        td_build_scaled(b, td_build_slice(b, regions, 1, TD_LIST(b, 1), TD_LIST(b, INT32_MAX)),
                        td_onnx_real(node, "spatial_scale", 1));
    td_attrs attrs = TD_ATTRS(TD_INT("output_height", bins[0]), TD_INT("output_width", bins[1]),
                              TD_TEXT("layout", "NCHW"));
    return td_build_op(b, &(td_call_spec){"ROI_POOLING",
                                          TD_INPUTS(td_onnx_input(node, 0), boxes, images), attrs,
                                          TD_FP32});
}

static int lower_depth_to_space(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_attrs attrs =
        TD_ATTRS(td_onnx_pass_as(node, "blocksize", "block_size"), td_onnx_pass(node, "mode"));
    int x = td_build_channels_last(b, td_onnx_input(node, 0), IMAGE_RANK);
    return td_build_channels_first(b, TD_OP_WITH(b, "DEPTH_TO_SPACE", attrs, x), IMAGE_RANK);
}

static int lower_space_to_depth(td_onnx_node *node) {
    td_builder *b = node->builder;
    int64_t side;
    td_onnx_ints(node, "blocksize", &side, 1, 1);
    int x = td_build_channels_last(b, td_onnx_input(node, 0), IMAGE_RANK);
    int y = TD_OP_WITH(b, "SPACE_TO_DEPTH",
                       TD_ATTRS(td_onnx_pass_as(node, "blocksize", "block_size")), x);
    if (td_onnx_text_is(node, "mode", "CRD"))
        y = TD_OP_WITH(b, "CHANNEL_SHUFFLE", TD_ATTRS(TD_INT("num_groups", side * side)), y);
    return td_build_channels_first(b, y, IMAGE_RANK);
}

const td_onnx_rule td_onnx_image_rules[] = {
    {"Resize", .op = "ONNX_RESIZE", .since = 11},
    {"Resize", .lower = lower_old_resize},
    {"Upsample", .lower = lower_old_resize},
    {"GridSample", .op = "ONNX_GRID_SAMPLE"},
    {"RoiAlign", .op = "ONNX_ROI_ALIGN", .since = 16},
    {"RoiAlign", .lower = lower_old_roi_align},
    {"MaxRoiPool", .lower = lower_max_roi_pool},
    {"NonMaxSuppression", .op = "ONNX_NON_MAX_SUPPRESSION"},
    {"DepthToSpace", .lower = lower_depth_to_space},
    {"SpaceToDepth", .lower = lower_space_to_depth},
    {0},
};
