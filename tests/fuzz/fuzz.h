/* The fuzz targets, which libFuzzer and the plain driver share. One thread. */
#ifndef TD_TESTS_FUZZ_FUZZ_H
#define TD_TESTS_FUZZ_FUZZ_H

#include "base/numeric.h"
#include "engine/graph/tensor.h"

/* What came of an input. It must not depend on what fresh memory holds. */
typedef struct fuzz_outcome {
    uint64_t digest; /* Of every status and answer. */
    size_t answers;
    bool ran_out_of_memory;
} fuzz_outcome;

typedef struct fuzz_target {
    const char *name;
    /* `variant` chooses what the input does not say, such as the tier and a model's inputs. */
    void (*run)(td_string input, unsigned variant, fuzz_outcome *outcome);
    unsigned variants;
} fuzz_target;

/* Ends the process if there is none of that name. */
const fuzz_target *fuzz_target_named(const char *name);
/* Runs the input twice, over different garbage, and aborts if the outcomes differ. */
fuzz_outcome fuzz_try(const fuzz_target *target, td_string input, unsigned variant);

/* Aborts, which is how a fuzzer is told of a fault. */
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

uint64_t fuzz_hash(uint64_t seed, const void *bytes, size_t size);
void fuzz_note(fuzz_outcome *outcome, const void *bytes, size_t size);
void fuzz_note_tensor(fuzz_outcome *outcome, const td_tensor *tensor);
/* Whether it is TD_OK. A failure must come with its message. */
bool fuzz_note_status(fuzz_outcome *outcome, td_status status, const td_error *error);

/* Seeded; `*state` may start as anything. */
uint64_t fuzz_random(uint64_t *state);
static inline size_t fuzz_below(uint64_t *state, size_t bound) {
    return fuzz_random(state) % bound;
}
#define FUZZ_PICK(state, array) ((array)[fuzz_below(state, TD_COUNT_OF(array))])
/* Numbers that are small, or at the edge of some type. */
int64_t fuzz_integer(uint64_t *state);
double fuzz_real(uint64_t *state);

/* Writes files, given as the input of fuzz_folder is, in place of the last. Gives their folder. */
const char *fuzz_write_folder(td_string files);
/* A tiny text model that lasts as long as the process, or NULL if `name` is none of "embedder",
 * "reranker", "classifier" and "tagger". Its loading is not subject to failing allocations. */
const struct td_text_model *fuzz_text_model(const char *name);

enum { FUZZ_MODEL_VARIANTS = 48 };
void fuzz_model(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_request(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_grpc(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_upload(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_sound(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_tokeniser(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_safetensors(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_folder(td_string input, unsigned variant, fuzz_outcome *outcome);
void fuzz_config(td_string input, unsigned variant, fuzz_outcome *outcome);

#endif
