/* Reductions over any axes. Neighbouring axes that are both reduced or both kept are merged into
 * groups. Up to two reduced groups are a window for the fold kernels; anything else, and the types
 * and products that they lack, is walked once in order into running totals. */
#include "engine/graph/runtime.h"
#include "engine/ops/reduce/totals.h"

enum { MOST_LISTED_AXES = 4 * TD_MAX_RANK, GROUPS = TD_MAX_RANK + 1, WINDOW_GROUPS = 5 };

typedef struct reduce_params {
    /* Innermost first: even groups are kept and odd ones reduced. Unused ones are 1. */
    size_t groups[GROUPS];
    size_t cells, outputs;
    td_fold_kind kind;
    bool quantised;
    td_folding folding;
    td_fold_stage stage;
    td_fold_shape window;
    size_t unit_inputs; /* The input elements of one unit. */
} reduce_params;

/* Units are the outermost kept group that the window does not span. */
static void fold_units(const void *params, const td_part *part) {
    const reduce_params *reduce = params;
    td_storage storage = reduce->stage.storage;
    td_fold_shape window = reduce->window;
    size_t unit_outputs = window.outputs * window.channels, step = 1;
    if (window.rows == 1 && window.outputs == 1)
        window.outputs = step = part->end - part->begin;
    for (size_t unit = part->begin; unit < part->end; unit += step)
        td_folding_run(
            &reduce->folding, window, &reduce->stage,
            td_element_in(storage, part->inputs[TD_REDUCE_INPUT], unit * reduce->unit_inputs),
            td_element_out(storage, part->output, unit * unit_outputs));
}

/* TFLite rescales a quantised product after every factor, so that it stays in 32 bits. */
#define NO_FACTOR_YET INT64_MIN

static int64_t rescale_product(const reduce_params *reduce, int64_t product) {
    return (int32_t)td_scale_exact_wide(product, reduce->stage.multiplier);
}

static void multiply_quantised(const reduce_params *reduce, const td_tensor *input, size_t first,
                               size_t count, td_total *totals, size_t step) {
    for (size_t i = 0; i < count; i++, totals += step) {
        int64_t factor = td_tensor_int(input, first + i) - td_tensor_zero_point(input);
        totals->whole = totals->whole == NO_FACTOR_YET
                            ? factor
                            : rescale_product(reduce, totals->whole * factor);
    }
}

static void walk_input(const reduce_params *reduce, const td_tensor *input, td_total *totals) {
    int innermost = reduce->groups[0] == 1;
    size_t length = reduce->groups[innermost], count = td_tensor_count(input);
    for (size_t first = 0, line = 0; first < count && !td_run_is_stopped();
         first += length, line++) {
        size_t to = 0, stride = reduce->groups[0];
        for (size_t group = (size_t)innermost + 1, rest = line; rest; group++) {
            if (group % 2 == 0) {
                to += rest % reduce->groups[group] * stride;
                stride *= reduce->groups[group];
            }
            rest /= reduce->groups[group];
        }
        if (reduce->quantised && reduce->kind == TD_FOLD_PRODUCT)
            multiply_quantised(reduce, input, first, length, totals + to, !innermost);
        else
            td_totals_add(reduce->kind, input, first, length, totals + to, !innermost);
    }
}

static td_total finish_total(const reduce_params *reduce, td_type type, td_total total) {
    const td_fold_stage *stage = &reduce->stage;
    if (reduce->quantised && reduce->kind == TD_FOLD_PRODUCT) {
        int64_t value =
            stage->zero_point + rescale_product(reduce, reduce->cells ? total.whole : 1);
        total.whole = TD_CLAMP(value, (int64_t)stage->min, (int64_t)stage->max);
    } else if (reduce->quantised) {
        total.whole = td_fold_finish(stage, total.whole);
    } else if (reduce->kind == TD_FOLD_L2) {
        total.real = sqrt(total.real);
    } else if (reduce->kind == TD_FOLD_LOG_SUM) {
        total.real = log(total.real);
    } else if (reduce->kind == TD_FOLD_MEAN && td_types[type].is_float) {
        total.real = reduce->cells ? total.real / (double)reduce->cells : NAN;
    } else if (reduce->kind == TD_FOLD_MEAN && reduce->cells) {
        total.whole = type == TD_UINT64 ? (int64_t)((uint64_t)total.whole / reduce->cells)
                                        : total.whole / (int64_t)reduce->cells;
    }
    return total;
}

static td_status run_totals(td_run *run) {
    const reduce_params *reduce = run->params;
    td_type type = run->inputs[TD_REDUCE_INPUT]->type;
    td_total *totals = run->scratch;
    td_totals_start(reduce->kind, type, totals, reduce->outputs);
    if (reduce->quantised && reduce->kind == TD_FOLD_PRODUCT && reduce->cells)
        for (size_t i = 0; i < reduce->outputs; i++)
            totals[i].whole = NO_FACTOR_YET;
    walk_input(reduce, run->inputs[TD_REDUCE_INPUT], totals);
    for (size_t i = 0; i < reduce->outputs; i++)
        totals[i] = finish_total(reduce, type, totals[i]);
    td_totals_store(totals, reduce->outputs, run->outputs[0], 0);
    return TD_OK;
}

