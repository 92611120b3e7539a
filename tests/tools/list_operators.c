/* Prints the operator registry, a line of tab-separated fields for each, for docs/operators.md. */
#include <stdio.h>

#include "engine/graph/op.h"
#include "engine/ops/registry.h"

int main(void) {
    const td_op *op;
    for (size_t i = 0; (op = td_op_at(i)); i++) {
        printf("%s\t%s\t%s\t%s\t", op->name, op->operands, op->attributes ? op->attributes : "",
               op->note ? op->note : "");
        for (td_type type = TD_BOOL; type < TD_TYPE_COUNT; type++)
            if (td_type_in(type, op->types))
                printf("%s ", td_types[type].name);
        printf("\n");
    }
    return 0;
}
