#include "engine/ops/movement/walk.h"

/* A kernel call on fewer pieces than this costs more than it moves. */
enum { SHORT_AXIS = 8 };

td_walk td_walk_begin(const td_prep *prep) {
    return (td_walk){.kernels = td_move_for(prep->tier), .bytes = td_element_size(prep->inputs[0])};
}

static void join_axes(td_walk *walk) {
    int rank = 0;
    for (int i = 0; i < walk->rank; i++) {
        td_walk_axis axis = walk->axes[i], *outer = &walk->axes[TD_MAX(rank - 1, 0)];
        if (axis.count == 1)
            continue;
        if (rank && outer->from == axis.from * axis.count && outer->to == axis.to * axis.count)
            *outer = (td_walk_axis){outer->count * axis.count, axis.from, axis.to};
        else
            walk->axes[rank++] = axis;
    }
    const td_walk_axis *last = &walk->axes[TD_MAX(rank - 1, 0)];
    if (rank && last->from == (ptrdiff_t)walk->bytes && last->to == (ptrdiff_t)walk->bytes) {
        walk->bytes *= (size_t)last->count;
        rank--;
    }
    walk->rank = rank;
    if (!rank)
        td_walk_add(walk, 1, 0, 0);
}

static void move_axis_inwards(td_walk *walk, int from, int to) {
    td_walk_axis moved = walk->axes[from];
    for (int i = from; i < to; i++)
        walk->axes[i] = walk->axes[i + 1];
    walk->axes[to] = moved;
}

void td_walk_finish(td_walk *walk) {
    join_axes(walk);
    int last = walk->rank - 1;
    ptrdiff_t bytes = (ptrdiff_t)walk->bytes;
    const td_walk_axis *inner = &walk->axes[last];
    bool writes_words = inner->to == bytes && bytes <= 8 && (bytes & (bytes - 1)) == 0;
    if (writes_words && inner->from == 0 && inner->count >= SHORT_AXIS) {
        walk->core = TD_WALK_FILL;
        return;
    }
    for (int i = 0; writes_words && i < last; i++) {
        if (walk->axes[i].from == bytes) {
            move_axis_inwards(walk, i, last - 1);
            walk->core = TD_WALK_TRANSPOSE;
            return;
        }
    }
    if (last > 0 && inner->count < SHORT_AXIS && inner[-1].count > inner->count)
        move_axis_inwards(walk, last - 1, last);
}

/* Takes `count` positions of axis `index`, and all of those inside it. */
static void run_from(const td_walk *walk, int index, size_t count, char *to, const char *from) {
    const td_walk_axis *axis = &walk->axes[index];
    if (index < walk->rank - (walk->core == TD_WALK_TRANSPOSE ? 2 : 1)) {
        for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
            run_from(walk, index + 1, (size_t)axis[1].count, to + i * axis->to,
                     from + i * axis->from);
    } else if (walk->core == TD_WALK_TRANSPOSE) {
        walk->kernels->transpose(to, axis->to, from, axis[1].from, count, (size_t)axis[1].count,
                                 walk->bytes);
    } else if (walk->core == TD_WALK_FILL) {
        td_pattern value = td_pattern_of(from, walk->bytes);
        walk->kernels->fill(to, 0, &value, 1, count * walk->bytes);
    } else {
        walk->kernels->copy(to, axis->to, from, axis->from, count, walk->bytes);
    }
}

void td_walk_run(const td_walk *walk, char *to, const char *from) {
    run_from(walk, 0, (size_t)walk->axes[0].count, to, from + walk->from_offset);
}

static void walk_part(const void *params, const td_part *part) {
    const td_walk *walk = params;
    ptrdiff_t begin = (ptrdiff_t)part->begin;
    run_from(walk, 0, part->end - part->begin, (char *)part->output + begin * walk->axes[0].to,
             (const char *)part->inputs[0] + walk->from_offset + begin * walk->axes[0].from);
}

td_status td_plan_walk(td_prep *prep, const td_walk *walk, const td_shape *shape) {
    TD_TRY(td_output_from(prep, 0, prep->inputs[0], shape));
    TD_PARAMS(prep, td_walk, own);
    prep->action.part = walk_part;
    if (!td_shape_count(shape))
        return TD_OK;
    *own = *walk;
    ptrdiff_t stride = (ptrdiff_t)own->bytes;
    for (int i = own->rank - 1; i >= 0; i--) {
        own->axes[i].to = stride;
        stride *= own->axes[i].count;
    }
    td_walk_finish(own);
    static const char *const kernels[] = {"strided copy", "fill", "transpose"};
    prep->action.kernel = kernels[own->core];
    prep->action.units = (size_t)own->axes[0].count;
    if (prep->action.units == 1 && own->bytes == td_tensor_bytes(prep->inputs[0])) {
        prep->action.part = NULL;
        prep->action.is_view = true;
    }
    return TD_OK;
}

td_status td_plan_slice(td_prep *prep, const td_range *ranges, const td_shape *shape) {
    const td_tensor *input = prep->inputs[0];
    td_walk walk = td_walk_begin(prep);
    for (int axis = 0; axis < input->shape.rank; axis++) {
        ptrdiff_t stride = td_byte_stride(input, axis);
        const td_range *range = &ranges[axis];
        walk.from_offset += range->start * stride;
        td_walk_add(&walk, range->count, range->count > 1 ? range->step * stride : 0, 0);
    }
    return td_plan_walk(prep, &walk, shape);
}

static int64_t clamped_position(int64_t position, int64_t step, int64_t size) {
    position += position < 0 ? size : 0;
    return step > 0 ? TD_CLAMP(position, 0, size) : TD_CLAMP(position, -1, size - 1);
}

td_range td_clamped_range(int64_t start, int64_t end, int64_t step, int64_t size) {
    start = clamped_position(start, step, size);
    int64_t distance = clamped_position(end, step, size) - start;
    if (step > 0 ? distance <= 0 : distance >= 0)
        return (td_range){0, 0, step};
    return (td_range){start, (distance + (step > 0 ? -1 : 1)) / step + 1, step};
}
