/* Operators that exporters write out as arithmetic: norms, GELU, SiLU and dynamically quantised
 * dense layers. */
#include <math.h>

#include "engine/passes/rebuild.h"

#define REALS (TD_TYPE(FP32) | TD_TYPE(FP16))

typedef bool fusion(td_rebuild *self, int output, const td_captures *found);

static bool emit_function(td_rebuild *self, int output, const td_captures *found,
                          const char *name) {
    /* A constant of rank 1 would have given a scalar an axis. */
    if (td_rank_at(self, TD_CAPTURED(found, 'x')) < 1)
        return false;
    TD_EMIT(self, output, name, TD_CAPTURED(found, 'x'));
    return true;
}

static bool fuse_gelu(td_rebuild *self, int output, const td_captures *found) {
    if (!emit_function(self, output, found, "GELU"))
        return false;
    td_emit_int(self, "approximate", TD_CAPTURED(found, 't') != TD_NO_VALUE);
    return true;
}

static bool fuse_swish(td_rebuild *self, int output, const td_captures *found) {
    return emit_function(self, output, found, "SWISH");
}

static bool fuse_hard_swish(td_rebuild *self, int output, const td_captures *found) {
    const td_node *gate = td_made_by(self, TD_CAPTURED(found, 'g'), "HARD_SIGMOID");
    return fabs(td_node_real(gate, "alpha", 0.2) - 1.0 / 6) < 1e-7 &&
           td_node_real(gate, "beta", 0.5) == 0.5 &&
           emit_function(self, output, found, "HARD_SWISH");
}

static bool averages_last_axis(const td_rebuild *self, int mean) {
    const td_node *node = td_made_by(self, mean, "MEAN");
    const td_tensor *axes = td_constant_at(self, node->inputs[1], TD_TYPES_INDEX);
    if (!axes || td_tensor_count(axes) != 1 || !td_node_int(node, "keep_dims", 0))
        return false;
    int64_t axis = td_tensor_int(axes, 0);
    return axis == -1 || (axis >= 0 && axis == td_rank_at(self, node->inputs[0]) - 1);
}

/* Division by the root mean square, of a difference from the mean if it is a layer norm. */
static bool fuse_norm(td_rebuild *self, int output, const td_captures *found) {
    double epsilon = td_number_at(self, TD_CAPTURED(found, 'e'));
    int x = TD_CAPTURED(found, 'x');
    if (!(epsilon >= 0) || !averages_last_axis(self, TD_CAPTURED(found, 'v')))
        return false;
    td_captures inner;
    bool is_centred = td_matches(self, td_made_by(self, x, "SUB"), "SUB(x,m:MEAN(x,a))", &inner) &&
                      averages_last_axis(self, TD_CAPTURED(&inner, 'm'));
    TD_EMIT(self, output, is_centred ? "LAYER_NORM" : "RMS_NORM",
            is_centred ? TD_CAPTURED(&inner, 'x') : x);
    td_emit_real(self, "epsilon", epsilon);
    return true;
}

/* A gain, and then a bias, for each position of the last axis. */
static bool extend_norm(td_rebuild *self, int output, const td_captures *found) {
    const td_node *norm =
        td_made_only_for_one(self, TD_CAPTURED(found, 'n'), "LAYER_NORM RMS_NORM");
    const td_tensor *vector = td_constant_at(self, TD_CAPTURED(found, 'c'), REALS);
    if (!norm || td_node_int(norm, "axis", -1) != -1 || !vector || vector->shape.rank != 1 ||
        td_tensor_count(vector) < 2)
        return false;
    int inputs[3] = {norm->inputs[0], norm->inputs[norm->input_count - 1]};
    inputs[norm->input_count] = TD_CAPTURED(found, 'c');
    td_emit_like(self, norm, inputs, norm->input_count + 1, &output);
    return true;
}

