/* RFFT2D. Rows are transformed TD_FFT_LANES at a time, and then, if there are any, the columns. */
#include <inttypes.h>
#include <string.h>

#include "engine/ops/common/common.h"
#include "engine/ops/common/scratch.h"
#include "kernels/fft.h"
#include "kernels/move.h"

/* The places of the inputs. */
enum { INPUT, LENGTHS };

enum { LONGEST = 1 << 20, LANE_BYTES = TD_FFT_LANES * sizeof(float) };

typedef struct fourier {
    const td_fft_kernels *fft;
    const td_move_kernels *move;
    size_t input_height, input_width;
    size_t height, width, bins;
    size_t points;          /* Of the complex transform that does a row. */
    size_t rows, unit_rows; /* Of output. A unit has whole images. */
    const float *row_twiddles, *column_twiddles;
    size_t staged_at, data_at;
} fourier;

static void transform_rows(const fourier *self, const td_part *part, size_t first, size_t count) {
    void *staged = td_scratch_at(part->scratch, self->staged_at);
    void *data = td_scratch_at(part->scratch, self->data_at);
    size_t length = 2 * self->points;
    for (size_t lane = 0; lane < TD_FFT_LANES; lane++) {
        size_t image = (first + lane) / self->height, y = (first + lane) % self->height, taken = 0;
        float *row = (float *)staged + lane * length;
        if (lane < count && y < self->input_height) {
            const float *x = part->inputs[INPUT];
            taken = TD_MIN(self->input_width, self->width);
            memcpy(row, x + (image * self->input_height + y) * self->input_width,
                   taken * sizeof *x);
        }
        memset(row + taken, 0, (length - taken) * sizeof *row);
    }
    self->move->transpose(data, LANE_BYTES, staged, (ptrdiff_t)(length * sizeof(float)), length,
                          TD_FFT_LANES, sizeof(float));
    self->fft->transform(data, self->points, self->row_twiddles);
    self->fft->untangle(data, self->points, self->row_twiddles, staged);
    size_t row_bytes = self->bins * 2 * sizeof(float);
    self->move->transpose((char *)part->output + first * row_bytes, (ptrdiff_t)row_bytes, staged,
                          LANE_BYTES, count, self->bins * 2, sizeof(float));
}

static void transform_columns(const fourier *self, float *image, td_fft_point *data) {
    for (size_t first = 0; first < self->bins; first += TD_FFT_LANES) {
        size_t count = TD_MIN(self->bins - first, TD_FFT_LANES);
        memset(data, 0, self->height * sizeof *data);
        for (size_t y = 0; y < self->height; y++) {
            const float *row = image + 2 * (y * self->bins + first);
            for (size_t lane = 0; lane < count; lane++) {
                data[y].real[lane] = row[2 * lane];
                data[y].imaginary[lane] = row[2 * lane + 1];
            }
        }
        self->fft->transform(data, self->height, self->column_twiddles);
        for (size_t y = 0; y < self->height; y++) {
            const td_fft_point *bin = &data[td_fft_position(y, self->height)];
            float *row = image + 2 * (y * self->bins + first);
            for (size_t lane = 0; lane < count; lane++) {
                row[2 * lane] = bin->real[lane];
                row[2 * lane + 1] = bin->imaginary[lane];
            }
        }
    }
}

static void transform_units(const void *params, const td_part *part) {
    const fourier *self = params;
    size_t begin = part->begin * self->unit_rows;
    size_t end = TD_MIN(part->end * self->unit_rows, self->rows);
    for (size_t row = begin; row < end; row += TD_FFT_LANES)
        transform_rows(self, part, row, TD_MIN(end - row, TD_FFT_LANES));
    for (size_t row = begin; self->height > 1 && row < end; row += self->height)
        transform_columns(self, (float *)part->output + 2 * row * self->bins,
                          td_scratch_at(part->scratch, self->data_at));
}

static void fill_twiddles(void *memory, const void *points) {
    td_fft_twiddles(*(const size_t *)points, memory);
}

static const float *twiddles_for(td_prep *prep, int slot, size_t points) {
    return td_prep_shared(prep, slot, (points + 1) * 2 * sizeof(float), fill_twiddles, &points);
}

static td_status prepare_rfft2d(td_prep *prep) {
    const td_tensor *x = prep->inputs[INPUT];
    TD_TRY(td_expect_rank(prep, x, 2, TD_MAX_RANK));
    TD_TRY(td_expect_shape(prep, prep->inputs[LENGTHS], &TD_SHAPE(2)));
    int64_t lengths[2];
    int count, last = x->shape.rank - 1;
    TD_TRY(td_read_ints(prep, prep->inputs[LENGTHS], lengths, 2, &count));
    for (int i = 0; i < 2; i++)
        TD_REQUIRE(prep,
                   lengths[i] > 0 && lengths[i] <= LONGEST && !(lengths[i] & (lengths[i] - 1)),
                   "tensor '%s' holds %" PRId64 "; expected a power of two up to %d",
                   prep->inputs[LENGTHS]->name, lengths[i], LONGEST);
    td_shape shape = x->shape;
    shape.dims[last - 1] = lengths[0];
    shape.dims[last] = lengths[1] / 2 + 1;
    TD_TRY(td_prep_output(prep, 0, TD_COMPLEX64, &shape));

    TD_PARAMS(prep, fourier, self);
    *self = (fourier){.fft = td_fft_for(prep->tier),
                      .move = td_move_for(prep->tier),
                      .input_height = (size_t)x->shape.dims[last - 1],
                      .input_width = (size_t)x->shape.dims[last],
                      .height = (size_t)lengths[0],
                      .width = (size_t)lengths[1],
                      .bins = (size_t)shape.dims[last],
                      .points = td_divide_up((size_t)lengths[1], 2),
                      .rows = td_shape_span(&shape, 0, last),
                      .unit_rows = TD_MAX((size_t)lengths[0], TD_FFT_LANES)};
    if (!(self->row_twiddles = twiddles_for(prep, 0, self->points)) ||
        !(self->column_twiddles = twiddles_for(prep, 1, self->height)))
        return prep->error->status;
    self->staged_at = td_scratch_reserve(prep, self->points + 1, sizeof(td_fft_point));
    self->data_at =
        td_scratch_reserve(prep, TD_MAX(self->points, self->height), sizeof(td_fft_point));
    prep->action.part = transform_units;
    prep->action.units = td_divide_up(self->rows, self->unit_rows);
    td_rows_keep(prep, INPUT, TD_AXES_FROM(x->shape.rank - 2));
    prep->action.kernel = "fft";
    prep->action.macs =
        self->rows * self->width * (uint64_t)__builtin_ctzll(self->height * self->width);
    return TD_OK;
}

const td_op td_fourier_ops[] = {
    {"RFFT2D", prepare_rfft2d, .min_inputs = 2, .max_inputs = 2, .types = TD_TYPE(FP32),
     .value_inputs = TD_INPUT(LENGTHS), .attributes = "", .operands = "x, fft_length -> y",
     .note = "The last two axes are cut or padded to `fft_length`: powers of two up to 2^20."},
    {0},
};
