/* The weights in a folder: model.safetensors, or the shards that model.safetensors.index.json
 * names. Tensors are copied out one at a time and nothing is mapped, so a file that changes can
 * fail a load, but never harm a loaded model. For one thread. */
#ifndef TD_ENGINE_FORMATS_SAFETENSORS_CHECKPOINT_H
#define TD_ENGINE_FORMATS_SAFETENSORS_CHECKPOINT_H

#include "engine/formats/safetensors/safetensors.h"

/* "model.safetensors" or the index, if the folder has one; otherwise NULL. */
const char *td_checkpoint_file(const char *folder);
/* The name of a file with weights in a form that is never opened, such as a pickle, or NULL. */
const char *td_checkpoint_foreign_file(const char *folder);

typedef struct td_checkpoint {
    td_pool pool;
    td_file *files;
    size_t file_count;
    td_stored_tensor *tensors; /* Sorted by name, and no two have the same. */
    size_t tensor_count;
} td_checkpoint;

/* Close it after a failure too. With only foreign files, it is TD_UNSUPPORTED. */
td_status td_checkpoint_open(td_checkpoint *checkpoint, const char *folder, td_error *error);
void td_checkpoint_close(td_checkpoint *checkpoint);

/* NULL if there is none. */
const td_stored_tensor *td_checkpoint_find(const td_checkpoint *checkpoint, const char *name);

/* Reads `count` elements of a typed tensor from `first` on, in its own type or as FP32. */
td_status td_stored_tensor_read(const td_stored_tensor *tensor, size_t first, size_t count,
                                td_type type, void *data, td_error *error);

/* After the last read: fails if a file was written to meanwhile. */
td_status td_checkpoint_check_unchanged(const td_checkpoint *checkpoint, td_error *error);

#endif
