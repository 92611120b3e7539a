/* The quantised forms of the binary operators. One input at least is quantised. */
#ifndef TD_ENGINE_OPS_ELEMENTWISE_ARITHMETIC_QUANTISED_H
#define TD_ENGINE_OPS_ELEMENTWISE_ARITHMETIC_QUANTISED_H

#include "engine/ops/elementwise/map.h"
#include "kernels/binary.h"

/* Stands beside the members of td_binary. */
enum { TD_DIVIDE = TD_BINARY_COUNT };

/* For each function but MAXIMUM and MINIMUM. */
td_status td_prepare_rescaling(td_prep *prep, int function, td_activation activation);

/* For those two, which compare values of one type as they are stored. */
td_status td_prepare_extremum(td_prep *prep, td_binary function);

#endif
