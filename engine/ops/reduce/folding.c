#include "engine/ops/reduce/folding.h"

td_status td_prep_output_like_input(td_prep *prep, const td_shape *shape) {
    const td_tensor *input = prep->inputs[0];
    td_tensor *output = prep->outputs[0];
    TD_TRY(td_prep_output(prep, 0, input->type, shape));
    if (td_has_scale(input)) {
        TD_TRY(td_expect_quantised(prep, input));
        if (!output->quant.count)
            output->quant = input->quant;
    }
    return td_has_scale(output) ? td_expect_quantised(prep, output) : TD_OK;
}

td_status td_expect_output_scale(td_prep *prep, float scale, int32_t zero_point) {
    const td_tensor *output = prep->outputs[0];
    TD_TRY(td_expect_quantised(prep, output));
    TD_REQUIRE(prep,
               fabsf(td_tensor_scale(output) - scale) <= scale / 1000 &&
                   td_tensor_zero_point(output) == zero_point,
               "tensor '%s' has scale %g and zero point %d; expected %g and %d", output->name,
               td_tensor_scale(output), td_tensor_zero_point(output), scale, zero_point);
    return TD_OK;
}

td_shape td_reduced_shape(const td_shape *input, unsigned reduced, bool keep_dims) {
    if (!keep_dims)
        return td_without_axes(input, reduced);
    td_shape shape = *input;
    for (int axis = 0; axis < shape.rank; axis++)
        if (reduced >> axis & 1)
            shape.dims[axis] = 1;
    return shape;
}

td_status td_attr_fold_axis(td_prep *prep, int *axis) {
    return td_attr_axis(prep, "axis", -1, prep->inputs[0]->shape.rank, axis);
}

td_status td_input_axis(td_prep *prep, int *axis) {
    int64_t given;
    TD_TRY(td_read_int(prep, prep->inputs[TD_REDUCE_AXES], &given));
    return td_resolve_axis(prep, given, prep->inputs[TD_REDUCE_INPUT]->shape.rank, axis);
}

td_fold_stage td_fold_stage_for(const td_tensor *output) {
    const td_type_traits *type = &td_types[output->type];
    if (type->is_float)
        return (td_fold_stage){
            .storage = TD_STORED_F32, .min = -INFINITY, .max = INFINITY, .scale = 1};
    return (td_fold_stage){.storage = td_storage_of(output->type),
                           .min = (float)type->min,
                           .max = output->type == TD_BOOL ? 1 : (float)type->max,
                           .scale = 1,
                           .zero_point = td_tensor_zero_point(output)};
}

static void clamp_to_activation(td_fold_stage *stage, td_activation activation,
                                const td_tensor *output) {
    if (output->type == TD_FP32) {
        td_real_range range = td_activation_range(activation);
        stage->min = range.min;
        stage->max = range.max;
    } else if (activation != TD_ACTIVATION_NONE) {
        td_int_range range = td_activation_range_quantised(activation, output);
        stage->min = (float)range.min;
        stage->max = (float)range.max;
    }
}

td_folding td_folding_of(const td_prep *prep, td_fold_kind kind, size_t cells,
                         td_activation activation) {
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    const td_fold_kernels *kernels = td_fold_for(prep->tier);
    td_folding folding = {.kind = kind, .stage = td_fold_stage_for(output)};
    clamp_to_activation(&folding.stage, activation, output);
    if (input->type != TD_FP32) {
        folding.input_zero_point = td_tensor_zero_point(input);
        folding.stage.scale = td_tensor_scale(input) / td_tensor_scale(output);
        folding.rescales =
            folding.stage.scale != 1 || folding.input_zero_point != folding.stage.zero_point;
    }
    if (kind == TD_FOLD_MAX || kind == TD_FOLD_MIN) {
        folding.kernel = kind == TD_FOLD_MAX ? kernels->max : kernels->min;
        folding.rescale = folding.rescales ? kernels->sum : NULL;
    } else if (kind == TD_FOLD_ROOT_MEAN_SQUARE || kind == TD_FOLD_L2) {
        folding.kernel = kernels->root_of_squares;
    } else {
        size_t magnitude = input->type == TD_INT16 ? 32768 : 256;
        bool fits = input->type == TD_FP32 || cells < TD_FOLD_VECTOR_LIMIT / magnitude;
        folding.kernel = fits ? kernels->sum : td_fold_c.sum;
    }
    return folding;
}

td_fold_stage td_folding_stage(const td_folding *folding, size_t cells, size_t divisor) {
    td_fold_stage stage = folding->stage;
    if (folding->rescale) {
        /* The activation is in the output's units, so it waits for the rescaling. */
        stage.min = (float)td_stored_min(stage.storage);
        stage.max = (float)td_stored_max(stage.storage);
    }
    stage.bias = -(int64_t)cells * folding->input_zero_point;
    stage.scale /= (float)divisor;
    return stage;
}

void td_folding_run(const td_folding *folding, td_fold_shape shape, const td_fold_stage *stage,
                    const void *input, void *output) {
    if (shape.row_stride == shape.columns * shape.column_stride) {
        shape.columns *= shape.rows;
        shape.rows = 1;
    }
    folding->kernel(&shape, stage, input, output);
    if (folding->rescale) {
        td_fold_shape each = {
            .channels = shape.outputs * shape.channels, .rows = 1, .columns = 1, .outputs = 1};
        td_fold_stage rescaling = folding->stage;
        rescaling.bias = -folding->input_zero_point;
        folding->rescale(&each, &rescaling, output, output);
    }
}
