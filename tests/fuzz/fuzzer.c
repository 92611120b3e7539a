/* usage: fuzzer --target=NAME [LIBFUZZER_FLAGS] CORPUS... */
#include <string.h>

#include "tests/fuzz/mutate.h"

static const fuzz_target *target;

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    static const char flag[] = "--target=";
    bool is_given = *argc > 1 && strncmp((*argv)[1], flag, strlen(flag)) == 0;
    target = fuzz_target_named(is_given ? (*argv)[1] + strlen(flag) : "");
    return 0;
}

/* The variant follows from the bytes, so that a finding is an ordinary file. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    unsigned variant = (unsigned)(fuzz_hash(0, data, size) >> 20) % target->variants;
    fuzz_try(target, (td_string){(const char *)data, size}, variant);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed;
    size_t mutated = 0;
    if (fuzz_below(&random, 10) && size <= capacity) {
        if (strcmp(target->name, "graph") == 0)
            mutated = mutate_graph_file(data, size, capacity, &random);
        else if (strcmp(target->name, "tflite") == 0)
            mutated = mutate_flatbuffer(data, size, capacity, &random);
        else if (strcmp(target->name, "onnx") == 0)
            mutated = mutate_protobuf(data, size, capacity, &random);
    }
    return mutated ? mutated : LLVMFuzzerMutate(data, size, capacity);
}
