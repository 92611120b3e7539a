/* A pointwise convolution mixes channels and a resize mixes pixels, so they may change places. The
 * convolution then has fewer pixels. Where the enlarged image is joined to others first, as in the
 * decoders of detection and segmentation models, its share of the product becomes a residual. */
#include <strings.h>

#include "engine/passes/rules.h"

/* With fewer channels or less growth, the products saved would not pay for another pass. */
enum { FEWEST_CHANNELS = 16, LEAST_GROWTH = 2 };
enum { IMAGE_RANK = 4, CHANNEL_AXIS = 3, MAX_JOINED = 8 };

/* How many pixels it makes of one, or 0 if that is not known or it changes the channels. */
static double onnx_growth(td_rewrite *self, const td_node *resize) {
    const td_tensor *scales =
        td_constant(self, td_node_input(resize, TD_RESIZE_SCALES), TD_TYPE(FP32));
    const td_attr *order = td_node_attr(resize, "order");
    const char *mode = td_node_text(resize, "coordinate_transformation_mode", "");
    if (!scales || td_tensor_count(scales) != IMAGE_RANK || td_node_attr(resize, "axes") ||
        td_node_input(resize, TD_RESIZE_SIZES) != TD_NO_VALUE ||
        strcasecmp(mode, "tf_crop_and_resize") == 0 ||
        (order && (order->kind != TD_ATTR_INTS || order->count != IMAGE_RANK)))
        return 0;
    int64_t channels = order ? order->ints[CHANNEL_AXIS] : CHANNEL_AXIS;
    const float *factors = scales->data;
    bool keeps_channels = channels >= 0 && channels < IMAGE_RANK && factors[channels] == 1;
    return keeps_channels ? (double)factors[0] * factors[1] * factors[2] * factors[3] : 0;
}

static double growth(td_rewrite *self, const td_node *node) {
    if (td_is_op(node, "ONNX_RESIZE"))
        return onnx_growth(self, node);
    if (!td_is_op(node, "RESIZE_BILINEAR") && !td_is_op(node, "RESIZE_NEAREST_NEIGHBOR"))
        return 0;
    td_shape from = td_shape_of(&self->builder, td_data_of(node));
    td_shape to = td_shape_of(&self->builder, td_result_of(node));
    double ratio = 1;
    for (int axis = 1; axis < CHANNEL_AXIS; axis++) {
        int64_t before = td_known_size(&from, axis), after = td_known_size(&to, axis);
        ratio *= before > 0 && after > 0 ? (double)after / (double)before : 0;
    }
    return ratio;
}

/* Of a float image; otherwise, or if they are not known, negative. */
static int64_t channels_of(td_rewrite *self, int value) {
    td_shape shape = td_shape_of(&self->builder, value);
    bool is_image = shape.rank == IMAGE_RANK && td_type_of(&self->builder, value) == TD_FP32;
    return is_image ? shape.dims[CHANNEL_AXIS] : TD_ANY_SIZE;
}

/* The resize that makes `value` for one reader, if it is worth putting off. */
static const td_node *enlargement(td_rewrite *self, int value) {
    const td_node *resize = td_sole_producer(self, value);
    return resize && growth(self, resize) >= LEAST_GROWTH &&
                   channels_of(self, td_data_of(resize)) >= FEWEST_CHANNELS
               ? resize
               : NULL;
}

/* The weights of a float convolution that only mixes each pixel's channels, or NULL. */
static const td_tensor *pointwise_weights(td_rewrite *self, const td_node *node) {
    if (!td_is_op(node, "CONV_2D") || node->output_count != 1 ||
        td_node_input(node, TD_LAYER_RESIDUAL) != TD_NO_VALUE ||
        td_type_of(&self->builder, td_result_of(node)) != TD_FP32 ||
        td_int_attr(node, "stride_h", 1) != 1 || td_int_attr(node, "stride_w", 1) != 1 ||
        (td_has_activation(node) && !td_fused_clamp(node)))
        return NULL;
    const td_attr *pads = td_node_attr(node, "pads");
    for (size_t i = 0; pads && i < pads->count; i++)
        if (pads->kind != TD_ATTR_INTS || pads->ints[i])
            return NULL;
    int bias = td_node_input(node, TD_LAYER_BIAS);
    const td_tensor *weights = td_constant(self, node->inputs[TD_LAYER_WEIGHTS], TD_TYPE(FP32));
    return weights && weights->shape.rank == IMAGE_RANK &&
                   td_shape_span(&weights->shape, 1, 3) == 1 && td_tensor_count(weights) &&
                   (bias == TD_NO_VALUE || td_type_of(&self->builder, bias) == TD_FP32)
               ? weights
               : NULL;
}

