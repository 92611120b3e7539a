/* YOLO's heads, which give one table for an image. Any values after those below are the weights of
 * masks or keypoints.
 *
 *     v8, 11       [4 + classes, anchors]   centre and size, a score for each class
 *     v5, v7       [anchors, 5 + classes]   centre and size, objectness, a score for each class
 *     end to end   [objects, 6]             corners, score, class
 *
 * The first two have one and three anchors in each cell of a pyramid of grids, so their shapes tell
 * them apart even if nothing is declared. */
#include <stdlib.h>

#include "engine/ops/vision/suppression.h"
#include "media/answers/heads.h"

enum { BOX = 4, FINISHED_WIDTH = 6, V5_ANCHORS_PER_CELL = 3 };
/* A smaller number may match a pyramid by chance. */
enum { TELLING_ANCHORS = 500 };
/* Ultralytics' defaults. */
enum { MOST_OBJECTS = 300 };
static const float v5_overlap = 0.45f, v8_overlap = 0.7f;

typedef struct layout {
    bool is_finished; /* End to end. */
    bool is_guess;    /* Another kind of model might have the same shape. */
    bool has_anchors_last, has_objectness;
    size_t classes; /* 0 if it is finished. */
} layout;

static bool is_pyramid(size_t cells, td_image_size input) {
    for (size_t finest = 4; finest <= 16; finest *= 2) {
        size_t sum = 0;
        for (size_t stride = finest; stride <= 64; stride *= 2) {
            sum += td_divide_up(input.width, stride) * td_divide_up(input.height, stride);
            if (stride >= 32 && sum == cells)
                return true;
        }
    }
    return false;
}

static bool has_task(const td_detector_clues *clues, const char *task) {
    return clues->declared->task && strcmp(clues->declared->task, task) == 0;
}

/* A model that also segments has its prototype masks as another output. */
static bool has_extras(const td_detector_clues *clues) {
    for (int i = 0; i < clues->signature->output_count; i++)
        if (clues->signature->outputs[i].shape.rank == 4)
            return true;
    return has_task(clues, "pose");
}

/* How many of `values` score classes, or 0 if that cannot be told. */
static size_t count_classes(const td_detector_clues *clues, size_t values, size_t before) {
    size_t room = values > before ? values - before : 0, declared = clues->declared_classes;
    if (has_extras(clues))
        return declared <= room ? declared : 0;
    return !declared || declared == room ? room : 0;
}

static bool layout_by_grid(const td_detector_clues *clues, size_t rows, size_t columns,
                           td_image_size input, layout *found) {
    size_t declared = clues->declared_classes;
    if (rows % V5_ANCHORS_PER_CELL == 0 && is_pyramid(rows / V5_ANCHORS_PER_CELL, input) &&
        (declared || rows > columns))
        *found =
            (layout){.has_objectness = true, .classes = count_classes(clues, columns, BOX + 1)};
    if (!found->classes && is_pyramid(columns, input) && (declared || columns > rows))
        *found = (layout){.has_anchors_last = true, .classes = count_classes(clues, rows, BOX)};
    if (!found->classes && is_pyramid(rows, input) && declared + BOX == columns)
        *found = (layout){.classes = declared};
    found->is_guess = !declared && TD_MAX(rows, columns) < TELLING_ANCHORS;
    return found->classes;
}

static bool layout_by_classes(const td_detector_clues *clues, size_t rows, size_t columns,
                              layout *found) {
    size_t classes = clues->declared_classes ? clues->declared_classes : clues->labels;
    /* The exporter that names a task makes no heads with objectness. */
    bool may_be_finished = columns == FINISHED_WIDTH && (clues->declared->task || classes != 1);
    if (rows == BOX + classes)
        *found = (layout){.has_anchors_last = true, .classes = classes};
    else if (columns == BOX + 1 + classes && !may_be_finished)
        *found = (layout){.has_objectness = true, .classes = classes};
    else if (columns == BOX + classes && !may_be_finished && clues->declared->task)
        *found = (layout){.classes = classes};
    found->is_guess = !clues->declared_classes;
    return found->classes;
}

