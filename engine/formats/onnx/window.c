#include "engine/formats/onnx/window.h"

bool td_onnx_read_window(const td_onnx_node *node, int weights, td_onnx_window *window) {
    td_attr kernel = td_onnx_pass(node, "kernel_shape");
    int64_t axes = kernel.name ? (int64_t)kernel.count : td_rank_of(node->builder, weights) - 2;
    if (axes < 1 || axes > TD_ONNX_MAX_SPATIAL) {
        td_build_fail(node->builder, TD_UNSUPPORTED,
                      "expected weights or a kernel_shape of 1 to 3 axes");
        return false;
    }
    *window = (td_onnx_window){.axes = (int)axes,
                               .has_pads = td_onnx_find_attr(node, "pads"),
                               .has_weights = weights != TD_NO_VALUE,
                               .padding = td_onnx_text(node, "auto_pad", "")};
    td_onnx_ints(node, "kernel_shape", window->size, window->axes, 1);
    td_onnx_ints(node, "strides", window->strides, window->axes, 1);
    td_onnx_ints(node, "dilations", window->dilations, window->axes, 1);
    td_onnx_ints(node, "pads", window->pads, 2 * window->axes, 0);
    if (strcmp(window->padding, "SAME_UPPER") == 0)
        window->padding = "SAME";
    else if (!window->padding[0] || strcmp(window->padding, "NOTSET") == 0)
        window->padding = "VALID";
    return td_build_ok(node->builder);
}

int td_onnx_add_height(td_builder *b, const td_onnx_window *window, int x) {
    return window->axes == 1 ? td_build_unsqueeze(b, x, 1) : x;
}

int td_onnx_drop_height(td_builder *b, const td_onnx_window *window, int y) {
    return window->axes == 1 ? TD_OP(b, "SQUEEZE", y, TD_LIST(b, 1)) : y;
}

int td_onnx_slide(td_builder *b, const td_onnx_window *window, td_call_spec call) {
    static const struct {
        const char *stride, *dilation, *size;
    } names[TD_ONNX_MAX_SPATIAL] = {
        {"stride_d", "dilation_d_factor", "filter_depth"},
        {"stride_h", "dilation_h_factor", "filter_height"},
        {"stride_w", "dilation_w_factor", "filter_width"},
    };
    td_attr attrs[4 + 3 * TD_ONNX_MAX_SPATIAL + 2];
    int count = 0;
    for (; count < call.attrs.count; count++)
        attrs[count] = call.attrs.items[count];
    for (int axis = 0, row = TD_ONNX_MAX_SPATIAL - window->axes; axis < window->axes;
         axis++, row++) {
        attrs[count++] = TD_INTS(names[row].stride, &window->strides[axis], 1);
        attrs[count++] = TD_INTS(names[row].dilation, &window->dilations[axis], 1);
        if (!window->has_weights)
            attrs[count++] = TD_INTS(names[row].size, &window->size[axis], 1);
    }
    attrs[count++] = TD_TEXT("padding", window->padding);
    const int64_t line_pads[] = {0, window->pads[0], 0, window->pads[1]};
    if (window->has_pads)
        attrs[count++] = window->axes == 1
                             ? TD_INTS("pads", line_pads, TD_COUNT_OF(line_pads))
                             : TD_INTS("pads", window->pads, 2 * (size_t)window->axes);
    call.attrs = (td_attrs){attrs, count};
    return td_build_trimmed(b, call);
}
