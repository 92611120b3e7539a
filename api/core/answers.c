#include "api/core/answers.h"

#include "media/answers/mask.h"
#include "media/image/pixels.h"

/* The input that holds the pictures. */
typedef struct picture {
    int input;
    td_image_layout layout;
} picture;

/* Of three axes, only three channels are a sign: anything else is as likely to be a sequence. */
static bool find_picture(const td_signature *signature, picture *found) {
    for (found->input = 0; found->input < signature->input_count; found->input++) {
        const td_shape *shape = &signature->inputs[found->input].shape;
        if (td_image_layout_of(shape, &found->layout) &&
            (shape->rank == 4 || found->layout.channels == 3))
            return true;
    }
    return false;
}

/* Zero if either side is free. */
static td_image_size size_in(const td_shape *shape, const picture *at) {
    const int64_t *sides = shape->dims + at->layout.height_axis;
    if (sides[0] <= 0 || sides[1] <= 0)
        return (td_image_size){0};
    return (td_image_size){(size_t)sides[1], (size_t)sides[0]};
}

static const td_shown_detector *detector_of(const td_presentation *model,
                                            const td_signature *signature) {
    return &model->detectors[signature - model->info->signatures];
}

static bool names_background(td_string label) {
    static const char *const names[] = {
        "",     "???", "background", "__background__", "_background_", "bg",
        "none", "n/a", "unlabeled",  "unlabelled",     "__ignore__",   "dummy"};
    for (size_t i = 0; i < TD_COUNT_OF(names); i++)
        if (td_text_is_like(label, names[i]))
            return true;
    return false;
}

/* Blank lines are only spacing if the other lines number the classes. */
static bool drop_spacing(td_labels *labels, size_t classes, td_pool *pool) {
    size_t count = 0;
    for (size_t i = 0; i < labels->count; i++)
        count += labels->names[i].size > 0;
    if (labels->count <= classes + 1 || count < classes || count > classes + 1)
        return true;
    td_string *names = TD_POOL_NEW(pool, td_string, count);
    for (size_t i = 0, used = 0; names && i < labels->count; i++)
        if (labels->names[i].size)
            names[used++] = labels->names[i];
    *labels = (td_labels){names, count, NULL};
    return names != NULL;
}

/* `given` has those of each output. */
static td_status label_detector(td_presentation *model, const td_labels *given,
                                td_shown_detector *shown, td_error *error) {
    const td_detector *detector = &shown->detector;
    td_labels *labels = &shown->labels;
    *labels = model->classes;
    static const int rising[] = {TD_PART_BOXES, TD_PART_SCORES, TD_PART_CLASSES};
    for (size_t i = 0; i < TD_COUNT_OF(rising); i++) {
        int output = detector->outputs[rising[i]];
        if (output >= 0 && given[output].count && given[output].names != model->classes.names)
            *labels = (td_labels){given[output].names, given[output].count, NULL};
    }
    size_t classes = detector->class_count;
    if (!labels->count || !classes)
        return TD_OK;
    if (!drop_spacing(labels, classes, &model->pool))
        return td_fail_memory(error);
    /* An SSD is trained with a class 0 for the background, which its post-processing drops, and
     * which many label files still have. */
    if (detector->outputs[TD_PART_CLASSES] >= 0 && labels->count != classes &&
        names_background(labels->names[0]))
        *labels = (td_labels){labels->names + 1, labels->count - 1, NULL};
    if (labels->count == classes)
        return TD_OK;
    labels->warning = td_pool_format(&model->pool,
                                     "there are %zu labels, but the detector has %zu classes, so "
                                     "they may be those of other classes",
                                     labels->count, classes);
    return labels->warning ? TD_OK : td_fail_memory(error);
}

static td_status present_detector(td_presentation *model, int index, td_shown_detector *shown,
                                  td_error *error) {
    const td_signature *signature = &model->info->signatures[index];
    const td_labels *labels = model->labels[index];
    picture at;
    shown->refusal = "it has no input of pixels";
    if (!find_picture(signature, &at))
        return TD_OK;
    td_detector_clues clues = {signature, &model->declared,
                               size_in(&signature->inputs[at.input].shape, &at),
                               .declared_classes = model->classes.count};
    for (int i = 0; i < signature->output_count; i++)
        clues.labels = TD_MAX(clues.labels, labels[i].count);
    td_error refusal;
    if (td_detector_find(&clues, &shown->detector, &refusal) != TD_OK) {
        shown->refusal = td_pool_format(&model->pool, "%s", refusal.message);
        return shown->refusal ? TD_OK : td_fail_memory(error);
    }
    shown->refusal = NULL;
    TD_TRY(label_detector(model, labels, shown, error));
    /* A detector's labels are not meant to fit the shape of an output. */
    if (index == 0 && shown->detector.is_certain && shown->labels.count)
        model->warning = shown->labels.warning;
    return TD_OK;
}

