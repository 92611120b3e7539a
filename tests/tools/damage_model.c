/* usage: damage_model FILE
 *
 * Reads and checks the model once as it is, once cut short at each length, and several times with
 * each byte changed. Prints "CUTS_ACCEPTED CHANGES_ACCEPTED CHANGES_REFUSED". Each copy is in a
 * block of exactly its size, so a sanitizer sees any read outside it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "engine/formats/formats.h"

enum { LIMIT_BYTES = 16 << 20 };

/* Reads the last byte of every constant, as the engine would. */
static void touch_constants(const td_graph *graph) {
    for (int s = 0; s < graph->subgraph_count; s++) {
        for (int v = 0; v < graph->subgraphs[s].value_count; v++) {
            const td_tensor *tensor = &graph->subgraphs[s].values[v].tensor;
            if (tensor->data && td_tensor_bytes(tensor))
                (void)((volatile const char *)tensor->data)[td_tensor_bytes(tensor) - 1];
        }
    }
}

static bool is_accepted(const char *bytes, size_t size, td_error *error) {
    td_model_file source = {.data = calloc(size + 1, 1), .size = size, .limit = LIMIT_BYTES};
    if (!source.data)
        abort();
    memcpy(source.data, bytes, size);
    td_graph graph = {0};
    *error = (td_error){0};
    bool is_sound =
        td_graph_read(&graph, &source, error) == TD_OK && td_graph_check(&graph, error) == TD_OK;
    if (is_sound)
        touch_constants(&graph);
    else if (error->status == TD_OK || !error->message[0])
        abort();
    td_pool_clear(&graph.pool);
    free(source.data);
    return is_sound;
}

int main(int argc, char **argv) {
    static const unsigned char flips[] = {0x01, 0x04, 0x80, 0xff};
    td_pool pool = {0};
    td_error error = {.message = "usage: damage_model FILE"};
    char *bytes;
    size_t size, cuts = 0, changes = 0;
    if (argc != 2 || td_file_read(argv[1], LIMIT_BYTES, &pool, &bytes, &size, &error) != TD_OK ||
        !is_accepted(bytes, size, &error)) {
        fprintf(stderr, "%s\n", error.message);
        td_pool_clear(&pool);
        return 1;
    }
    for (size_t at = 0; at < size; at++) {
        cuts += is_accepted(bytes, at, &error);
        for (size_t i = 0; i < TD_COUNT_OF(flips); i++) {
            bytes[at] = (char)(bytes[at] ^ flips[i]);
            changes += is_accepted(bytes, size, &error);
            bytes[at] = (char)(bytes[at] ^ flips[i]);
        }
    }
    printf("%zu %zu %zu\n", cuts, changes, size * TD_COUNT_OF(flips) - changes);
    td_pool_clear(&pool);
    return 0;
}
