/* The window of a convolution or a pool. The engine's layers keep channels last, so each is put
 * between two transposes, and the layout pass later cancels those that meet. */
#ifndef TD_ENGINE_FORMATS_ONNX_WINDOW_H
#define TD_ENGINE_FORMATS_ONNX_WINDOW_H

#include "engine/formats/onnx/lowering.h"

enum { TD_ONNX_MAX_SPATIAL = 3 };

typedef struct td_onnx_window {
    int axes;
    int64_t size[TD_ONNX_MAX_SPATIAL], strides[TD_ONNX_MAX_SPATIAL], dilations[TD_ONNX_MAX_SPATIAL];
    int64_t pads[2 * TD_ONNX_MAX_SPATIAL];
    bool has_pads, has_weights;
    const char *padding; /* In the engine's words. */
} td_onnx_window;

/* Reads the node's attributes. `weights` is TD_NO_VALUE for a pool. False after any failure. */
bool td_onnx_read_window(const td_onnx_node *node, int weights, td_onnx_window *window);

/* The engine has no layers along one axis. These give an image or weights with channels last a
 * second one, of size 1, and take it from a result. Other windows need neither. */
int td_onnx_add_height(td_builder *b, const td_onnx_window *window, int x);
int td_onnx_drop_height(td_builder *b, const td_onnx_window *window, int y);

/* As td_build_trimmed, with the window's attributes after the call's own, at most four. */
int td_onnx_slide(td_builder *b, const td_onnx_window *window, td_call_spec call);

#endif
