/* The model that is served when no path is given: a classifier of handwritten digits.
 *
 * Its input "image" is FP32 [1, 8, 8], from 0 for paper to 16 for ink. Its output "scores" is
 * FP32 [1, 10]. train.py makes the files. All of this is constant and the texts are terminated. */
#ifndef TD_SERVER_DEMO_DEMO_H
#define TD_SERVER_DEMO_DEMO_H

#include <stddef.h>

#define TD_DEMO_NAME "digits"

/* A TFLite file, for td_model_load_bytes. */
extern const char td_demo_model[];
extern const size_t td_demo_model_size;

/* A label per line, "zero" to "nine". */
extern const char td_demo_labels[];
extern const size_t td_demo_labels_size;

/* The body of a v2 infer request, which draws a seven on eight lines and asks for the top three
 * classes. It holds no single quote, so a shell can take it between two, and no final newline. */
extern const char td_demo_request[];
extern const size_t td_demo_request_size;

#endif
