/* What the lowerings of the domain ai.onnx.ml share, under the rules of lowering.h.
 *
 * The specification leaves much open, above all for two classes. There these follow ONNX Runtime,
 * which converters are written against. */
#ifndef TD_ENGINE_FORMATS_ONNX_LOWER_ML_H
#define TD_ENGINE_FORMATS_ONNX_LOWER_ML_H

#include "engine/formats/onnx/lowering.h"

extern const td_onnx_rule td_onnx_ml_feature_rules[], td_onnx_ml_linear_rules[],
    td_onnx_ml_tree_rules[];

/* ---- Attributes ---- */

/* A list of that kind, which is empty if there is none or after a failure. */
td_attr td_ml_list(const td_onnx_node *node, const char *name, td_attr_kind kind);
/* A list of reals, or of integers for TD_ATTR_INTS, that may also be a tensor, under that name or
 * with "_as_tensor" after it. */
td_attr td_ml_numbers(td_onnx_node *node, const char *name, td_attr_kind kind);
/* Fails unless the list has `count` elements, and says whether all is well. */
bool td_ml_expect_count(const td_onnx_node *node, const td_attr *list, size_t count);
/* The first of the attributes, with spaces between, that has elements, as a constant vector. */
int td_ml_first_of(const td_onnx_node *node, const char *names);
/* A constant of the first elements of a list of reals. */
int td_ml_floats(const td_onnx_node *node, const td_attr *list, td_shape shape);
/* The number of elements in a constant; 0 for TD_NO_VALUE. */
size_t td_ml_count(const td_onnx_node *node, int constant);

/* ---- Models ---- */

/* `x` as [rows, features]. */
int td_ml_table(const td_onnx_node *node, int x);
/* The attribute "post_transform", for a matrix. Opset 5 gives it as a number. */
int td_ml_transform(const td_onnx_node *node, int scores);
bool td_ml_transform_is(const td_onnx_node *node, const char *name);

/* The constant list of a classifier's labels. */
int td_ml_labels(const td_onnx_node *node);
/* For each row, the label of its first greatest score. */
int td_ml_best_label(const td_onnx_node *node, int labels, int scores);
/* Given one score a row, the second label where that exceeds `threshold` and else the first. */
int td_ml_binary_label(const td_onnx_node *node, int labels, int score, double threshold);
/* The columns `total - score` and `score`. */
int td_ml_both_classes(const td_onnx_node *node, int score, double total);

/* ---- Maps, which no protocol carries, as the tensors that they stand for (lower_ml_maps.c) ----
 */

extern const td_onnx_rule td_onnx_ml_map_rules[];

/* Declares `value` if the ValueInfoProto is of a map that the model takes, and says whether it is.
 */
bool td_ml_declare_map_input(struct td_onnx *onnx, td_proto info, int value);
/* Gives the model's next output the labels of its note, and says whether it has any. */
bool td_ml_declare_zipped_output(struct td_onnx *onnx, size_t output_count, td_string labels);

#endif
