/* The discrete Fourier transform of any length, computed in FP64. A length that is not a power of
 * two becomes a convolution with a chirp that is (Bluestein's method). */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

enum { INPUT, AXIS, LENGTH };
enum { LONGEST = 1 << 24 };

typedef double complex point;

typedef struct dft {
    size_t given, made,
        inner; /* A line's points in the input and in the output; the step between them. */
    size_t given_parts, made_parts;
    size_t length, padded;
    bool is_inverse, is_one_sided, is_double;
} dft;

typedef struct tables {
    point *line, *roots, *chirp, *filter;
} tables;

/* e^(-2 pi i numerator / denominator), exact on the axes. */
static point turn(uint64_t numerator, uint64_t denominator) {
    uint64_t quarters = numerator % denominator * 4;
    double angle = M_PI_2 * (double)(quarters % denominator) / (double)denominator, c = cos(angle),
           s = sin(angle);
    const point by_quadrant[] = {CMPLX(c, -s), CMPLX(-s, -c), CMPLX(-c, s), CMPLX(s, c)};
    return by_quadrant[quarters / denominator];
}

/* Without the library's care for infinities, which makes each product a call. */
static point times(point a, point b) {
    return CMPLX(creal(a) * creal(b) - cimag(a) * cimag(b),
                 creal(a) * cimag(b) + cimag(a) * creal(b));
}

static void transform_power_of_two(point *x, size_t count, const point *roots) {
    for (size_t i = 1, reversed = 0; i < count && !td_run_is_stopped_at(i); i++) {
        size_t bit = count / 2;
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            point held = x[i];
            x[i] = x[reversed];
            x[reversed] = held;
        }
    }
    for (size_t half = 1, step = count / 2; half < count && !td_run_is_stopped();
         half *= 2, step /= 2) {
        for (point *group = x; group < x + count; group += 2 * half) {
            for (size_t i = 0; i < half; i++) {
                point odd = times(group[half + i], roots[i * step]);
                group[half + i] = group[i] - odd;
                group[i] += odd;
            }
        }
    }
}

static tables make_tables(const dft *self, point *scratch) {
    size_t padded = self->padded, length = self->length;
    tables made = {scratch, scratch + padded, scratch + 2 * padded, scratch + 3 * padded};
    for (size_t i = 0; i < padded / 2 && !td_run_is_stopped_at(i); i++)
        made.roots[i] = turn(i, padded);
    if (padded == length)
        return made;
    memset(made.filter, 0, padded * sizeof(point));
    for (size_t i = 0; i < length && !td_run_is_stopped_at(i); i++) {
        made.chirp[i] = turn((uint64_t)i * i, 2 * length);
        made.filter[i] = made.filter[(padded - i) % padded] = conj(made.chirp[i]) / (double)padded;
    }
    transform_power_of_two(made.filter, padded, made.roots);
    return made;
}

static void transform(const dft *self, const tables *with) {
    point *x = with->line;
    bool is_direct = self->padded == self->length;
    for (size_t i = 0; !is_direct && i < self->length; i++)
        x[i] = times(x[i], with->chirp[i]);
    transform_power_of_two(x, self->padded, with->roots);
    if (is_direct)
        return;
    for (size_t i = 0; i < self->padded; i++)
        x[i] = conj(times(x[i], with->filter[i]));
    transform_power_of_two(x, self->padded, with->roots);
    for (size_t i = 0; i < self->length; i++)
        x[i] = times(conj(x[i]), with->chirp[i]);
}

static double load(const dft *self, const void *x, size_t at) {
    return self->is_double ? ((const double *)x)[at] : ((const float *)x)[at];
}

static void store(const dft *self, void *y, size_t at, double value) {
    if (self->is_double)
        ((double *)y)[at] = value;
    else
        ((float *)y)[at] = (float)value;
}

