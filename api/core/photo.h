/* A BYTES tensor of image files, sent to an input that takes pixels. Any thread. */
#ifndef TD_API_CORE_PHOTO_H
#define TD_API_CORE_PHOTO_H

#include "api/core/request.h"

/* Whether the input takes as many images as `shape` holds. The others assume that it passed. */
td_status td_photos_check(const td_port *port, const td_shape *shape, td_error *error);

/* The input's shape for these files. Where it is free, the first photo decides; or the largest, for
 * a model that has a mask of the padding. */
td_status td_photos_shape(const td_tensor *files, const td_port *port, const td_presentation *model,
                          const td_api_limits *limits, td_shape *shape, td_error *error);

/* Fills the data of `input`, which has that shape and the port's type and quantisation, and a
 * placement for each photo. */
td_status td_photos_convert(const td_tensor *files, const td_port *port,
                            const td_presentation *model, const td_api_limits *limits,
                            td_tensor *input, td_placement *placements, td_error *error);

/* The input that tells a photo's pixels, 1, from padding, as transformers names it; or -1. */
int td_pixel_mask_input(const td_signature *signature);
td_shape td_pixel_mask_shape(const td_port *port, const td_placement *placements, size_t count);
/* Fills a mask of that shape, and notes it in the placements. */
td_status td_pixel_mask_fill(td_placement *placements, td_tensor *mask, td_error *error);

#endif
