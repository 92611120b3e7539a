/* Random numbers from Philox 4x32-10 (Salmon and others, 2011), drawn as TensorFlow draws them, so
 * that a seeded node gives LiteRT's numbers. Its place in the stream is part of the model's state:
 * it moves on in a loop, and starts again in each request. A node with no seed never repeats. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

/* The places of the inputs. */
enum { LOGITS, SAMPLES };

typedef struct stream {
    uint64_t key, nonce, position;
} stream;

typedef struct random_params {
    stream start;
    const td_node *node; /* Tells this stream from the model's others. */
} random_params;

typedef struct draw {
    uint32_t words[4];
} draw;

static draw next_draw(stream *from) {
    draw state = {{(uint32_t)from->position, (uint32_t)(from->position >> 32),
                   (uint32_t)from->nonce, (uint32_t)(from->nonce >> 32)}};
    uint32_t low_key = (uint32_t)from->key, high_key = (uint32_t)(from->key >> 32);
    for (int round = 0; round < 10; round++, low_key += 0x9e3779b9u, high_key += 0xbb67ae85u) {
        uint64_t a = UINT64_C(0xd2511f53) * state.words[0],
                 b = UINT64_C(0xcd9e8d57) * state.words[2];
        state = (draw){{(uint32_t)(b >> 32) ^ state.words[1] ^ low_key, (uint32_t)b,
                        (uint32_t)(a >> 32) ^ state.words[3] ^ high_key, (uint32_t)a}};
    }
    from->position++;
    return state;
}

/* Gives the node's stream, and sets the next `draws` of it aside. */
static td_status reserve_draws(td_run *run, uint64_t draws, stream *reserved) {
    const random_params *params = run->params;
    *reserved = params->start;
    if (!reserved->key && !reserved->nonce) {
        if (getentropy(reserved, sizeof *reserved) != 0)
            return td_fail(run->error, TD_SYSTEM, "cannot get a seed: %s", strerror(errno));
        return TD_OK;
    }
    uintptr_t identity[] = {'r', (uintptr_t)params->node};
    td_string name = {(const char *)identity, sizeof identity};
    const uint64_t *stored = td_run_load(run, name, &(size_t){0});
    reserved->position = stored ? *stored : 0;
    uint64_t *next = td_run_store(run, name, sizeof *next);
    if (!next)
        return run->error->status;
    *next = reserved->position + draws;
    return TD_OK;
}

static float unit_float(uint32_t bits) {
    return (float)(bits & 0x7fffff) * 0x1p-23f;
}

static double unit_double(const uint32_t *words) {
    return (double)((uint64_t)(words[0] & 0xfffff) << 32 | words[1]) * 0x1p-52;
}

/* The Box-Muller transform. */
static void make_normal(float *pair) {
    float radius = sqrtf(-2 * logf(fmaxf(pair[0], 1e-7f)));
    float angle = (float)(2 * M_PI * (double)pair[1]);
    pair[0] = sinf(angle) * radius;
    pair[1] = cosf(angle) * radius;
}

enum { UNIFORM, NORMAL };

static td_status draw_floats(td_run *run) {
    const random_params *params = run->params;
    size_t count = td_tensor_count(run->outputs[0]);
    stream source;
    TD_TRY(reserve_draws(run, td_divide_up(count, 4), &source));
    for (size_t at = 0; at < count && !td_run_is_stopped_at(at); at += 4) {
        draw bits = next_draw(&source);
        float values[4];
        for (int i = 0; i < 4; i++)
            values[i] = unit_float(bits.words[i]);
        for (int i = 0; params->node->op->variant == NORMAL && i < 4; i += 2)
            make_normal(values + i);
        memcpy((float *)run->outputs[0]->data + at, values, TD_MIN(count - at, 4) * sizeof(float));
    }
    return TD_OK;
}