td_status td_answers_present(td_presentation *model, td_error *error) {
    td_shown_detector *detectors =
        TD_POOL_NEW(&model->pool, td_shown_detector, (size_t)model->info->signature_count);
    if (!(model->detectors = detectors))
        return td_fail_memory(error);
    for (int i = 0; i < model->info->signature_count; i++)
        TD_TRY(present_detector(model, i, &detectors[i], error));
    return TD_OK;
}

static bool has_part(const td_presentation *model, const td_signature *signature, int output,
                     int part) {
    const td_detector *detector = &detector_of(model, signature)->detector;
    return detector->is_certain && detector->outputs[part] == output;
}

bool td_output_has_boxes(const td_presentation *model, const td_signature *signature, int output) {
    return has_part(model, signature, output, TD_PART_BOXES);
}

td_status td_answers_check_top(const td_request *request, int output, td_error *error) {
    const td_signature *signature = request->exchange->signature;
    if (!has_part(request->model, signature, output, TD_PART_BOXES) &&
        !has_part(request->model, signature, output, TD_PART_CLASSES))
        return TD_OK;
    return td_fail(error, TD_INVALID,
                   "model '%s' is a detector, so 'top' would rank its boxes as if they were "
                   "classes; use 'detect' with the least score, such as detect=0.5",
                   request->model->name);
}

const td_labels *td_answers_top_labels(const td_request *request, int output) {
    static const td_labels none = {
        .warning = "these are a detector's scores, so the indices are no classes; use 'detect'"};
    if (has_part(request->model, request->exchange->signature, output, TD_PART_SCORES))
        return &none;
    return &request->model->labels[request->schedule.signature][output];
}

static td_status fail_to_detect(const td_request *request, td_error *error) {
    if (error->status == TD_INVALID)
        td_error_prefix(error, "model '%s' is no detector that 'detect' can decode",
                        request->model->name);
    return error->status;
}

td_status td_answers_settle(td_request *request, td_error *error) {
    if (!request->exchange->detect.is_asked)
        return TD_OK;
    if (!request->exchange->can_rank)
        return td_fail(error, TD_INVALID, "'detect' needs a v2 JSON reply");
    const td_shown_detector *shown = detector_of(request->model, request->exchange->signature);
    if (shown->refusal) {
        td_error_set(error, TD_INVALID, "%s", shown->refusal);
        return fail_to_detect(request, error);
    }
    for (int part = 0; part < TD_PARTS; part++)
        if (shown->detector.outputs[part] >= 0)
            request->is_wanted[shown->detector.outputs[part]] = true;
    return TD_OK;
}

/* Pixels that were sent as a tensor are their own photo. */
static td_status place_pictures(td_request *request, const td_placement **placements, size_t *count,
                                td_error *error) {
    picture at;
    if ((*placements = td_inputs_placements(request, count)))
        return TD_OK;
    bool has_picture = find_picture(request->exchange->signature, &at);
    const td_shape *shape = has_picture ? &request->inputs[at.input].shape : NULL;
    td_image_size size = shape ? size_in(shape, &at) : (td_image_size){0};
    if (!size.width)
        return td_fail(error, TD_INVALID, "the request holds no pixels");
    *count = at.layout.has_batch ? (size_t)shape->dims[0] : 1;
    td_placement *made = TD_POOL_NEW(&request->pool, td_placement, *count);
    for (size_t i = 0; made && i < *count; i++)
        made[i] = (td_placement){size, size, .scale_x = 1, .scale_y = 1};
    *placements = made;
    return made ? TD_OK : td_fail_memory(error);
}

td_status td_request_detect(td_request *request, td_detections *detections, td_error *error) {
    const td_exchange *exchange = request->exchange;
    *detections = (td_detections){0};
    if (!exchange->detect.is_asked)
        return TD_OK;
    const td_shown_detector *shown = detector_of(request->model, exchange->signature);
    const td_placement *placements;
    size_t count;
    TD_TRY(place_pictures(request, &placements, &count, error));
    td_objects *images = TD_POOL_NEW(&request->pool, td_objects, count);
    if (!images)
        return td_fail_memory(error);
    if (td_detect(&shown->detector, &exchange->detect.options, request->outputs, placements, count,
                  &request->pool, images, error) != TD_OK)
        return fail_to_detect(request, error);
    *detections = (td_detections){images, count, &shown->labels};
    return TD_OK;
}