/* The inverse is the conjugate of the transform of the conjugate, over the length. */
static void transform_lines(const void *params, const td_part *part) {
    const dft *self = params;
    tables with = make_tables(self, part->scratch);
    bool mirrors = self->is_inverse && self->is_one_sided;
    double sign = self->is_inverse ? -1 : 1,
           scale = self->is_inverse ? 1 / (double)self->length : 1;
    for (size_t line = part->begin; line < part->end; line++) {
        size_t outer = line / self->inner, inner = line % self->inner;
        memset(with.line, 0, self->padded * sizeof(point));
        for (size_t i = 0; i < TD_MIN(self->given, mirrors ? self->length / 2 + 1 : self->length);
             i++) {
            if (td_run_is_stopped_at(i))
                return;
            size_t at = ((outer * self->given + i) * self->inner + inner) * self->given_parts;
            double imaginary = self->given_parts == 2 ? load(self, part->inputs[INPUT], at + 1) : 0;
            with.line[i] = CMPLX(load(self, part->inputs[INPUT], at), sign * imaginary);
            if (mirrors && i > 0)
                with.line[self->length - i] = conj(with.line[i]);
        }
        transform(self, &with);
        for (size_t i = 0; i < self->made && !td_run_is_stopped_at(i); i++) {
            size_t at = ((outer * self->made + i) * self->inner + inner) * self->made_parts;
            /* These bins of a real signal are real, and noise there would flip their phase. */
            bool is_real = self->given_parts == 1 && 2 * i % self->length == 0;
            store(self, part->output, at, creal(with.line[i]) * scale);
            if (self->made_parts == 2)
                store(self, part->output, at + 1, is_real ? 0 : sign * cimag(with.line[i]) * scale);
        }
    }
}

static td_status prepare(td_prep *prep) {
    const td_tensor *x = prep->inputs[INPUT];
    TD_TRY(td_expect_rank(prep, x, 2, TD_MAX_RANK));
    td_shape shape = x->shape;
    int axis, last = shape.rank - 1;
    int64_t asked_axis, parts = shape.dims[last];
    TD_TRY(td_read_int(prep, prep->inputs[AXIS], &asked_axis));
    TD_TRY(td_resolve_axis(prep, asked_axis, shape.rank, &axis));
    TD_REQUIRE(prep, axis != last && (parts == 1 || parts == 2),
               "tensor '%s' has shape %s; expected a last axis of 1 or 2, after that of the signal",
               x->name, td_shape_text(&shape).text);
    bool is_inverse = td_attr_flag(prep, "inverse", false),
         is_one_sided = td_attr_flag(prep, "onesided", false);
    int64_t given = shape.dims[axis], length = is_inverse && is_one_sided ? 2 * (given - 1) : given;
    if (td_prep_input(prep, LENGTH))
        TD_TRY(td_read_int(prep, prep->inputs[LENGTH], &length));
    TD_REQUIRE(prep, length > 0 && length <= LONGEST, "the length is %" PRId64 "; expected 1 to %d",
               length, LONGEST);
    shape.dims[axis] = is_one_sided && !is_inverse ? length / 2 + 1 : length;
    shape.dims[last] = is_one_sided && is_inverse ? 1 : 2;
    TD_TRY(td_prep_output(prep, 0, x->type, &shape));

    TD_PARAMS(prep, dft, self);
    *self = (dft){(size_t)given,
                  (size_t)shape.dims[axis],
                  td_shape_span(&shape, axis + 1, last),
                  (size_t)parts,
                  (size_t)shape.dims[last],
                  (size_t)length,
                  1,
                  is_inverse,
                  is_one_sided,
                  x->type == TD_FP64};
    while (self->padded < (length & (length - 1) ? 2 : 1) * self->length)
        self->padded *= 2;
    prep->action.part = transform_lines;
    prep->action.units = td_shape_span(&shape, 0, axis) * self->inner;
    prep->action.scratch_bytes = 4 * self->padded * sizeof(point);
    prep->action.macs =
        4 * (uint64_t)prep->action.units * self->padded * (uint64_t)__builtin_ctzll(self->padded);
    td_rows_keep(prep, INPUT, 1u << axis | 1u << last);
    return TD_OK;
}

const td_op td_dft_ops[] = {
    {"DFT", prepare, TD_OPERANDS(2, 3), .infer = td_infer_same_rank,
     .types = TD_TYPE(FP32) | TD_TYPE(FP64), .value_inputs = TD_INPUT(AXIS) | TD_INPUT(LENGTH),
     .attributes = "inverse onesided", .operands = "x, axis, length? -> y",
     .note = "ONNX's: the last axis has the real part, and perhaps an imaginary one. Any length up "
             "to 2^24. Not vectorised."},
    {0},
};