/* A bit for each axis that is reduced: all of them if there is no list. */
static td_status read_axes(td_prep *prep, unsigned *reduced) {
    int rank = prep->inputs[TD_REDUCE_INPUT]->shape.rank, count = 0;
    int64_t axes[MOST_LISTED_AXES];
    *reduced = (1u << rank) - 1;
    if (!td_prep_input(prep, TD_REDUCE_AXES) || rank == 0)
        return TD_OK;
    TD_TRY(td_read_ints(prep, prep->inputs[TD_REDUCE_AXES], axes, MOST_LISTED_AXES, &count));
    *reduced = 0;
    for (int i = 0; i < count; i++) {
        int axis;
        TD_TRY(td_resolve_axis(prep, axes[i], rank, &axis));
        *reduced |= 1u << axis;
    }
    return TD_OK;
}

/* Returns how many groups are used. */
static unsigned merge_axes(reduce_params *reduce, const td_shape *shape, unsigned reduced) {
    for (int group = 0; group < GROUPS; group++)
        reduce->groups[group] = 1;
    reduce->cells = reduce->outputs = 1;
    unsigned group = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        size_t extent = (size_t)shape->dims[axis];
        if (extent == 1)
            continue;
        group += group % 2 != (reduced >> axis & 1);
        reduce->groups[group] *= extent;
        *(group % 2 ? &reduce->cells : &reduce->outputs) *= extent;
    }
    return group + 1;
}

/* TFLite folds the division into the multiplier, truncating it. */
static td_multiplier divided_multiplier(double factor, size_t divisor) {
    td_multiplier multiplier = td_multiplier_of(factor);
    int bits = TD_MIN(63 - __builtin_clzll(divisor), TD_MIN(31 + multiplier.shift, 31));
    return (td_multiplier){(int32_t)(((int64_t)multiplier.mantissa << bits) / (int64_t)divisor),
                           multiplier.shift - bits};
}

static void choose_stage(const td_prep *prep, reduce_params *reduce) {
    const td_tensor *input = prep->inputs[TD_REDUCE_INPUT], *output = prep->outputs[0];
    bool adds = reduce->kind == TD_FOLD_SUM || reduce->kind == TD_FOLD_MEAN;
    size_t divisor = reduce->kind == TD_FOLD_MEAN ? TD_MAX(reduce->cells, 1) : 1;
    reduce->folding = td_folding_of(prep, reduce->kind, reduce->cells, TD_ACTIVATION_NONE);
    reduce->stage = td_folding_stage(&reduce->folding, adds ? reduce->cells : 1, divisor);
    if (!reduce->quantised)
        return;
    double from = td_tensor_scale(input), to = td_tensor_scale(output);
    size_t range = td_types[input->type].size == 1 ? UINT8_MAX : UINT16_MAX;
    if (reduce->kind == TD_FOLD_PRODUCT) {
        reduce->stage.multiplier =
            td_multiplier_of(reduce->cells ? from / pow(to, 1.0 / (double)reduce->cells) : 1 / to);
    } else if (adds && prep->exact && reduce->cells <= INT32_MAX / range * 2) {
        /* Past this size the reference's own sums overflow, so there is nothing to match. */
        reduce->stage.rounding = TD_FOLD_BY_MULTIPLIER;
        reduce->stage.multiplier = divided_multiplier(from / to, divisor);
    }
}

static void use_fold_kernels(td_prep *prep, reduce_params *reduce) {
    const size_t *groups = reduce->groups;
    size_t block = groups[0] * groups[1];
    bool two_groups = groups[3] > 1;
    reduce->window = (td_fold_shape){.channels = groups[0],
                                     .columns = groups[1],
                                     .column_stride = groups[0],
                                     .outputs = two_groups ? groups[2] : 1,
                                     .output_stride = block,
                                     .rows = groups[3],
                                     .row_stride = block * groups[2]};
    reduce->unit_inputs = block * reduce->window.outputs * groups[3];
    prep->action.part = fold_units;
    prep->action.units = groups[two_groups ? 4 : 2];
    prep->action.kernel = "reduce_fold";
}

