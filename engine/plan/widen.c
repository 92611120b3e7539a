/* FP16 tensors for operators that compute in FP32: converted on the way in, rounded on the way out.
 */
#include "engine/plan/step.h"
#include "kernels/convert.h"

typedef struct widened {
    td_step inner; /* On the stand-ins. */
    const td_convert_kernels *kernels;
    td_tensor *stand_ins;
    size_t *offsets; /* By operand: where its FP32 copy lies in scratch, or NOT_COPIED. */
} widened;

#define NOT_COPIED SIZE_MAX

typedef struct halves {
    const td_convert_kernels *kernels;
    const td_tensor *tensor;
} halves;

static void widen(void *to, const void *context) {
    const halves *from = context;
    from->kernels->from_half(from->tensor->data, to, td_tensor_count(from->tensor));
}

static void narrow(const widened *self, td_tensor *to, const float *from) {
    self->kernels->to_half(from, to->data, td_tensor_count(to));
}

static td_status run_widened(td_run *run) {
    const widened *self = run->params;
    int operand_count = run->input_count + run->output_count;
    for (int i = 0; i < operand_count; i++) {
        td_tensor *real =
            i < run->input_count ? run->inputs[i] : run->outputs[i - run->input_count];
        if (self->offsets[i] != NOT_COPIED) {
            self->stand_ins[i].data = (char *)run->scratch + self->offsets[i];
            if (i < run->input_count)
                widen(self->stand_ins[i].data, &(halves){self->kernels, real});
        } else if (real && real->type != TD_FP16) {
            self->stand_ins[i].data = real->data;
        }
    }
    TD_TRY(td_action_compute(&self->inner, run->scratch, run->frame, run->error));
    for (int i = 0; i < run->output_count; i++)
        if (run->outputs[i]->type == TD_FP16)
            narrow(self, run->outputs[i], self->inner.outputs[i]->data);
    for (int i = 0; i < run->input_count; i++)
        if (self->offsets[i] != NOT_COPIED && td_slot_of(run->inputs[i])->value->is_variable)
            narrow(self, run->inputs[i], self->stand_ins[i].data);
    return TD_OK;
}

static td_status make_stand_ins(td_prep *prep, widened *self) {
    for (int i = 0; i < prep->input_count + prep->output_count; i++) {
        const td_tensor *real =
            i < prep->input_count ? prep->inputs[i] : prep->outputs[i - prep->input_count];
        if (!real)
            continue;
        td_tensor *stand_in = self->inner.inputs[i] = &self->stand_ins[i];
        *stand_in = *real;
        if (real->type != TD_FP16)
            continue;
        stand_in->type = TD_FP32;
        if (i >= prep->input_count || !real->data)
            continue;
        halves source = {self->kernels, real};
        size_t bytes = td_tensor_bytes(stand_in);
        if (td_prep_is_constant(prep, i))
            stand_in->data = (void *)td_prep_shared(prep, -1 - i, bytes, widen, &source);
        else if ((stand_in->data = td_prep_alloc(prep, bytes, 1)))
            widen(stand_in->data, &source);
        if (!stand_in->data)
            return prep->error->status;
    }
    return TD_OK;
}

td_status td_prepare_widened(td_prep *prep) {
    size_t operand_count = (size_t)prep->input_count + (size_t)prep->output_count;
    TD_PARAMS(prep, widened, self);
    self->kernels = td_convert_for(prep->tier);
    self->inner.node = prep->node;
    if (!(self->inner.inputs = td_prep_alloc(prep, operand_count, sizeof(td_tensor *))) ||
        !(self->stand_ins = td_prep_alloc(prep, operand_count, sizeof *self->stand_ins)) ||
        !(self->offsets = td_prep_alloc(prep, operand_count, sizeof *self->offsets)))
        return prep->error->status;
    self->inner.outputs = self->inner.inputs + prep->input_count;
    TD_TRY(make_stand_ins(prep, self));

    td_prep inner = *prep;
    inner.inputs = (const td_tensor *const *)self->inner.inputs;
    inner.outputs = self->inner.outputs;
    inner.action = (td_action){0};
    TD_TRY(prep->op->prepare(&inner));
    self->inner.action = inner.action;
    for (int i = 0; i < prep->output_count; i++) {
        td_type type = inner.outputs[i]->type;
        bool is_half = type == TD_FP32 && prep->outputs[i]->type != TD_FP32;
        TD_TRY(td_prep_output(prep, i, is_half ? TD_FP16 : type, &inner.outputs[i]->shape));
    }

    size_t used = inner.action.scratch_bytes;
    for (int i = 0; i < (int)operand_count; i++) {
        const td_tensor *real =
            i < prep->input_count ? prep->inputs[i] : prep->outputs[i - prep->input_count];
        self->offsets[i] = NOT_COPIED;
        if (real && real->type == TD_FP16 && !td_prep_is_constant(prep, i)) {
            self->offsets[i] = td_round_up(used, TD_ALIGNMENT);
            used = self->offsets[i] + td_tensor_bytes(&self->stand_ins[i]);
        }
    }
    prep->action = (td_action){.run = run_widened,
                               .params = self,
                               .scratch_bytes = used,
                               .kernel = inner.action.kernel,
                               .macs = inner.action.macs};
    return TD_OK;
}