static td_status find_layout(const td_detector_clues *clues, const td_shape *shape,
                             td_image_size input, layout *found, td_error *error) {
    size_t rows = (size_t)shape->dims[1], columns = (size_t)shape->dims[2];
    *found = (layout){.is_finished = clues->declared->is_end_to_end && columns >= FINISHED_WIDTH};
    if (found->is_finished || layout_by_grid(clues, rows, columns, input, found))
        return TD_OK;
    if (is_pyramid(rows, input) && columns > BOX && !clues->declared_classes)
        return td_fail(error, TD_INVALID,
                       "its output %s has a row for each cell, which some kinds of YOLO fill with "
                       "boxes and some with offsets, and it does not say which",
                       td_shape_text(shape).text);
    if (layout_by_classes(clues, rows, columns, found))
        return TD_OK;
    *found = (layout){.is_finished = true, .is_guess = !clues->declared->task};
    return columns == FINISHED_WIDTH ? TD_OK : TD_NOT_FOUND;
}

static td_status find(td_detector *detector, td_error *error) {
    const td_detector_clues *clues = &detector->clues;
    const td_port *table = NULL;
    for (int i = 0; i < clues->signature->output_count; i++) {
        const td_port *port = &clues->signature->outputs[i];
        if (port->shape.rank != 3)
            continue;
        if (table)
            return TD_NOT_FOUND;
        table = port;
        detector->outputs[TD_PART_BOXES] = i;
    }
    if (has_task(clues, "obb"))
        return td_fail(error, TD_INVALID, "its boxes are rotated, so they have no left or top");
    bool is_declared =
        has_task(clues, "detect") || has_task(clues, "segment") || has_task(clues, "pose");
    if (!table || !td_holds_reals(table) || (clues->declared->task && !is_declared))
        return TD_NOT_FOUND;
    detector->class_count = clues->declared_classes;
    detector->is_certain =
        is_declared || (detector->class_count &&
                        table->shape.dims[2] == (int64_t)(BOX + 1 + detector->class_count));
    if (!clues->input.width || TD_MIN(table->shape.dims[1], table->shape.dims[2]) < 0)
        return TD_OK;
    layout found;
    TD_TRY(find_layout(clues, &table->shape, clues->input, &found, error));
    detector->is_certain = !found.is_guess;
    detector->class_count = found.is_finished ? detector->class_count : found.classes;
    return TD_OK;
}

/* Exports to TFLite measure in shares of the image, and the rest in pixels. In pixels, some centre
 * lies outside the first few. */
static bool is_in_pixels(float farthest_centre) {
    return farthest_centre > 2;
}

static td_status decode_finished(const td_head_run *run, const layout *table, td_objects *found) {
    const td_tensor *output = &run->parts[TD_PART_BOXES];
    size_t rows = (size_t)output->shape.dims[1], width = (size_t)output->shape.dims[2];
    const td_detector *detector = run->detector;
    const td_port *port = &detector->clues.signature->outputs[detector->outputs[TD_PART_BOXES]];
    bool is_exact = td_types[port->type].is_float; /* A quantised class is only near its number. */
    const char *head = detector->clues.declared->head;
    bool has_centres = head && strcmp(head, "RTDETRDecoder") == 0;
    float farthest = 0;
    TD_TRY(td_head_reserve(run, rows, found));
    for (const float *row = output->data; rows--; row += width) {
        float score = row[BOX], index = is_exact ? row[BOX + 1] : roundf(row[BOX + 1]);
        if (!td_may_be_share(score))
            return td_head_fail_value(run, TD_PART_BOXES, score, "a score from 0 to 1");
        if (!(score > 0))
            continue;
        if (!td_is_class_index(index))
            return td_head_fail_value(run, TD_PART_BOXES, index, "a class");
        td_object object = {(uint32_t)index, score, {row[0], row[1], row[2], row[3]}};
        if (has_centres)
            object = td_object_around(object.index, score, row);
        farthest = fmaxf(farthest,
                         fmaxf(object.box[0] + object.box[2], object.box[1] + object.box[3]) / 2);
        if (td_head_keeps(run, score))
            found->items[found->count++] = object;
    }
    if (is_in_pixels(farthest) || !found->count)
        return TD_OK;
    if (table->is_guess)
        return td_fail(run->error, TD_INVALID,
                       "output '%s' has boxes in shares of the image, and the model does not say "
                       "whether they are corners, or centres and sizes",
                       output->name);
    td_objects_to_pixels(run, found);
    return TD_OK;
}

/* The table of a head that has anchors. */
typedef struct anchors {
    const float *values;
    size_t count, anchor_stride, value_stride;
} anchors;

static float value_at(const anchors *all, size_t anchor, size_t position) {
    return all->values[anchor * all->anchor_stride + position * all->value_stride];
}

/* Gives each anchor its best class. It goes through them in blocks, so that either order of the
 * table is read along its lines in the cache. */
