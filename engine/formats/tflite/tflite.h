/* The reader of TFLite files, and of Circle, which is TFLite's schema with additions. */
#ifndef TD_ENGINE_FORMATS_TFLITE_TFLITE_H
#define TD_ENGINE_FORMATS_TFLITE_TFLITE_H

#include "engine/formats/formats.h"

typedef enum td_dialect { TD_DIALECT_TFLITE, TD_DIALECT_CIRCLE } td_dialect;

td_status td_tflite_read(td_graph *graph, const td_model_file *source, td_dialect dialect,
                         td_error *error);

#endif