static int build_image(td_rewrite *self) {
    return td_build_value(&self->builder, &(td_value){.tensor = {self->builder.name, TD_FP32}});
}

/* Gives the enlarged product of the resize's input. */
static int build_swapped(td_rewrite *self, const td_node *layer, const td_node *resize, int weights,
                         int bias) {
    int product = build_image(self), enlarged = build_image(self), inputs[TD_RESIZE_SIZES + 1];
    td_build_like(self, layer,
                  &(td_call_spec){TD_INPUTS(td_data_of(resize), weights, bias),
                                  .attrs = TD_ATTRS(TD_TEXT(TD_ACTIVATION_ATTR, "NONE"))},
                  &product);
    for (int i = 0; i < resize->input_count; i++)
        inputs[i] = i ? resize->inputs[i] : product;
    td_build_like(self, resize,
                  &(td_call_spec){.inputs = inputs, .input_count = resize->input_count}, &enlarged);
    return enlarged;
}

/* The weights of the channels from `first` up to `end`, or of all the others. */
static int build_share(td_rewrite *self, td_tensor weights, size_t first, size_t end,
                       bool of_others) {
    size_t depth = (size_t)weights.shape.dims[CHANNEL_AXIS];
    td_shape shape = weights.shape;
    shape.dims[CHANNEL_AXIS] = (int64_t)(of_others ? depth - (end - first) : end - first);
    int share = td_build_constant(&self->builder, TD_FP32, shape, NULL);
    if (!td_build_ok(&self->builder))
        return TD_NO_VALUE;
    float *to = td_constant(self, share, TD_TYPE(FP32))->data;
    for (size_t i = 0; i < td_tensor_count(&weights); i++)
        if ((i % depth >= first && i % depth < end) != of_others)
            *to++ = ((const float *)weights.data)[i];
    return share;
}

static bool joins_channels(const td_node *node) {
    int64_t axis = td_is_op(node, "CONCATENATION") ? td_int_attr(node, "axis", 0) : 0;
    return (axis == CHANNEL_AXIS || axis == -1) && !td_has_activation(node) &&
           node->input_count > 1 && node->input_count <= MAX_JOINED;
}

static bool split_product(td_rewrite *self, const td_node *layer, const td_node *join,
                          td_tensor weights) {
    const td_node *resize = NULL;
    int others[MAX_JOINED], count = 0;
    int64_t first = 0, end = 0, depth = 0;
    for (int i = 0; i < join->input_count; i++) {
        const td_node *found = resize ? NULL : enlargement(self, join->inputs[i]);
        int64_t channels = channels_of(self, found ? td_data_of(found) : join->inputs[i]);
        if (channels < 1)
            return false;
        if (found) {
            resize = found;
            first = depth;
            end = depth + channels;
        } else {
            others[count++] = join->inputs[i];
        }
        depth += channels;
    }
    if (!resize || depth != weights.shape.dims[CHANNEL_AXIS])
        return false;
    int own = build_share(self, weights, (size_t)first, (size_t)end, false);
    int rest = build_share(self, weights, (size_t)first, (size_t)end, true);
    int residual = build_swapped(self, layer, resize, own, TD_NO_VALUE);
    int x = count == 1 ? others[0] : build_image(self);
    if (count > 1)
        td_build_like(self, join, &(td_call_spec){.inputs = others, .input_count = count}, &x);
    return td_build_like(
        self, layer,
        &(td_call_spec){TD_INPUTS(x, rest, td_node_input(layer, TD_LAYER_BIAS), residual),
                        .attrs = TD_ATTRS(TD_INT("broadcast_residual", 0))},
        NULL);
}

bool td_multiply_before_enlarging(td_rewrite *self, const td_node *node) {
    const td_tensor *weights = pointwise_weights(self, node);
    if (!weights)
        return false;
    const td_node *join = td_sole_producer(self, td_data_of(node));
    if (joins_channels(join))
        return td_readers(self, node->inputs[TD_LAYER_WEIGHTS]) == 1 &&
               split_product(self, node, join, *weights);
    const td_node *resize = enlargement(self, td_data_of(node));
    if (!resize)
        return false;
    const td_op *clamp = td_fused_clamp(node);
    int sums = build_swapped(self, node, resize, node->inputs[TD_LAYER_WEIGHTS],
                             td_node_input(node, TD_LAYER_BIAS));
    return td_replace(self, node, clamp ? TD_OP(&self->builder, clamp->name, sums) : sums);
}
