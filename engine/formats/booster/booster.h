/* What the readers of gradient-boosted trees share: the graph around the trees. The rules of
 * engine/builder/builder.h apply. */
#ifndef TD_ENGINE_FORMATS_BOOSTER_BOOSTER_H
#define TD_ENGINE_FORMATS_BOOSTER_BOOSTER_H

#include "engine/builder/forest.h"
#include "engine/formats/formats.h"

enum { TD_MOST_BOOSTER_OUTPUTS = 1 << 20 };

/* From the sum of the trees to a prediction. */
typedef enum td_link {
    TD_LINK_IDENTITY,
    TD_LINK_SIGMOID,
    TD_LINK_SOFTMAX,
    TD_LINK_BEST_CLASS, /* The index of the greatest, whose probability is the softmax. */
    TD_LINK_STEP,       /* 1 above 0, and otherwise 0. */
    TD_LINK_EXP,
    TD_LINK_SOFTPLUS,
    TD_LINK_SIGNED_SQUARE,
} td_link;

typedef struct td_booster {
    td_forest_draft forest;
    td_attrs attrs; /* Of TREE_ENSEMBLE. */
    size_t feature_count, output_count;
    const double *base; /* NULL for zeros. */
    td_link link;
    bool compares_doubles; /* Then a second signature, "fp64", takes them. */
} td_booster;

/* Makes the builder's graph, from `input__0` to `output__0`. */
void td_build_booster(const td_booster *booster, const td_class_output *classes);

#endif
