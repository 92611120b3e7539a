#include "server/demo/demo.h"

#include "base/embed.h"

TD_EMBED(td_demo_model, "server/demo/digits.tflite");
TD_EMBED(td_demo_labels, "server/demo/labels.txt");
TD_EMBED(td_demo_request, "server/demo/request.json");