static void follow_rows(td_prep *prep, unsigned reduced) {
    const td_tensor *input = prep->inputs[TD_REDUCE_INPUT], *output = prep->outputs[0];
    td_rows rows = td_prep_rows(prep, TD_REDUCE_INPUT);
    /* Converters multiply a shape's sizes like this to flatten a tensor. */
    if (rows.kind == TD_ROWS_COUNTED && prep->op->variant == TD_FOLD_PRODUCT &&
        td_tensor_count(output) == 1 && !rows.varying && __builtin_popcount(rows.scaled) == 1)
        td_prep_set_rows(prep, 0, (td_rows){TD_ROWS_COUNTED, .scaled = 1});
    else if (output->shape.rank < input->shape.rank)
        td_rows_drop_axes(prep, TD_REDUCE_INPUT, reduced);
    else
        td_rows_keep(prep, TD_REDUCE_INPUT, reduced);
}

static td_status prepare_reduce(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_REDUCE_INPUT];
    unsigned reduced;
    TD_TRY(read_axes(prep, &reduced));
    td_shape shape =
        td_reduced_shape(&input->shape, reduced, td_attr_flag(prep, "keep_dims", false));
    TD_TRY(td_prep_output_like_input(prep, &shape));

    TD_PARAMS(prep, reduce_params, reduce);
    unsigned groups = merge_axes(reduce, &input->shape, reduced);
    reduce->kind = (td_fold_kind)prep->op->variant;
    reduce->quantised = td_has_scale(input) || td_has_scale(prep->outputs[0]);
    bool is_stored = td_type_in(input->type, TD_TYPES_STORED | TD_TYPE(BOOL));
    if (is_stored || reduce->quantised)
        choose_stage(prep, reduce);

    /* Plain narrow integers wrap and truncate, as wide ones do, which the kernels do not. */
    bool adds =
        reduce->kind == TD_FOLD_SUM || reduce->kind == TD_FOLD_MEAN || reduce->kind == TD_FOLD_L2;
    bool has_kernel = reduce->kind == TD_FOLD_MAX || reduce->kind == TD_FOLD_MIN ||
                      (adds && (reduce->quantised || input->type == TD_FP32));
    if (has_kernel && is_stored && groups <= WINDOW_GROUPS && reduce->cells) {
        use_fold_kernels(prep, reduce);
    } else {
        prep->action.run = run_totals;
        prep->action.scratch_bytes = reduce->outputs * sizeof(td_total);
        prep->action.kernel = "reduce_totals";
    }
    follow_rows(prep, reduced);
    prep->action.macs = td_tensor_count(input);
    return TD_OK;
}

#define REAL_TYPES (TD_TYPE(FP32) | TD_TYPE(FP64))
#define REDUCTION(op_name, kind, op_types)                                                         \
    .name = (op_name), .prepare = prepare_reduce, .variant = (kind), .min_inputs = 1,              \
    .max_inputs = 2, .infer = td_infer_reduction, .axes = TD_AXES_REDUCED,                         \
    .axes_input = TD_REDUCE_AXES, .types = (op_types), .value_inputs = TD_INPUT(TD_REDUCE_AXES),   \
    .attributes = "keep_dims", .operands = "x, axes? -> y"

const td_op td_reduce_ops[] = {
    {REDUCTION("MEAN", TD_FOLD_MEAN, TD_TYPES_NUMBERS), .traits = TD_OP_RESCALES_FIRST,
     .note = "With no `axes`, a reduction covers them all. Plain integers are truncated."},
    {REDUCTION("SUM", TD_FOLD_SUM, TD_TYPES_NUMBERS),
     .note = "Plain integers wrap. LiteRT's reference is wrong for INT8 and INT16, so `--exact` "
             "treats them as it does UINT8."},
    {REDUCTION("REDUCE_PROD", TD_FOLD_PRODUCT, TD_TYPES_NUMBERS), .note = "Plain integers wrap."},
    {REDUCTION("REDUCE_MAX", TD_FOLD_MAX, TD_TYPES_NUMBERS | TD_TYPE(BOOL)),
     .note = "Passes over NaN."},
    {REDUCTION("REDUCE_MIN", TD_FOLD_MIN, TD_TYPES_NUMBERS | TD_TYPE(BOOL)),
     .note = "Passes over NaN."},
    {REDUCTION("REDUCE_ANY", TD_FOLD_MAX, TD_TYPE(BOOL))},
    {REDUCTION("REDUCE_ALL", TD_FOLD_MIN, TD_TYPE(BOOL))},
    {REDUCTION("REDUCE_L1", TD_FOLD_L1, REAL_TYPES | TD_TYPES_INDEX)},
    {REDUCTION("REDUCE_SUM_SQUARE", TD_FOLD_SUM_OF_SQUARES, REAL_TYPES | TD_TYPES_INDEX)},
    {REDUCTION("REDUCE_L2", TD_FOLD_L2, REAL_TYPES)},
    {REDUCTION("REDUCE_LOG_SUM", TD_FOLD_LOG_SUM, REAL_TYPES)},
    {REDUCTION("REDUCE_LOG_SUM_EXP", TD_FOLD_LOG_SUM_EXP, REAL_TYPES)},
    {0},
};
