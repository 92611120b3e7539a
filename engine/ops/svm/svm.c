/* The two steps of a support vector machine that other operators cannot do well. */
#include <math.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/common/scratch.h"

/* ---- SQUARED_DISTANCES. Expanding the square into products would cancel most digits. ---- */

enum { POINTS, CENTRES };

typedef struct distances {
    size_t centre_count, width;
} distances;

static float squared_distance(const float *a, const float *b, size_t width) {
    enum { LANES = 8 };
    float sums[LANES] = {0}, total = 0;
    size_t at = 0;
    for (; at + LANES <= width; at += LANES)
        for (size_t i = 0; i < LANES; i++)
            sums[i] += (a[at + i] - b[at + i]) * (a[at + i] - b[at + i]);
    for (; at < width; at++)
        total += (a[at] - b[at]) * (a[at] - b[at]);
    for (size_t i = 0; i < LANES; i++)
        total += sums[i];
    return total;
}

static void measure_rows(const void *params, const td_part *part) {
    const distances *self = params;
    const float *points = part->inputs[POINTS], *centres = part->inputs[CENTRES];
    float *y = part->output;
    for (size_t row = part->begin; row < part->end; row++)
        for (size_t i = 0; i < self->centre_count; i++)
            y[row * self->centre_count + i] = squared_distance(
                points + row * self->width, centres + i * self->width, self->width);
}

static td_status prepare_distances(td_prep *prep) {
    const td_tensor *points = prep->inputs[POINTS], *centres = prep->inputs[CENTRES];
    TD_TRY(td_expect_type(prep, centres, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, points, 2, 2));
    TD_TRY(td_expect_rank(prep, centres, 2, 2));
    TD_TRY(td_expect_shape(prep, points, &TD_SHAPE(points->shape.dims[0], centres->shape.dims[1])));
    TD_TRY(
        td_prep_output(prep, 0, TD_FP32, &TD_SHAPE(points->shape.dims[0], centres->shape.dims[0])));
    TD_PARAMS(prep, distances, self);
    *self = (distances){(size_t)centres->shape.dims[0], (size_t)centres->shape.dims[1]};
    prep->action.part = measure_rows;
    prep->action.units = (size_t)points->shape.dims[0];
    prep->action.macs = (uint64_t)prep->action.units * td_tensor_count(centres);
    td_rows_keep(prep, POINTS, TD_AXES_FROM(1));
    return TD_OK;
}

static void infer_distances(td_inference *inference) {
    td_shape points = td_data_shape(inference), centres = td_input_shape(inference, CENTRES);
    td_infer_shape(inference, TD_SHAPE(td_known_size(&points, 0), td_known_size(&centres, 0)));
}

/* ---- PAIRWISE_COUPLING: the second method of Wu, Lin and Weng (2004) ----
 *
 * With r[i][j] the chance that class i beats class j, it minimises p'Qp over p that sums to 1, one
 * coordinate at a time. Answers depend on where that stops, so it stops where LIBSVM does. */

enum { MOST_SWEEPS = 100, MOST_CLASSES = 1 << 15 };
static const double least_chance = 1e-7, tolerance = 0.005;

typedef struct coupling {
    size_t classes;
} coupling;

static void fill_quadratic(const float *chances, size_t classes, double *q) {
    for (size_t i = 0; i < classes; i++)
        q[i * classes + i] = 0;
    for (size_t i = 0; i < classes; i++) {
        for (size_t j = i + 1; j < classes; j++, chances++) {
            double wins = TD_CLAMP(*chances, least_chance, 1 - least_chance), loses = 1 - wins;
            q[i * classes + i] += loses * loses;
            q[j * classes + j] += wins * wins;
            q[i * classes + j] = q[j * classes + i] = -wins * loses;
        }
    }
}

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Sets `slopes` to Qp, and says whether they are all near p'Qp, as they are at the minimum. */
static bool has_converged(const double *q, const double *p, size_t classes, double *slopes) {
    for (size_t i = 0; i < classes; i++)
        slopes[i] = dot(q + i * classes, p, classes);
    double objective = dot(p, slopes, classes);
    for (size_t i = 0; i < classes; i++)
        if (!(fabs(slopes[i] - objective) < tolerance / (double)classes))
            return false;
    return true;
}

static void sweep(const double *q, size_t classes, double *slopes, double *p) {
    for (size_t i = 0; i < classes; i++) {
        double change = (dot(p, slopes, classes) - slopes[i]) / q[i * classes + i];
        p[i] += change;
        for (size_t j = 0; j < classes; j++) {
            slopes[j] = (slopes[j] + change * q[i * classes + j]) / (1 + change);
            p[j] /= 1 + change;
        }
    }
}

static void couple_rows(const void *params, const td_part *part) {
    size_t classes = ((const coupling *)params)->classes, pairs = classes * (classes - 1) / 2;
    double *p = part->scratch, *slopes = p + classes, *q = slopes + classes;
    for (size_t row = part->begin; row < part->end; row++) {
        fill_quadratic((const float *)part->inputs[0] + row * pairs, classes, q);
        for (size_t i = 0; i < classes; i++)
            p[i] = 1 / (double)classes;
        for (int done = 0; done < MOST_SWEEPS && !has_converged(q, p, classes, slopes); done++)
            sweep(q, classes, slopes, p);
        for (size_t i = 0; i < classes; i++)
            ((float *)part->output)[row * classes + i] = (float)p[i];
    }
}

static td_status prepare_coupling(td_prep *prep) {
    const td_tensor *x = prep->inputs[0];
    int64_t classes = td_attr_int(prep, "classes", 2, 2, MOST_CLASSES);
    TD_TRY(td_expect_rank(prep, x, 2, 2));
    TD_TRY(td_expect_shape(prep, x, &TD_SHAPE(x->shape.dims[0], classes * (classes - 1) / 2)));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &TD_SHAPE(x->shape.dims[0], classes)));
    TD_PARAMS(prep, coupling, self);
    self->classes = (size_t)classes;
    td_scratch_reserve(prep, self->classes * (self->classes + 2), sizeof(double));
    prep->action.part = couple_rows;
    prep->action.units = (size_t)x->shape.dims[0];
    td_rows_keep(prep, 0, TD_AXES_FROM(1));
    return TD_OK;
}

static void infer_coupling(td_inference *inference) {
    td_shape x = td_data_shape(inference);
    int64_t classes = td_node_int(inference->node, "classes", 2);
    td_infer_shape(inference, TD_SHAPE(td_known_size(&x, 0), TD_CLAMP(classes, 2, MOST_CLASSES)));
}

const td_op td_svm_ops[] = {
    {"SQUARED_DISTANCES", prepare_distances, TD_OPERANDS(2, 2), .types = TD_TYPE(FP32),
     .infer = infer_distances, .operands = "points, centres -> y",
     .note = "From each row of one matrix to each row of the other."},
    {"PAIRWISE_COUPLING", prepare_coupling, TD_OPERANDS(1, 1), .types = TD_TYPE(FP32),
     .infer = infer_coupling, .attributes = "classes", .operands = "chances -> probabilities",
     .note = "A row has the chance that class i beats class j, for each i and each later j."},
    {0},
};