static const td_labels *mask_labels(const td_presentation *model, const td_signature *signature,
                                    int output) {
    const td_labels *own = &model->labels[signature - model->info->signatures][output];
    return own->count ? own : &model->classes;
}

/* The maps beside a detector's boxes are only the makings of its masks. */
static bool could_be_mask(const td_presentation *model, const td_signature *signature, int output,
                          picture *at) {
    const td_port *port = &signature->outputs[output];
    return (port->shape.rank == 3 || port->shape.rank == 4) &&
           (td_holds_reals(port) || td_types[port->type].is_integer || port->type == TD_BOOL) &&
           !detector_of(model, signature)->detector.is_certain && find_picture(signature, at);
}

bool td_output_may_be_mask(const td_presentation *model, const td_signature *signature,
                           int output) {
    picture at;
    if (!could_be_mask(model, signature, output, &at))
        return false;
    const td_shape *shape = &signature->outputs[output].shape;
    int free_axes = 0;
    for (int axis = 1; axis < shape->rank; axis++)
        free_axes += shape->dims[axis] == TD_ANY_SIZE;
    td_image_size input = size_in(&signature->inputs[at.input].shape, &at);
    td_pixel_axes axes;
    return free_axes >= 2 ||
           (input.width &&
            td_pixel_axes_find(shape, input, at.layout.is_planar,
                               mask_labels(model, signature, output)->count, &axes) &&
            (axes.class_axis == TD_NO_CLASS_AXIS ||
             shape->dims[axes.class_axis] <= TD_UNSEEN_CLASS));
}

static bool find_pixel_axes(const td_request *request, int output, td_pixel_axes *axes) {
    const td_signature *signature = request->exchange->signature;
    picture at;
    if (!could_be_mask(request->model, signature, output, &at))
        return false;
    td_image_size input = size_in(&request->inputs[at.input].shape, &at);
    return input.width &&
           td_pixel_axes_find(&request->outputs[output].shape, input, at.layout.is_planar,
                              mask_labels(request->model, signature, output)->count, axes);
}

int td_answers_class_axis(const td_request *request, int output) {
    const td_signature *signature = request->exchange->signature;
    const td_shape *shape = &request->outputs[output].shape;
    td_pixel_axes axes;
    if (shape->rank == 4 && find_pixel_axes(request, output, &axes))
        return axes.class_axis;
    /* Trailing axes of 1 are left by pooling. One that is free only happens to have that size. */
    const td_port *port = &signature->outputs[output];
    const td_shape *declared =
        port->shape.rank == shape->rank && !port->has_any_rank ? &port->shape : shape;
    int first = shape->rank > 1 || signature->takes_rows || request->schedule.windows;
    for (int axis = shape->rank; axis-- > first;)
        if (declared->dims[axis] != 1)
            return axis;
    return TD_NO_CLASS_AXIS;
}

td_status td_answers_write_mask(td_request *request, const td_wanted_output *wanted, td_buffer *out,
                                td_error *error) {
    const td_signature *signature = request->exchange->signature;
    const td_tensor *output = &request->outputs[wanted->index];
    const td_placement *placement;
    size_t count;
    TD_TRY(place_pictures(request, &placement, &count, error));
    if (count != 1)
        return td_fail(error, TD_INVALID, "a PNG reply holds the mask of one image, not of %zu",
                       count);
    td_pixel_axes axes;
    if (!find_pixel_axes(request, wanted->index, &axes) || output->shape.dims[0] != 1)
        return td_fail(error, TD_INVALID,
                       "output '%s' has shape %s, which is no mask of an image of %zux%zu pixels",
                       wanted->name, td_shape_text(&output->shape).text, placement->input.width,
                       placement->input.height);
    td_mask mask;
    TD_TRY(td_mask_open(&mask, &signature->outputs[wanted->index], output, axes,
                        wanted->form.is_softmax, placement, &request->pool, error));
    const td_labels *labels = mask_labels(request->model, signature, wanted->index);
    return td_mask_write_png(&mask, labels->names, labels->count, &request->pool, out, error);
}