/* Running sums of the classes' weights. A logit that is not finite has none. */
static void accumulate_weights(const float *logits, size_t classes, double *sums) {
    double top = -HUGE_VAL, total = 0;
    for (size_t i = 0; i < classes; i++)
        top = isfinite(logits[i]) ? fmax(top, (double)logits[i]) : top;
    for (size_t i = 0; i < classes; i++)
        sums[i] = total += isfinite(logits[i]) ? exp((double)logits[i] - top) : 0;
}

static size_t first_above(const double *sums, size_t count, double value) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        if (sums[middle] <= value)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static td_status draw_classes(td_run *run) {
    const td_tensor *logits = run->inputs[LOGITS], *output = run->outputs[0];
    size_t rows = (size_t)logits->shape.dims[0], classes = (size_t)logits->shape.dims[1];
    size_t samples = (size_t)output->shape.dims[1];
    stream source;
    TD_TRY(reserve_draws(run, rows * td_round_up(samples, 4) * 512, &source)); /* As TensorFlow. */
    double *sums = run->scratch;
    draw bits = {{0}};
    for (size_t row = 0; row < rows && !td_run_is_stopped(); row++) {
        accumulate_weights((const float *)logits->data + row * classes, classes, sums);
        for (size_t at = row * samples; at < (row + 1) * samples; at++) {
            if (at % 2 == 0)
                bits = next_draw(&source);
            double target = unit_double(bits.words + at % 2 * 2) * sums[classes - 1];
            td_store_index(output, at, (int64_t)first_above(sums, classes, target));
        }
    }
    return TD_OK;
}

/* Files hold 64 bits, of which LiteRT reads 32. */
static uint64_t attr_seed(td_prep *prep, const char *name) {
    return (uint64_t)(int32_t)td_attr_int(prep, name, 0, INT64_MIN, INT64_MAX);
}

static td_status plan_draws(td_prep *prep, td_run_fn *run) {
    TD_PARAMS(prep, random_params, params);
    params->start.key = attr_seed(prep, "seed");
    params->start.nonce = attr_seed(prep, "seed2");
    params->node = prep->node;
    prep->action.run = run;
    return TD_OK;
}

static td_status prepare_floats(td_prep *prep) {
    td_shape shape;
    TD_TRY(td_read_shape(prep, prep->inputs[0], &shape));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &shape));
    return plan_draws(prep, draw_floats);
}

static td_status prepare_multinomial(td_prep *prep) {
    const td_tensor *logits = prep->inputs[LOGITS];
    int64_t samples;
    TD_TRY(td_expect_rank(prep, logits, 2, 2));
    TD_REQUIRE(prep, logits->shape.dims[1] > 0, "'%s' has no classes; expected some", logits->name);
    TD_TRY(td_read_int(prep, prep->inputs[SAMPLES], &samples));
    TD_TRY(td_index_output(prep, 0, TD_INT64, &TD_SHAPE(logits->shape.dims[0], samples)));
    prep->action.scratch_bytes = (size_t)logits->shape.dims[1] * sizeof(double);
    return plan_draws(prep, draw_classes);
}

#define SEEDED                                                                                     \
    .flags = TD_OP_EFFECTS, .attributes = "seed seed2",                                            \
    .note = "With a seed, every request gets the numbers of LiteRT's first run."

const td_op td_random_ops[] = {
    {"RANDOM_UNIFORM", prepare_floats, UNIFORM, TD_OPERANDS(1, 1), .types = TD_TYPES_INDEX,
     .value_inputs = TD_INPUT(0), .operands = "shape -> y", SEEDED},
    {"RANDOM_STANDARD_NORMAL", prepare_floats, NORMAL, TD_OPERANDS(1, 1), .types = TD_TYPES_INDEX,
     .value_inputs = TD_INPUT(0), .operands = "shape -> y", SEEDED},
    {"MULTINOMIAL", prepare_multinomial, TD_OPERANDS(2, 2), .types = TD_TYPE(FP32),
     .value_inputs = TD_INPUT(SAMPLES), .operands = "logits, count -> classes", SEEDED},
    {0},
};
