#include "engine/ops/linear/linear.h"

#include "engine/graph/runtime.h"
#include "engine/ops/linear/product.h"
#include "engine/ops/linear/rotated.h"
#include "engine/ops/linear/weight_format.h"

enum { FIRST_SLOT = 1000 };
/* With fewer rows than this, threads divide only the columns. */
enum { MANY_ROWS = 96 };

static size_t staged_bytes(const td_linear *linear) {
    const td_dense *dense = &linear->dense;
    size_t bytes = linear->block_rows * dense->shape.segment_length * dense->value_bytes;
    return linear->reads_input ? 0 : td_round_up(bytes, TD_ALIGNMENT) + TD_SLACK;
}

static size_t row_table_bytes(const td_linear *linear) {
    return td_round_up(4 * linear->block_rows, TD_ALIGNMENT);
}

static size_t rotated_row_bytes(const td_dense *dense) {
    return dense->format->rotates
               ? td_round_up(dense->shape.segment_length * sizeof(float), TD_ALIGNMENT)
               : 0;
}

void td_linear_size(td_prep *prep, td_linear *linear, size_t rows) {
    const td_dense *dense = &linear->dense;
    size_t most = td_dense_block_rows(dense, dense->shape.segment_length * dense->value_bytes);
    /* A few rows left over would read all the weights once more. */
    linear->block_rows = rows < most + most / 2 ? TD_MAX(rows, 1) : most;
    linear->reads_input = td_dense_reads_input(dense, linear->block_rows);
    linear->scratch_bytes =
        (size_t)dense->planes * staged_bytes(linear) + 2 * row_table_bytes(linear) +
        TD_MAX(rotated_row_bytes(dense), td_dense_scratch_bytes(dense, linear->block_rows));
    prep->action.scratch_bytes = TD_MAX(prep->action.scratch_bytes, linear->scratch_bytes);
}

void td_linear_multiply(const td_linear *linear, const td_product *product, void *scratch) {
    const td_dense *dense = &linear->dense;
    const td_layer *layer = &dense->layer;
    const td_staging_kernels *kernels = td_staging_for(layer->tier);
    size_t depth = dense->shape.segment_length, y_size = td_types[layer->output.type].size;
    size_t x_stride = depth * td_types[layer->input.type].size;
    size_t y_stride = dense->shape.columns * y_size;
    float *scales = scratch;
    int32_t *zeros = (void *)((uint8_t *)scratch + row_table_bytes(linear));
    uint8_t *staged = (uint8_t *)scratch + 2 * row_table_bytes(linear);
    uint8_t *rest = staged + (size_t)dense->planes * staged_bytes(linear);

    td_staging staging[] = {dense->staging[0], dense->staging[1]};
    bool is_dynamic = layer->arithmetic == TD_ARITHMETIC_DYNAMIC;
    bool rotates = dense->format->rotates;
    td_operand operand = {.stride = depth * dense->value_bytes,
                          .scales = scales,
                          .zeros = zeros,
                          .step = rotates || (is_dynamic && !product->fit_to),
                          .flip = linear->reads_input ? staging->flip : 0};
    bool stages = !product->is_staged || product->rows > linear->block_rows;
    if (stages && is_dynamic && product->fit_to) {
        scales[0] = td_layer_fit(layer, product->fit_to, product->fit_count, staging);
        zeros[0] = td_staged_zero(staging, dense->kernels->dot);
    }
    for (size_t row = 0; row < product->rows; row += operand.rows) {
        if (row && td_run_is_stopped())
            return;
        const uint8_t *x = (const uint8_t *)product->x + row * x_stride;
        operand.rows = TD_MIN(linear->block_rows, product->rows - row);
        operand.planes[0] = linear->reads_input ? x : staged;
        for (size_t r = 0; stages && operand.step && r < operand.rows; r++) {
            const void *values = x + r * x_stride;
            scales[r] = rotates ? td_rotate_row(dense, values, (float *)rest, staging)
                                : td_layer_fit(layer, values, depth, staging);
            zeros[r] = td_staged_zero(staging, dense->kernels->dot);
            kernels->stage(staging, rotates ? rest : values, staged + r * operand.stride,
                           &(td_runs){.runs = 1, .count = depth});
        }
        for (int plane = 0; !linear->reads_input && !operand.step && plane < dense->planes;
             plane++) {
            uint8_t *to = staged + (size_t)plane * staged_bytes(linear);
            if (stages)
                kernels->stage(&staging[plane], x, to,
                               &(td_runs){.runs = 1, .count = operand.rows * depth});
            operand.planes[plane] = to;
        }
        td_dense_multiply(dense, &operand, 0, product->first, product->end,
                          td_destination_at(product->to, row * y_stride + product->first * y_size),
                          y_stride, rest);
    }
}

