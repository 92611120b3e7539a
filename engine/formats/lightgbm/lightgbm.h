/* The reader of LightGBM's text files. */
#ifndef TD_ENGINE_FORMATS_LIGHTGBM_LIGHTGBM_H
#define TD_ENGINE_FORMATS_LIGHTGBM_LIGHTGBM_H

#include "engine/formats/formats.h"

bool td_is_lightgbm(const td_model_file *source);
td_status td_read_lightgbm(td_graph *graph, const td_model_file *source, td_error *error);

#endif
