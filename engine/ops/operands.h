/* The places of operators' inputs, where readers and passes need them too. Those of layers are in
 * engine/graph/op.h, and the rest in the operators' own files. */
#ifndef TD_ENGINE_OPS_OPERANDS_H
#define TD_ENGINE_OPS_OPERANDS_H

/* Arithmetic and comparisons of two tensors. */
enum td_binary_operand { TD_LEFT, TD_RIGHT };
enum td_matmul_operand { TD_MATMUL_A, TD_MATMUL_B };
enum td_pow_operand { TD_POW_BASE, TD_POW_EXPONENT };
enum td_select_operand { TD_SELECT_CONDITION, TD_SELECT_IF_TRUE, TD_SELECT_IF_FALSE };
enum td_attention_operand {
    TD_ATTENTION_QUERY,
    TD_ATTENTION_KEY,
    TD_ATTENTION_VALUE,
    TD_ATTENTION_MASK
};
enum td_rope_operand { TD_ROPE_INPUT, TD_ROPE_SINE, TD_ROPE_COSINE };

/* TRANSPOSE_CONV and CONV_3D_TRANSPOSE. */
enum td_transposed_operand {
    TD_TRANSPOSED_SHAPE,
    TD_TRANSPOSED_WEIGHTS,
    TD_TRANSPOSED_INPUT,
    TD_TRANSPOSED_BIAS
};
/* LAYER_NORM, RMS_NORM and INSTANCE_NORM. */
enum td_norm_operand { TD_NORM_INPUT, TD_NORM_SCALE, TD_NORM_BIAS };
/* ONNX_QUANTIZE_LINEAR and ONNX_DEQUANTIZE_LINEAR. */
enum td_quantise_operand { TD_QUANTISE_INPUT, TD_QUANTISE_SCALE, TD_QUANTISE_ZERO_POINT };
/* Reductions, ARG_MAX and ARG_MIN, and running totals such as CUMSUM. */
enum td_reduce_operand { TD_REDUCE_INPUT, TD_REDUCE_AXES };

/* RESHAPE and BROADCAST_TO. */
enum td_reshape_operand { TD_RESHAPE_INPUT, TD_RESHAPE_SHAPE };
enum td_transpose_operand { TD_TRANSPOSE_INPUT, TD_TRANSPOSE_ORDER };
enum td_pad_operand { TD_PAD_INPUT, TD_PAD_AMOUNTS, TD_PAD_VALUE };
/* GATHER, GATHER_ND and ONNX_GATHER_ELEMENTS. */
enum td_gather_operand { TD_GATHER_INPUT, TD_GATHER_INDICES };
/* ONNX_SLICE. */
enum td_slice_operand {
    TD_SLICE_INPUT,
    TD_SLICE_STARTS,
    TD_SLICE_ENDS,
    TD_SLICE_AXES,
    TD_SLICE_STEPS
};
/* RESIZE_BILINEAR and its like. */
enum td_image_operand { TD_IMAGE_INPUT, TD_IMAGE_SIZE };
/* ONNX_RESIZE. */
enum td_resize_operand { TD_RESIZE_INPUT, TD_RESIZE_ROI, TD_RESIZE_SCALES, TD_RESIZE_SIZES };

#endif
