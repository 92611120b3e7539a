/* The signatures under which clients of the tensor protocols see a text model. Private to this
 * folder. */
#ifndef TD_API_CORE_TEXT_SIGNATURES_H
#define TD_API_CORE_TEXT_SIGNATURES_H

#include "media/text/text_model.h"

/* Gives the engine's facts with three signatures: "text", "text_pair" and the engine's default. The
 * first is that one if `shows_tensors_first`, and otherwise the one that the model is made for.
 * NULL when memory is short. */
const td_model_info *td_text_signatures(const td_text_model *model, bool shows_tensors_first,
                                        td_pool *pool);

#endif
