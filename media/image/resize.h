/* Turns a decoded photo into one image of a model's input, in one pass: band by band it is resized,
 * cropped, turned upright, normalised and laid out. Every tier gives the same bits. Any thread. */
#ifndef TD_MEDIA_IMAGE_RESIZE_H
#define TD_MEDIA_IMAGE_RESIZE_H

#include "media/image/framing.h"
#include "media/image/pixels.h"

/* `image` has the canvas's channels, and the frame is its size. Fails only when memory is short. */
td_status td_image_draw(const td_image *image, const td_framing *framing, td_image_filter filter,
                        const td_canvas *canvas, td_error *error);

#endif
