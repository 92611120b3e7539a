#include "engine/ops/recurrent/cells.h"

#include <math.h>

/* Whether the fused kernels compute what the cell asks for. */
static bool has_usual_curves(const td_cell *cell) {
    return cell->gate_curve.kind == TD_ACTIVATION_SIGMOID &&
           cell->candidate_curve.kind == TD_ACTIVATION_TANH && cell->gate_clip <= 0;
}

static void normalise(float *x, size_t count, const float *weights, const float *biases) {
    float sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i];
    float mean = sum / (float)count;
    for (size_t i = 0; i < count; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrtf(squares / (float)count + 1e-8f);
    for (size_t i = 0; i < count; i++)
        x[i] = (x[i] - mean) * scale * weights[i] + biases[i];
}

/* The gate, ready for its activation. */
static float *finish_gate(const td_cell *cell, const td_cell_row *row, td_gate gate) {
    const td_lstm *lstm = cell->detail;
    const float *hidden = row->hidden, *memory = row->memory;
    const float *diagonal = lstm->diagonals[gate], *peephole = lstm->peepholes[gate];
    float *sums = (float *)row->from_state + lstm->at[gate];
    for (size_t i = 0; diagonal && i < cell->units; i++)
        sums[i] = ((const float *)row->from_input)[lstm->at[gate] + i] + diagonal[i] * hidden[i];
    for (size_t i = 0; peephole && i < cell->units; i++)
        sums[i] += peephole[i] * memory[i];
    if (lstm->norm_weights[gate])
        normalise(sums, cell->units, lstm->norm_weights[gate], lstm->norm_biases[gate]);
    return sums;
}

static void update_by_curves(const td_cell *cell, float *input, float *forget, float *candidate,
                             float *memory) {
    const td_lstm *lstm = cell->detail;
    if (!lstm->derives_input)
        td_transfer_apply(&cell->gate_curve, input, input, cell->units, cell->gate_clip);
    td_transfer_apply(&cell->gate_curve, forget, forget, cell->units, cell->gate_clip);
    td_transfer_apply(&cell->candidate_curve, candidate, candidate, cell->units, cell->gate_clip);
    for (size_t i = 0; i < cell->units; i++) {
        float taken = lstm->derives_input ? 1 - forget[i] : input[i];
        float value =
            (lstm->derives_forget ? 1 - taken : forget[i]) * memory[i] + taken * candidate[i];
        memory[i] = TD_CLAMP(value, -lstm->memory_clip, lstm->memory_clip);
    }
}

void td_lstm_step(const td_cell *cell, const td_cell_row *row) {
    const td_lstm *lstm = cell->detail;
    bool fused = has_usual_curves(cell) && cell->memory_curve.kind == TD_ACTIVATION_TANH &&
                 !lstm->derives_forget;
    if (cell->from_state)
        cell->kernels->add(row->from_input, row->from_state, row->from_state, cell->input_sums);
    float *input = lstm->derives_input ? NULL : finish_gate(cell, row, TD_GATE_INPUT);
    float *forget = finish_gate(cell, row, TD_GATE_FORGET);
    float *candidate = finish_gate(cell, row, TD_GATE_CANDIDATE);
    if (fused)
        cell->kernels->update(input, forget, candidate, row->memory, cell->units,
                              lstm->memory_clip);
    else
        update_by_curves(cell, input, forget, candidate, row->memory);

    float *output = finish_gate(cell, row, TD_GATE_OUTPUT);
    float *hidden = lstm->projection ? row->work : row->hidden;
    if (fused) {
        cell->kernels->emit(output, row->memory, hidden, cell->units);
    } else {
        td_transfer_apply(&cell->gate_curve, output, output, cell->units, cell->gate_clip);
        td_transfer_apply(&cell->memory_curve, row->memory, hidden, cell->units, 0);
        for (size_t i = 0; i < cell->units; i++)
            hidden[i] *= output[i];
    }
    if (lstm->projection) {
        td_linear_run(lstm->projection, hidden, 1, row->hidden, row->scratch);
        td_unary_c.real[TD_UNARY_CLAMP](row->hidden, row->hidden, cell->outputs,
                                        -lstm->projection_clip, lstm->projection_clip);
    }
}

void td_gru_step(const td_cell *cell, const td_cell_row *row) {
    const td_linear *after_reset = cell->detail;
    size_t units = cell->units;
    if (!after_reset && has_usual_curves(cell)) {
        cell->kernels->gru(row->from_input, row->from_state, row->hidden, units);
        return;
    }
    const float *from_input = row->from_input;
    float *kept = row->from_state, *reset = kept + units, *hidden = row->hidden;
    float *candidate = row->work;
    cell->kernels->add(from_input, kept, kept, 2 * units);
    td_transfer_apply(&cell->gate_curve, kept, kept, 2 * units, cell->gate_clip);
    const float *to_reset = after_reset ? hidden : reset + units;
    for (size_t i = 0; i < units; i++)
        reset[i] *= to_reset[i];
    if (after_reset)
        td_linear_run(after_reset, reset, 1, candidate, row->scratch);
    cell->kernels->add(from_input + 2 * units, after_reset ? candidate : reset, candidate, units);
    td_transfer_apply(&cell->candidate_curve, candidate, candidate, units, cell->gate_clip);
    for (size_t i = 0; i < units; i++)
        hidden[i] = kept[i] * hidden[i] + (1 - kept[i]) * candidate[i];
}

void td_rnn_step(const td_cell *cell, const td_cell_row *row) {
    cell->kernels->add(row->from_input, row->from_state, row->hidden, cell->units);
    td_transfer_apply(&cell->candidate_curve, row->hidden, row->hidden, cell->units,
                      cell->gate_clip);
}