static bool fuse_dynamic_dense(td_rebuild *self, int output, const td_captures *found) {
    const td_node *quantise =
        td_made_by(self, TD_CAPTURED(found, 'q'), "ONNX_DYNAMIC_QUANTIZE_LINEAR");
    const td_tensor *stored = td_constant_at(self, TD_CAPTURED(found, 'w'), TD_TYPES_8BIT);
    const td_tensor *scales = td_constant_at(self, TD_CAPTURED(found, 'c'), TD_TYPE(FP32));
    if (!quantise || quantise->outputs[0] != TD_CAPTURED(found, 'q') ||
        quantise->outputs[1] != TD_CAPTURED(found, 's') ||
        quantise->outputs[2] != TD_CAPTURED(found, 'z') || !stored || !stored->quant.count ||
        !scales || scales->shape.rank > 1)
        return false;
    td_value weights = {.tensor = *stored};
    size_t channels = (size_t)stored->shape.dims[0], given = td_tensor_count(scales);
    size_t count = TD_MAX(given, stored->quant.count);
    if (given != 1 && given != channels)
        return false;
    float *steps = TD_POOL_NEW(&self->graph->pool, float, count);
    int32_t *zeros = TD_POOL_NEW(&self->graph->pool, int32_t, count);
    self->has_failed |= !steps || !zeros;
    for (size_t i = 0; steps && zeros && i < count; i++) {
        steps[i] = ((const float *)scales->data)[i % given];
        zeros[i] = stored->quant.zero_points[i % stored->quant.count];
        if (!isfinite(steps[i]) || steps[i] < 0)
            return false;
    }
    weights.tensor.quant = (td_quant){count, 0, 0, steps, zeros};
    TD_EMIT(self, output, "FULLY_CONNECTED", quantise->inputs[0], td_add_value(self, weights));
    td_emit_int(self, "keep_num_dims", true);
    td_emit_int(self, "quantize_per_tensor", true);
    return true;
}

#define CUBIC "ADD(x,MUL(POW(x,3)|MUL(MUL(x,x),x),0.044715))"
/* Twice the normal distribution function, exactly or by its tanh approximation. */
#define GATE "ADD(ERF(DIV(x,1.41421356)|MUL(x,0.70710678))|t:TANH(MUL(" CUBIC ",0.79788456)),1)"
#define MEAN_SQUARE "ADD(v:MEAN(POW(x,2)|MUL(x,x),a),e)"

static const struct {
    const char *pattern;
    fusion *fuse;
} fusions[] = {
    {"MUL(MUL(" GATE ",x),0.5)", fuse_gelu},
    {"MUL(" GATE ",MUL(x,0.5))", fuse_gelu},
    {"MUL(MUL(" GATE ",0.5),x)", fuse_gelu},
    {"MUL(LOGISTIC(x),x)", fuse_swish},
    {"MUL(g:HARD_SIGMOID(x),x)", fuse_hard_swish},
    {"DIV(x,SQRT(" MEAN_SQUARE "))", fuse_norm},
    {"MUL(DIV(1,SQRT(" MEAN_SQUARE "))|RECIPROCAL(SQRT(" MEAN_SQUARE ")),x)", fuse_norm},
    {"MUL(n:LAYER_NORM(x)|n:RMS_NORM(x),c)", extend_norm},
    {"ADD(n:LAYER_NORM(x,g),c)", extend_norm},
    {"MUL(CAST(FULLY_CONNECTED(SUB(CAST(q),CAST(z)),w)),MUL(s:ONNX_DYNAMIC_QUANTIZE_LINEAR(x),c))",
     fuse_dynamic_dense},
};

static bool visit(td_rebuild *self, const td_node *node) {
    if (!td_node_is(node, "ADD MUL DIV") ||
        !td_type_in(td_value_at(self, node->outputs[0])->tensor.type, REALS))
        return false;
    td_captures found;
    for (size_t i = 0; i < TD_COUNT_OF(fusions); i++)
        if (td_matches(self, node, fusions[i].pattern, &found) &&
            fusions[i].fuse(self, node->outputs[0], &found))
            return true;
    return false;
}

td_status td_fuse_formulas(td_rewrite *rewrite) {
    return td_rebuild_with(rewrite, visit);
}
