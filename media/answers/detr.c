/* DETR and its kin: for each query, the logits of the classes, and a box as its centre and size in
 * shares of the image. They need no suppression.
 *
 * The original has a last class for no object, and a softmax picks one class for each query. Those
 * that are trained with a focal loss have none, and score each class by itself. */
#include "media/answers/heads.h"

static bool may_be(int64_t size, int64_t other) {
    return size == other || size == TD_ANY_SIZE || other == TD_ANY_SIZE;
}

static bool is_table(const td_port *port) {
    return port->shape.rank == 3 && td_holds_reals(port);
}

/* The names are those of the heads in DETR's own code and in transformers. */
static int rate_as_boxes(const td_detector *detector, const td_port *port) {
    (void)detector;
    if (is_table(port) && may_be(port->shape.dims[2], 4) && strcmp(port->name, "pred_boxes") == 0)
        return 3;
    if (!is_table(port) || port->shape.dims[2] != 4)
        return 0;
    return port->meaning.kind == TD_MEANS_PROBABILITIES ? 2 : 1;
}

static int rate_as_logits(const td_detector *detector, const td_port *port) {
    const td_port *boxes = &detector->clues.signature->outputs[detector->outputs[TD_PART_BOXES]];
    if (port == boxes || !is_table(port) || !may_be(port->shape.dims[1], boxes->shape.dims[1]) ||
        port->meaning.kind != TD_MEANS_UNKNOWN)
        return 0;
    return strcmp(port->name, "logits") == 0 || strcmp(port->name, "pred_logits") == 0 ? 2 : 1;
}

/* The output that is rated above all others, or -1. */
static int pick(const td_detector *detector, int (*rate)(const td_detector *, const td_port *)) {
    const td_signature *signature = detector->clues.signature;
    int picked = -1;
    for (int i = 0, best = 0; i < signature->output_count; i++) {
        int rating = rate(detector, &signature->outputs[i]);
        picked = rating > best ? i : rating == best ? -1 : picked;
        best = TD_MAX(best, rating);
    }
    return picked;
}

static td_status find(td_detector *detector, td_error *error) {
    (void)error;
    int *outputs = detector->outputs;
    if ((outputs[TD_PART_BOXES] = pick(detector, rate_as_boxes)) < 0 ||
        (outputs[TD_PART_SCORES] = pick(detector, rate_as_logits)) < 0)
        return TD_NOT_FOUND;
    const td_port *ports = detector->clues.signature->outputs;
    int64_t width = ports[outputs[TD_PART_SCORES]].shape.dims[2];
    detector->class_count = detector->clues.declared_classes;
    /* An SSD without its post-processing has the same shapes, but offsets in place of boxes. */
    detector->is_certain = rate_as_boxes(detector, &ports[outputs[TD_PART_BOXES]]) > 1;
    bool has_no_object = detector->class_count && width == (int64_t)detector->class_count + 1;
    return detector->is_certain || has_no_object ? TD_OK : TD_NOT_FOUND;
}

static td_status choose_scoring(const td_head_run *run, size_t queries, size_t width,
                                bool *has_no_object) {
    const td_detector_clues *clues = &run->detector->clues;
    *has_no_object = clues->declared_classes + 1 == width && width > 1;
    if (*has_no_object || clues->declared_classes == width || width == 1)
        return TD_OK;
    /* Most queries find nothing. With no class to say so, they have only negative logits. */
    const float *logits = run->parts[TD_PART_SCORES].data;
    size_t negative = 0;
    for (size_t query = 0; query < queries; query++, logits += width)
        negative += logits[td_best_class(logits, width)] < 0;
    *has_no_object = 2 * negative <= queries;
    if (*has_no_object || clues->labels == width)
        return TD_OK;
    return td_fail(run->error, TD_INVALID,
                   "it does not say whether the last of its %zu classes means no object; put its "
                   "config.json, with id2label, beside it",
                   width);
}

static td_status decode(const td_head_run *run, td_objects *found) {
    td_tensor scores = run->parts[TD_PART_SCORES];
    if (scores.shape.rank != 3 || scores.shape.dims[2] == 0)
        return td_head_fail_shape(run, TD_PART_SCORES, "[1,queries,classes]");
    if (!td_shape_equal(&run->parts[TD_PART_BOXES].shape, &TD_SHAPE(1, scores.shape.dims[1], 4)))
        return td_head_fail_shape(run, TD_PART_BOXES, "a box for each query");
    size_t queries = (size_t)scores.shape.dims[1], width = (size_t)scores.shape.dims[2];
    const float *boxes = run->parts[TD_PART_BOXES].data;
    for (size_t i = 0; i < 4 * queries; i++)
        if (!td_may_be_share(boxes[i]))
            return td_head_fail_value(run, TD_PART_BOXES, boxes[i], "a share of the image");
    bool has_no_object;
    TD_TRY(choose_scoring(run, queries, width, &has_no_object));
    TD_TRY(td_make_real(&scores, true, run->scratch, run->error));
    td_make_probabilities(&scores, has_no_object ? 2 : TD_NO_CLASS_AXIS);

    TD_TRY(td_head_reserve(run, has_no_object ? queries : queries * width, found));
    for (size_t query = 0; query < queries; query++) {
        const float *row = (const float *)scores.data + query * width;
        size_t first = has_no_object ? td_best_class(row, width - 1) : 0;
        for (size_t index = first; index < (has_no_object ? first + 1 : width); index++)
            if (td_head_keeps(run, row[index]))
                found->items[found->count++] =
                    td_object_around(index, row[index], boxes + 4 * query);
    }
    td_objects_keep_best(found, queries);
    td_objects_to_pixels(run, found);
    return TD_OK;
}

const td_head td_detr_head = {find, decode};
