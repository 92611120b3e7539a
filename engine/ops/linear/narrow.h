/* Float layers whose weights lose nothing in 16, 8 or 4 bits. They are held so, and widened in
 * registers or a panel at a time for the float kernels, whose bits they give. Any thread. */
#ifndef TD_ENGINE_OPS_LINEAR_NARROW_H
#define TD_ENGINE_OPS_LINEAR_NARROW_H

#include "engine/ops/linear/weight_format.h"

td_suits_fn td_fits_halves, td_fits_bfloats, td_fits_bytes, td_fits_nibbles;
td_pack_fn td_pack_halves, td_pack_bfloats, td_pack_bytes, td_pack_nibbles;
td_multiply_fn td_multiply_halves, td_multiply_bfloats, td_multiply_bytes, td_multiply_nibbles;

/* Whether a dense layer would hold these FP32 weights in 16 bits. */
bool td_is_held_in_16_bits(const td_tensor *weights);

/* Gives a prepared layer the node's attribute "levels", if it has one. */
td_status td_read_levels(td_prep *prep, td_layer *layer);

size_t td_16_bit_column_bytes(const td_dense *dense);
size_t td_byte_column_bytes(const td_dense *dense);
size_t td_nibble_column_bytes(const td_dense *dense);
size_t td_widened_panel_bytes(const td_dense *dense, size_t rows);

#endif
