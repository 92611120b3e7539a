/* From the embeddings of a text's tokens to one of the text, as sentence-transformers does it. Any
 * thread. */
#ifndef TD_MEDIA_TEXT_POOLING_H
#define TD_MEDIA_TEXT_POOLING_H

#include <stdbool.h>
#include <stddef.h>

typedef enum td_pooling_mode {
    TD_POOLING_CLS,
    TD_POOLING_MAX,
    TD_POOLING_MEAN,
    TD_POOLING_MEAN_SQRT,
    TD_POOLING_WEIGHTED_MEAN,
    TD_POOLING_LAST,
    TD_POOLING_MODE_COUNT,
} td_pooling_mode;

typedef struct td_pooling_name {
    const char *name;
    const char *flag; /* The key that chooses it in older files. */
} td_pooling_name;

extern const td_pooling_name td_pooling_names[TD_POOLING_MODE_COUNT];

/* The results of the modes are joined in this order. */
typedef struct td_pooling {
    td_pooling_mode modes[TD_POOLING_MODE_COUNT];
    int count;
} td_pooling;

/* Of `count` tokens, those from `first` on are pooled. Says whether only one is read, and which. */
bool td_pooling_reads_one(const td_pooling *pooling, size_t first, size_t count, size_t *token);

/* Writes `width` numbers for each mode. `first` is below `count`. */
void td_pool_tokens(const td_pooling *pooling, const float *tokens, size_t first, size_t count,
                    size_t width, float *pooled);

#endif