static size_t first_row(const td_linear_step *self, size_t block) {
    return td_divide_up(block * self->rows, self->blocks);
}

static void compute_units(const td_linear_step *self, const td_part *part, bool resumes) {
    const td_dense *dense = &self->linear.dense;
    size_t depth = dense->shape.segment_length, columns = dense->shape.columns;
    size_t x_stride = depth * td_types[dense->layer.input.type].size;
    size_t y_stride = columns * td_types[dense->layer.output.type].size;
    const char *x = part->inputs[TD_LAYER_INPUT];
    for (size_t unit = part->begin; unit < part->end;) {
        size_t block = unit / self->panels, panel = unit % self->panels, left = part->end - unit;
        size_t panels = TD_MIN(left, self->panels - panel);
        size_t blocks = panels == self->panels ? left / panels : 1, row = first_row(self, block);
        td_product product = {
            .x = x + row * x_stride,
            .rows = first_row(self, block + blocks) - row,
            .to = td_destination_at(td_destination_of(part), row * y_stride),
            .first = panel * dense->kernels->panel,
            .end = TD_MIN((panel + panels) * dense->kernels->panel, columns),
            .fit_to = self->fits_whole_input ? (const void *)x : NULL,
            .fit_count = self->rows * depth,
            .is_staged = resumes && panel > 0,
        };
        td_linear_multiply(&self->linear, &product, part->scratch);
        unit += blocks * panels;
    }
}

static void compute_step(const void *params, const td_part *part) {
    compute_units(params, part, false);
}

static void resume_step(const void *params, const td_part *part) {
    compute_units(params, part, true);
}

void td_linear_step_prepare(td_prep *prep, td_linear_step *step, size_t rows) {
    const td_dense *dense = &step->linear.dense;
    td_linear_size(prep, &step->linear, rows);
    step->rows = rows;
    /* An even number of about one size, so that threads get the same rows as in other steps. */
    step->blocks =
        rows < MANY_ROWS ? 1 : td_round_up(td_divide_up(rows, step->linear.block_rows), 2);
    step->panels = td_divide_up(dense->shape.columns, dense->kernels->panel);
    td_action *action = &prep->action;
    action->part = compute_step;
    action->resume = resume_step;
    action->units = step->blocks * step->panels;
    action->band = (td_band){0};
    action->kernel = td_dense_kernel_name(dense);
}

td_status td_linear_prepare(td_prep *prep, int slot, const td_linear_spec *spec,
                            const td_linear **linear) {
    td_linear *self = td_prep_alloc(prep, 1, sizeof *self);
    if (!self)
        return prep->error->status;
    TD_TRY(td_expect_rank(prep, spec->weights, 1, TD_MAX_RANK));
    td_layer_spec layer = {
        .input = spec->input,
        .output = spec->output,
        .weights = spec->weights,
        .bias = spec->bias,
        .activation = spec->activation,
        .dynamic = spec->asymmetric ? TD_DYNAMIC_ASYMMETRIC : TD_DYNAMIC_SYMMETRIC,
    };
    TD_TRY(td_layer_prepare(prep, &layer, &self->dense.layer));
    size_t depth = td_shape_span(&spec->weights->shape, 1, spec->weights->shape.rank);
    self->dense.shape = td_dense_rows(self->dense.layer.channels, depth);
    TD_TRY(td_dense_prepare(prep, FIRST_SLOT + slot, &self->dense));
    td_linear_size(prep, self, spec->rows);
    *linear = self;
    return TD_OK;
}

void td_linear_run(const td_linear *linear, const void *x, size_t rows, void *y, void *scratch) {
    td_product product = {.x = x, .rows = rows, .to = {y}, .end = linear->dense.shape.columns};
    td_linear_multiply(linear, &product, scratch);
}
