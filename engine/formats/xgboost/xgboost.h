/* The reader of XGBoost's JSON and UBJSON files. */
#ifndef TD_ENGINE_FORMATS_XGBOOST_XGBOOST_H
#define TD_ENGINE_FORMATS_XGBOOST_XGBOOST_H

#include "engine/formats/formats.h"

bool td_is_xgboost(const td_model_file *source);
td_status td_read_xgboost(td_graph *graph, const td_model_file *source, td_error *error);

#endif
