/* How narrow the products of a float model's layers may be. Any thread. */
#ifndef TD_ENGINE_GRAPH_PRECISION_H
#define TD_ENGINE_GRAPH_PRECISION_H

typedef enum td_precision {
    TD_PRECISION_FP32,
    TD_PRECISION_BF16,
    TD_PRECISION_INT8,
    TD_PRECISION_COUNT
} td_precision;

#define TD_PRECISION_CHOICES "fp32|bf16|int8"

static inline const char *td_precision_name(td_precision precision) {
    return precision == TD_PRECISION_INT8   ? "int8"
           : precision == TD_PRECISION_BF16 ? "bf16"
                                            : "fp32";
}

#endif
