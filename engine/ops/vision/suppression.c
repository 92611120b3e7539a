#include "engine/ops/vision/suppression.h"

#include <math.h>

#include "engine/graph/runtime.h"

static bool precedes(const td_candidate *a, const td_candidate *b) {
    return a->score > b->score || (a->score == b->score && a->index < b->index);
}

static void sink(td_candidate *heap, size_t count, size_t at) {
    td_candidate moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

void td_rank_candidates(td_candidate *candidates, size_t count) {
    for (size_t at = count / 2; at-- > 0;)
        sink(candidates, count, at);
}

td_candidate td_take_best(td_candidate *candidates, size_t *count) {
    td_candidate best = candidates[0];
    candidates[0] = candidates[--*count];
    sink(candidates, *count, 0);
    return best;
}

size_t td_find_candidates(const td_tensor *scores, size_t first, size_t stride, size_t count,
                          td_threshold threshold, td_candidate *candidates) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        float score = td_real_at(scores, first + i * stride);
        candidates[found] = (td_candidate){score, (uint32_t)i, 0};
        found += td_passes(score, threshold);
    }
    return found;
}

static float area(const td_box *box) {
    return (box->high[0] - box->low[0]) * (box->high[1] - box->low[1]);
}

static float intersection_over_union(const td_box *a, const td_box *b) {
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float side = TD_MIN(a->high[axis], b->high[axis]) - TD_MAX(a->low[axis], b->low[axis]);
        if (!(side > 0))
            return 0;
        shared *= side;
    }
    return shared / (area(a) + area(b) - shared);
}

/* Holds a candidate against the boxes kept since it was last at the top; false if it must go. */
static bool survives(const td_suppression *rule, td_candidate *candidate, const td_box *box,
                     const td_detection *kept, size_t kept_count) {
    for (size_t i = kept_count; i-- > candidate->compared;) {
        float overlap = intersection_over_union(box, &kept[i].box);
        bool too_close = td_passes(overlap, rule->overlap);
        if (too_close && !rule->linear)
            return false;
        if (too_close || rule->gaussian < 0) {
            candidate->score *= too_close ? 1 - overlap : expf(rule->gaussian * overlap * overlap);
            if (!td_passes(candidate->score, rule->decayed_score))
                return false;
        }
    }
    candidate->compared = (uint32_t)kept_count;
    return true;
}

size_t td_suppress(const td_suppression *rule, td_candidate *candidates, size_t count, size_t label,
                   size_t limit, td_detection *kept) {
    size_t kept_count = 0;
    td_rank_candidates(candidates, count);
    while (count && kept_count < limit && !td_run_is_stopped()) {
        td_candidate *best = &candidates[0];
        td_detection detection = {rule->box(rule->context, best->index, label), best->score,
                                  best->index, (uint32_t)label};
        bool stays = survives(rule, best, &detection.box, kept, kept_count);
        if (stays && best->score != detection.score) {
            sink(candidates, count, 0);
            continue;
        }
        if (stays)
            kept[kept_count++] = detection;
        td_take_best(candidates, &count);
    }
    return kept_count;
}

/* From the back, so that it needs no other memory. */
static size_t merge(td_detection *kept, size_t count, const td_detection *fresh, size_t fresh_count,
                    size_t limit) {
    size_t total = TD_MIN(count + fresh_count, limit);
    while (fresh_count) {
        size_t to = count + fresh_count - 1;
        bool old_is_last = count && kept[count - 1].score < fresh[fresh_count - 1].score;
        td_detection last = old_is_last ? kept[--count] : fresh[--fresh_count];
        if (to < limit)
            kept[to] = last;
    }
    return total;
}

size_t td_suppress_classes(const td_suppression *rule, const td_class_search *search,
                           td_detection *kept) {
    size_t count = 0;
    td_threshold threshold = search->threshold;
    for (size_t label = 0;
         search->limit && search->boxes && label < search->classes && !td_run_is_stopped();
         label++) {
        size_t found = td_find_candidates(search->scores, search->first + label, search->stride,
                                          search->boxes, threshold, search->candidates);
        found = td_suppress(rule, search->candidates, found, label,
                            TD_MIN(search->class_limit, search->limit), search->fresh);
        count = merge(kept, count, search->fresh, found, search->limit);
        /* With the list full, only what beats its last entry matters. */
        if (count == search->limit && kept[count - 1].score >= threshold.value)
            threshold = (td_threshold){kept[count - 1].score, false};
    }
    return count;
}
