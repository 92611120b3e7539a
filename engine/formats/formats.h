/* File to graph. Readers treat every offset, count and size as untrusted, and hand over constants
 * that are dense, aligned and as long as their shapes say. Indices, order and operators are left
 * to td_graph_check. Any thread. */
#ifndef TD_ENGINE_FORMATS_FORMATS_H
#define TD_ENGINE_FORMATS_FORMATS_H

#include "engine/graph/graph.h"

typedef struct td_model_file {
    /* In the graph's pool and followed by a NUL, so the graph may point into it. NULL if the model
     * is the whole of `folder`. */
    char *data;
    size_t size;
    const char *folder; /* Where files that it names are; NULL if it may name none. */
    size_t limit;       /* The most that the graph's pool may grow to. */
    bool omits_head;    /* See td_model_options, for these too. */
    td_tensor *overridable;
    size_t overridable_count;
    td_class_output classes;
} td_model_file;

/* Tells the format from the contents and fills `graph`. The caller frees it, on failure too. */
td_status td_graph_read(td_graph *graph, const td_model_file *source, td_error *error);
/* The same for a file or a model's folder. Sets the source's data, size and folder. */
td_status td_graph_read_path(td_graph *graph, const char *path, td_model_file *source,
                             td_error *error);

/* Whether a file that begins so is XGBoost's or LightGBM's, which go by many names. */
enum { TD_BOOSTER_HEAD_BYTES = 256 };
bool td_is_booster(const td_model_file *head);

/* For readers: td_pool_alloc from the graph's pool, within the source's limit. NULL with the error
 * set. */
void *td_model_file_alloc(const td_model_file *source, td_graph *graph, size_t count, size_t size,
                          td_error *error);

#endif