static void choose_classes(const anchors *all, size_t first_score, size_t classes,
                           td_object *objects) {
    enum { BLOCK = 64 };
    for (size_t start = 0; start < all->count; start += BLOCK) {
        size_t end = TD_MIN(start + BLOCK, all->count);
        for (size_t i = start; i < end; i++)
            objects[i].score = value_at(all, i, first_score);
        for (size_t index = 1; index < classes; index++) {
            for (size_t i = start; i < end; i++) {
                float score = value_at(all, i, first_score + index);
                if (score > objects[i].score)
                    objects[i] = (td_object){.index = (uint32_t)index, .score = score};
            }
        }
    }
}

static td_status find_candidates(const td_head_run *run, const layout *table, td_objects *found) {
    const td_tensor *output = &run->parts[TD_PART_BOXES];
    size_t rows = (size_t)output->shape.dims[1], columns = (size_t)output->shape.dims[2];
    anchors all = table->has_anchors_last ? (anchors){output->data, columns, 1, columns}
                                          : (anchors){output->data, rows, columns, 1};
    TD_TRY(td_head_reserve(run, all.count, found));
    choose_classes(&all, BOX + table->has_objectness, table->classes, found->items);
    float farthest = 0;
    for (size_t i = 0; i < all.count; i++) {
        td_object best = found->items[i];
        float objectness = table->has_objectness ? value_at(&all, i, BOX) : 1, box[BOX];
        float doubtful = td_may_be_share(objectness) ? best.score : objectness;
        if (!td_may_be_share(doubtful))
            return td_head_fail_value(run, TD_PART_BOXES, doubtful, "a score from 0 to 1");
        for (size_t side = 0; side < BOX; side++)
            box[side] = value_at(&all, i, side);
        farthest = box[0] > farthest ? box[0] : farthest;
        farthest = box[1] > farthest ? box[1] : farthest;
        if (td_head_keeps(run, objectness * best.score))
            found->items[found->count++] =
                td_object_around(best.index, objectness * best.score, box);
    }
    if (!is_in_pixels(farthest))
        td_objects_to_pixels(run, found);
    return TD_OK;
}

static int by_class(const void *left, const void *right, void *objects) {
    uint32_t a = ((td_object *)objects)[((const td_candidate *)left)->index].index;
    uint32_t b = ((td_object *)objects)[((const td_candidate *)right)->index].index;
    return (a > b) - (a < b);
}

static td_box box_of(const void *objects, size_t index, size_t label) {
    (void)label;
    const float *box = ((const td_object *)objects)[index].box;
    return (td_box){{box[0], box[1]}, {box[2], box[3]}};
}

/* Within each class. */
static td_status suppress(const td_head_run *run, float overlap, td_objects *found) {
    const td_objects all = *found;
    td_candidate *candidates = TD_POOL_NEW(run->scratch, td_candidate, all.count);
    td_detection *kept = TD_POOL_NEW(run->scratch, td_detection, MOST_OBJECTS);
    if (!candidates || !kept)
        return td_fail_memory(run->error);
    TD_TRY(td_head_reserve(run, all.count, found));
    for (size_t i = 0; i < all.count; i++)
        candidates[i] = (td_candidate){all.items[i].score, (uint32_t)i, 0};
    qsort_r(candidates, all.count, sizeof *candidates, by_class, all.items);
    td_suppression rule = {.overlap = {overlap, false}, .box = box_of, .context = all.items};
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        uint32_t index = all.items[candidates[first].index].index;
        while (end < all.count && all.items[candidates[end].index].index == index)
            end++;
        size_t count =
            td_suppress(&rule, candidates + first, end - first, index, MOST_OBJECTS, kept);
        for (size_t i = 0; i < count; i++)
            found->items[found->count++] = all.items[kept[i].index];
    }
    td_objects_keep_best(found, MOST_OBJECTS);
    return TD_OK;
}

static td_status decode(const td_head_run *run, td_objects *found) {
    const td_shape *shape = &run->parts[TD_PART_BOXES].shape;
    layout table;
    td_status status = shape->rank == 3 ? find_layout(&run->detector->clues, shape,
                                                      run->placement->input, &table, run->error)
                                        : TD_NOT_FOUND;
    if (status == TD_NOT_FOUND)
        return td_head_fail_shape(
            run, TD_PART_BOXES, "the outputs of TFLite's detection post-processing, DETR or YOLO");
    TD_TRY(status);
    if (table.is_finished)
        return decode_finished(run, &table, found);
    TD_TRY(find_candidates(run, &table, found));
    float usual = table.has_objectness ? v5_overlap : v8_overlap;
    return suppress(run, run->options->has_overlap ? run->options->overlap : usual, found);
}

const td_head td_yolo_head = {find, decode};
