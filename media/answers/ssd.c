/* Models that end in TFLite's detection post-processing, such as SSD and EfficientDet. It has done
 * the suppression, and gives boxes as top, left, bottom and right, in shares of the image.
 * Converters name and order its outputs in many ways, so they are told by their meaning. */
#include "media/answers/heads.h"

_Static_assert(TD_MEANS_BOXES + TD_PART_SCORES == TD_MEANS_SCORES, "parts are in the same order");

static td_status find(td_detector *detector, td_error *error) {
    (void)error;
    const td_signature *signature = detector->clues.signature;
    for (int i = 0; i < signature->output_count; i++) {
        const td_meaning *meaning = &signature->outputs[i].meaning;
        int part = (int)meaning->kind - TD_MEANS_BOXES;
        if (part < 0)
            continue;
        if (detector->outputs[part] >= 0)
            return TD_NOT_FOUND;
        detector->outputs[part] = i;
        detector->class_count = meaning->class_count;
    }
    detector->is_certain = true;
    /* Slots that are not used have a score of 0, so their count is not needed. */
    for (int part = 0; part < TD_PARTS; part++)
        if (detector->outputs[part] < 0)
            return TD_NOT_FOUND;
    return TD_OK;
}

static td_status decode(const td_head_run *run, td_objects *found) {
    const td_tensor *parts = run->parts;
    size_t slots = td_tensor_count(&parts[TD_PART_SCORES]);
    if (td_tensor_count(&parts[TD_PART_BOXES]) != 4 * slots)
        return td_head_fail_shape(run, TD_PART_BOXES, "a box for each score");
    if (td_tensor_count(&parts[TD_PART_CLASSES]) != slots)
        return td_head_fail_shape(run, TD_PART_CLASSES, "a class for each score");
    const float *box = parts[TD_PART_BOXES].data, *classes = parts[TD_PART_CLASSES].data;
    const float *scores = parts[TD_PART_SCORES].data;
    TD_TRY(td_head_reserve(run, slots, found));
    for (size_t i = 0; i < slots; i++, box += 4) {
        if (!td_head_keeps(run, scores[i]))
            continue;
        float index = roundf(classes[i]); /* It may have been quantised. */
        if (!td_is_class_index(index))
            return td_head_fail_value(run, TD_PART_CLASSES, classes[i], "a class");
        found->items[found->count++] =
            (td_object){(uint32_t)index, scores[i], {box[1], box[0], box[3], box[2]}};
    }
    td_objects_to_pixels(run, found);
    return TD_OK;
}

const td_head td_ssd_head = {find, decode};
