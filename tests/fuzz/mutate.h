/* Mutations that keep a model file well formed, so that the change reaches an operator. Each
 * changes `data` in place, within `capacity`, and gives the new size, or 0 if it found nothing to
 * change. */
#ifndef TD_TESTS_FUZZ_MUTATE_H
#define TD_TESTS_FUZZ_MUTATE_H

#include "tests/fuzz/fuzz.h"

size_t mutate_graph_file(uint8_t *data, size_t size, size_t capacity, uint64_t *random);
size_t mutate_flatbuffer(uint8_t *data, size_t size, size_t capacity, uint64_t *random);
size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, uint64_t *random);

/* libFuzzer's own mutations. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#endif
