/* The nodes and outputs of a vision model, on `image`, which has its channels last. Failure is
 * sticky, as for the builder. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_VISION_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_VISION_H

#include "engine/formats/transformers/layers.h"
#include "engine/formats/transformers/vision_settings.h"

void td_build_vit(td_builder *builder, const td_checkpoint *checkpoint,
                  const td_vision_settings *settings, int image);
void td_build_resnet(td_builder *builder, const td_checkpoint *checkpoint,
                     const td_vision_settings *settings, int image);

#endif
