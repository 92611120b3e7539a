/* Times the engine on a table, for trees.py.
 *
 *   trees_driver MODEL TABLE ANSWERS
 *
 * TABLE is rows of floats, and the model gives one float for each. For each number N on standard
 * input, it runs all rows as requests of N, writes ANSWERS and prints the nanoseconds of CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "engine/run/model.h"

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void require(bool holds, const td_error *error) {
    if (!holds) {
        fprintf(stderr, "trees_driver: %s\n", error->message);
        exit(1);
    }
}

int main(int argc, char **argv) {
    td_error error = {TD_INVALID, "usage: trees_driver MODEL TABLE ANSWERS"};
    td_pool pool = {0};
    td_model *model;
    char *table;
    size_t bytes;
    require(argc == 4, &error);
    require(td_model_load(argv[1], &td_model_defaults, &model, &error) == TD_OK, &error);
    require(td_file_read(argv[2], SIZE_MAX / 2, &pool, &table, &bytes, &error) == TD_OK, &error);
    int64_t width = td_model_describe(model)->signatures->inputs->shape.dims[1];
    size_t row_bytes = (size_t)width * sizeof(float), rows = bytes / row_bytes;
    float *answers = TD_POOL_NEW(&pool, float, rows);
    td_workspace *workspace = td_workspace_new();
    require(answers && workspace, &(td_error){TD_NO_MEMORY, "out of memory"});

    for (char line[32]; fgets(line, sizeof line, stdin);) {
        size_t count = TD_MAX(strtoul(line, NULL, 10), 1);
        double start = cpu_ns();
        for (size_t at = 0; at + count <= rows; at += count) {
            td_tensor y, x = {.type = TD_FP32,
                              .shape = TD_SHAPE((int64_t)count, width),
                              .data = table + at * row_bytes};
            td_model_run(model, 0, &(td_job){&x, &y, .error = &error}, 1, workspace);
            require(error.status == TD_OK, &error);
            memcpy(answers + at, y.data, count * sizeof(float));
            free(y.data);
        }
        double spent = cpu_ns() - start;
        FILE *file = fopen(argv[3], "we");
        require(file && fwrite(answers, sizeof(float), rows, file) == rows && fclose(file) == 0,
                &(td_error){TD_SYSTEM, "cannot write the answers"});
        printf("%.0f\n", spent);
        fflush(stdout);
    }
    td_workspace_free(workspace);
    td_model_free(model);
    td_pool_clear(&pool);
    return 0;
}
