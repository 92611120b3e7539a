/* A text encoder's nodes, from the ids of packed texts to the embeddings or logits of the wanted
 * rows. Failure is sticky, as for the builder. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_ENCODER_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_ENCODER_H

#include "engine/formats/transformers/architecture.h"

/* `inputs` are values in the order of td_packed_input. Gives the result. */
int td_build_encoder(td_builder *builder, const td_checkpoint *checkpoint,
                     const td_encoder_settings *settings, const int inputs[TD_PACKED_INPUT_COUNT]);

#endif
