/* NNAPI's HEATMAP_MAX_KEYPOINT: the peak of each heat map, refined by the quadratic through the
 * cells around it, and placed within its box. */
#include <math.h>

#include "engine/ops/vision/boxes.h"

/* The places of the inputs. */
enum { MAPS, BOXES };

typedef struct peak {
    float score, position[2]; /* x first, in cells. */
} peak;

/* Mirrors at the edges. */
static size_t neighbour(size_t at, size_t which, size_t size) {
    return at + which == 0 ? 1 : at + which > size ? size - 2 : at + which - 1;
}

/* One step of Newton's method, of at most a cell and a half. */
static void refine(float grid[3][3], peak *found) {
    float dx = (grid[1][2] - grid[1][0]) / 2, dy = (grid[2][1] - grid[0][1]) / 2;
    float xx = grid[1][0] - 2 * grid[1][1] + grid[1][2],
          yy = grid[0][1] - 2 * grid[1][1] + grid[2][1];
    float xy = (grid[2][2] - grid[2][0] - grid[0][2] + grid[0][0]) / 4;
    float determinant = xx * yy - xy * xy;
    if (fabsf(determinant) < 1e-5f + 1e-5f * xx * yy)
        return;
    float x = (xy * dy - yy * dx) / determinant, y = (xy * dx - xx * dy) / determinant;
    float shrink = 1.5f / fmaxf(fmaxf(fabsf(x), fabsf(y)), 1.5f);
    x *= shrink;
    y *= shrink;
    found->score += dx * x + dy * y + (xx * x * x + 2 * xy * x * y + yy * y * y) / 2;
    found->position[0] += x;
    found->position[1] += y;
}

static peak find_peak(const td_tensor *maps, const td_map_layout *layout, size_t first) {
    size_t best = 0;
    for (size_t cell = 1; cell < layout->height * layout->width; cell++)
        if (td_real_at(maps, first + cell * layout->column_stride) >
            td_real_at(maps, first + best * layout->column_stride))
            best = cell;
    size_t row = best / layout->width, column = best % layout->width;
    float grid[3][3];
    for (size_t i = 0; i < 3; i++)
        for (size_t j = 0; j < 3; j++)
            grid[i][j] =
                td_real_at(maps, first + neighbour(row, i, layout->height) * layout->row_stride +
                                     neighbour(column, j, layout->width) * layout->column_stride);
    peak found = {grid[1][1], {(float)column + 0.5f, (float)row + 0.5f}};
    refine(grid, &found);
    return found;
}

static td_status run_keypoints(td_run *run) {
    const td_map_layout *layout = run->params;
    float sizes[] = {(float)layout->width, (float)layout->height};
    for (size_t image = 0, at = 0; image < layout->images; image++) {
        td_box box = td_box_at(run->inputs[BOXES], image);
        for (size_t channel = 0; channel < layout->channels; channel++, at++) {
            peak found = find_peak(run->inputs[MAPS], layout,
                                   image * layout->image_stride + channel * layout->channel_stride);
            td_set_real(run->outputs[0], at, found.score);
            for (size_t axis = 0; axis < 2; axis++)
                td_set_real(run->outputs[1], 2 * at + axis,
                            box.low[axis] + found.position[axis] / sizes[axis] *
                                                (box.high[axis] - box.low[axis]));
        }
    }
    return TD_OK;
}

static td_status prepare_keypoints(td_prep *prep) {
    const td_tensor *maps = prep->inputs[MAPS], *boxes = prep->inputs[BOXES];
    TD_TRY(td_expect_reals(prep, maps, &TD_ANY_MAP));
    TD_TRY(td_expect_reals(prep, boxes, &TD_SHAPE(maps->shape.dims[0], 4)));
    TD_PARAMS(prep, td_map_layout, layout);
    *layout = td_map_layout_of(&maps->shape, td_attr_channels_first(prep));
    TD_REQUIRE(prep, layout->height >= 2 && layout->width >= 2,
               "tensor '%s' has shape %s; expected maps of at least 2 by 2", maps->name,
               td_shape_text(&maps->shape).text);
    int64_t images = maps->shape.dims[0], keypoints = (int64_t)layout->channels;
    TD_TRY(td_prep_real_output(prep, 0, maps, &TD_SHAPE(images, keypoints)));
    TD_TRY(td_prep_real_output(prep, 1, boxes, &TD_SHAPE(images, keypoints, 2)));
    prep->action.run = run_keypoints;
    td_rows_keep_all(prep, 2, TD_AXES_FROM(1));
    prep->action.kernel = "keypoints";
    return TD_OK;
}

const td_op td_keypoints_ops[] = {
    {"HEATMAP_MAX_KEYPOINT", prepare_keypoints, .min_inputs = 2, .max_inputs = 2, .min_outputs = 2,
     .max_outputs = 2, .types = TD_TYPES_SCORES, .attributes = "layout",
     .operands = "heat_maps, boxes -> scores, points",
     .note = "NNAPI's. Boxes and points have x first."},
    {0},
};
