#include <stdlib.h>

#include "media/answers/heads.h"

static const td_head *const heads[] = {&td_ssd_head, &td_detr_head, &td_yolo_head};

td_status td_detector_find(const td_detector_clues *clues, td_detector *detector, td_error *error) {
    const td_detector none = {*clues, .outputs = {-1, -1, -1}};
    td_status status = TD_NOT_FOUND;
    for (size_t i = 0; status == TD_NOT_FOUND && i < TD_COUNT_OF(heads); i++) {
        *detector = none;
        detector->head = heads[i];
        status = heads[i]->find(detector, error);
    }
    if (status != TD_OK)
        *detector = none;
    if (status != TD_NOT_FOUND)
        return status;
    return td_fail(error, TD_INVALID,
                   "its outputs are not those of TFLite's detection post-processing, DETR or YOLO");
}

td_status td_head_reserve(const td_head_run *run, size_t most, td_objects *found) {
    *found = (td_objects){TD_POOL_NEW(run->scratch, td_object, most), 0};
    return found->items ? TD_OK : td_fail_memory(run->error);
}

td_status td_head_fail_shape(const td_head_run *run, int part, const char *expected) {
    return td_fail(run->error, TD_INVALID, "output '%s' has shape %s for an image; expected %s",
                   run->parts[part].name, td_shape_text(&run->parts[part].shape).text, expected);
}

td_status td_head_fail_value(const td_head_run *run, int part, float value, const char *expected) {
    return td_fail(run->error, TD_INVALID, "output '%s' has %g where a detector has %s",
                   run->parts[part].name, value, expected);
}

/* The boxes settle ties, so that the order does not depend on the sort. */
static int best_first(const void *left, const void *right) {
    const td_object *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->index != b->index)
        return a->index < b->index ? -1 : 1;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): any total order will do, NaN included.
    return memcmp(a->box, b->box, sizeof a->box);
}

void td_objects_keep_best(td_objects *found, size_t most) {
    qsort(found->items, found->count, sizeof *found->items, best_first);
    found->count = TD_MIN(found->count, most);
}

/* A placement along one axis. */
typedef struct extent {
    double photo, input, scale, offset;
} extent;

static extent extent_of(const td_placement *at, int side) {
    if (side % 2)
        return (extent){(double)at->photo.height, (double)at->input.height, at->scale_y,
                        at->offset_y};
    return (extent){(double)at->photo.width, (double)at->input.width, at->scale_x, at->offset_x};
}

void td_objects_to_pixels(const td_head_run *run, td_objects *found) {
    for (int side = 0; side < 4; side++) {
        extent along = extent_of(run->placement, side);
        double start = 0, end = along.input;
        if (run->placement->is_masked) {
            start = fmax(start, along.offset);
            end = fmin(end, along.offset + along.photo * along.scale);
        }
        for (td_object *object = found->items; object < found->items + found->count; object++)
            object->box[side] = (float)(start + object->box[side] * (end - start));
    }
}

/* False if none of it lies on the photo. */
static bool move_to_photo(const td_placement *placement, td_object *object) {
    float *box = object->box;
    for (int side = 0; side < 4; side++) {
        extent along = extent_of(placement, side);
        double pixels = (box[side] - along.offset) / along.scale;
        box[side] = (float)TD_CLAMP(pixels, 0, along.photo);
    }
    return box[0] < box[2] && box[1] < box[3];
}

static td_status take_part(td_head_run *run, int part, const td_tensor *outputs, size_t image,
                           size_t images) {
    int index = run->detector->outputs[part];
    if (index < 0)
        return TD_OK;
    const td_port *port = &run->detector->clues.signature->outputs[index];
    td_tensor *tensor = &run->parts[part];
    *tensor = outputs[index];
    tensor->name = port->name;
    tensor->quant = port->quant;
    if (tensor->shape.rank == 0 || (size_t)tensor->shape.dims[0] != images)
        return td_fail(run->error, TD_INVALID,
                       "output '%s' has shape %s; expected a row for each of %zu images",
                       port->name, td_shape_text(&tensor->shape).text, images);
    tensor->shape.dims[0] = 1;
    tensor->data = (char *)tensor->data + image * td_tensor_bytes(tensor);
    return td_make_real(tensor, false, run->scratch, run->error);
}

static td_status detect_in(td_head_run *run, td_pool *pool, td_objects *found) {
    td_objects all;
    TD_TRY(run->detector->head->decode(run, &all));
    *found = (td_objects){TD_POOL_NEW(pool, td_object, all.count), 0};
    if (!found->items)
        return td_fail_memory(run->error);
    for (size_t i = 0; i < all.count; i++)
        if (move_to_photo(run->placement, &all.items[i]))
            found->items[found->count++] = all.items[i];
    td_objects_keep_best(found, SIZE_MAX);
    return TD_OK;
}

td_status td_detect(const td_detector *detector, const td_detect_options *options,
                    const td_tensor *outputs, const td_placement *placements, size_t images,
                    td_pool *pool, td_objects *found, td_error *error) {
    td_status status = TD_OK;
    for (size_t image = 0; status == TD_OK && image < images; image++) {
        td_pool scratch = {0};
        td_head_run run = {detector, options, &placements[image], .scratch = &scratch,
                           .error = error};
        for (int part = 0; status == TD_OK && part < TD_PARTS; part++)
            status = take_part(&run, part, outputs, image, images);
        if (status == TD_OK)
            status = detect_in(&run, pool, &found[image]);
        td_pool_clear(&scratch);
    }
    return status;
}
