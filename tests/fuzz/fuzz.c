#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/allocator.h"

/* The model targets differ in their corpus and in how it is mutated. */
static const fuzz_target targets[] = {
    {"tflite", fuzz_model, FUZZ_MODEL_VARIANTS},
    {"onnx", fuzz_model, FUZZ_MODEL_VARIANTS},
    {"graph", fuzz_model, FUZZ_MODEL_VARIANTS},
    {"xgboost", fuzz_model, FUZZ_MODEL_VARIANTS},
    {"lightgbm", fuzz_model, FUZZ_MODEL_VARIANTS},
    {"request", fuzz_request, 1},
    {"grpc", fuzz_grpc, 1},
    {"upload", fuzz_upload, 1},
    {"config", fuzz_config, 1},
    {"tokeniser", fuzz_tokeniser, 1},
    {"safetensors", fuzz_safetensors, 1},
    {"folder", fuzz_folder, 1},
    {"sound", fuzz_sound, 1},
};

const fuzz_target *fuzz_target_named(const char *name) {
    for (size_t i = 0; i < TD_COUNT_OF(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    fprintf(stderr, "there is no fuzz target '%s'\n", name);
    exit(2);
}

fuzz_outcome fuzz_try(const fuzz_target *target, td_string input, unsigned variant) {
    fuzz_outcome first = {0}, second = {0};
    /* As floats, these make a large finite number and a NaN. */
    allocator_garbage = 0x55;
    target->run(input, variant, &first);
    if (first.answers) {
        allocator_garbage = 0xff;
        target->run(input, variant, &second);
        FUZZ_REQUIRE(first.digest == second.digest);
    }
    return first;
}

void fuzz_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

/* FNV-1a. */
uint64_t fuzz_hash(uint64_t seed, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        seed = (seed ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return seed;
}

void fuzz_note(fuzz_outcome *outcome, const void *bytes, size_t size) {
    outcome->digest = fuzz_hash(outcome->digest + 1, bytes, size);
}

void fuzz_note_tensor(fuzz_outcome *outcome, const td_tensor *tensor) {
    FUZZ_REQUIRE(td_shape_check(&tensor->shape, &(td_error){0}) == TD_OK);
    fuzz_note(outcome, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    const td_string *strings = tensor->data;
    for (size_t i = 0; tensor->type == TD_STRING && i < td_tensor_count(tensor); i++)
        fuzz_note(outcome, strings[i].data, strings[i].size);
    if (tensor->type != TD_STRING)
        fuzz_note(outcome, tensor->data, td_tensor_bytes(tensor));
}

bool fuzz_note_status(fuzz_outcome *outcome, td_status status, const td_error *error) {
    FUZZ_REQUIRE(status == TD_OK || (error->status == status && error->message[0]));
    outcome->ran_out_of_memory |= status == TD_NO_MEMORY;
    fuzz_note(outcome, &status, sizeof status);
    return status == TD_OK;
}

/* SplitMix64. */
uint64_t fuzz_random(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

int64_t fuzz_integer(uint64_t *state) {
    static const int bits[] = {3, 4, 5, 6, 7, 8, 15, 16, 24, 30, 31, 31, 32, 52, 62, 63, 63};
    if (fuzz_below(state, 3))
        return (int64_t)fuzz_below(state, 8) - 2;
    uint64_t edge = (UINT64_C(1) << FUZZ_PICK(state, bits)) + fuzz_below(state, 3) - 1;
    return (int64_t)(fuzz_below(state, 3) ? edge : -edge);
}

double fuzz_real(uint64_t *state) {
    static const double sizes[] = {0,     1e-45, 1e-38, 1e-20, 1e-9, 1e-3, 0.25,  0.5,      1,  1.5,
                                   127.5, 65504, 3e9,   1e19,  1e30, 3e38, 1e300, INFINITY, NAN};
    double size = FUZZ_PICK(state, sizes);
    return fuzz_below(state, 4) ? size : -size;
}
