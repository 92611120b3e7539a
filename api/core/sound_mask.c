/* The attention mask of a speech model, which marks the samples that are not padding. A client that
 * sends a file cannot know how many there will be, so the mask is made here. */
#include <math.h>
#include <stdlib.h>

#include "api/core/sound.h"
#include "engine/run/cast.h"

int td_sound_mask_input(const td_request *request) {
    const td_signature *signature = request->exchange->signature;
    const td_sound_recipe *recipe = &request->model->declared.sound;
    if (signature->input_count != 2 || recipe->features == TD_SOUND_LOG_MEL ||
        (!recipe->rate && !request->exchange->sounds.options.rate))
        return -1;
    int index = td_port_find(signature->inputs, 2, td_text("attention_mask"));
    if (index < 0)
        return -1;
    const td_port *mask = &signature->inputs[index], *samples = &signature->inputs[!index];
    bool suits = td_types[samples->type].is_float && td_can_cast(TD_UINT8, mask->type) &&
                 mask->shape.rank == 2 && td_shapes_agree(&mask->shape, &samples->shape);
    return suits ? index : -1;
}

td_status td_sound_mask_supply(td_request *request, td_error *error) {
    const td_sounds *sounds = &request->exchange->sounds;
    int index = sounds->windows && !sounds->are_items ? td_sound_mask_input(request) : -1;
    if (index < 0 || request->inputs[index].type != TD_UNTYPED)
        return TD_OK;
    td_tensor *mask = &request->inputs[index];
    mask->name = request->exchange->signature->inputs[index].name;
    TD_TRY(td_input_replace(request, index, &request->inputs[!index].shape, error));
    size_t count = td_tensor_count(mask), length = count / sounds->window_count;
    uint8_t *flags = td_alloc_padded(count);
    if (!flags)
        return td_fail_memory(error);
    for (size_t i = 0; i < sounds->window_count; i++) {
        const td_window *window = &sounds->windows[i];
        double share =
            sounds->window_seconds > 0 ? (window->end - window->start) / sounds->window_seconds : 1;
        size_t sounding = TD_MIN((size_t)llround(share * (double)length), length);
        memset(flags + i * length, 1, sounding);
        memset(flags + i * length + sounding, 0, length - sounding);
    }
    td_status status = td_cast(&(td_tensor){.type = TD_UINT8, .data = flags}, mask, error);
    free(flags);
    return status;
}
