#include "engine/ops/registry.h"

#include <strings.h>

#define TD_OP_FAMILY(name) extern const td_op td_##name##_ops[];
#include "engine/ops/families.def"
#undef TD_OP_FAMILY

static const td_op *const families[] = {
#define TD_OP_FAMILY(name) td_##name##_ops,
#include "engine/ops/families.def"
#undef TD_OP_FAMILY
    NULL,
};

const td_op *td_op_find(const char *name) {
    for (const td_op *const *family = families; *family; family++)
        for (const td_op *op = *family; op->name; op++)
            if (((op->name[0] ^ name[0]) & ~0x20) == 0 && strcasecmp(op->name, name) == 0)
                return op;
    return NULL;
}

const td_op *td_op_at(size_t index) {
    for (const td_op *const *family = families; *family; family++)
        for (const td_op *op = *family; op->name; op++)
            if (index-- == 0)
                return op;
    return NULL;
}
