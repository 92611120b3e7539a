/* How far a model's outputs are from those that it gives in fp32. Main thread. */
#ifndef TD_SERVER_CLI_DRIFT_H
#define TD_SERVER_CLI_DRIFT_H

#include "base/buffer.h"
#include "server/cli/loaded_model.h"

typedef struct td_output_drift {
    const char *name;
    /* The least over the runs along its last axis. NaN, as is the difference, if the shapes differ
     * or only one side is finite. */
    double cosine;
    double difference, magnitude; /* The largest of each; the magnitude is fp32's. */
} td_output_drift;

/* For the outputs that are numbers. It lasts as long as the loaded model. */
typedef struct td_drift {
    td_output_drift *outputs;
    size_t count;
} td_drift;

/* Loads the model once more, in fp32, and runs both on `inputs`. */
td_status td_drift_measure(td_drift *drift, td_loaded_model *loaded, const td_tensor *inputs,
                           td_error *error);
td_status td_drift_print(const td_drift *drift, td_error *error);
void td_drift_write(const td_drift *drift, td_buffer *json);

#endif
