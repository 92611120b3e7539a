/* What image_file.c and the decoder of each format share. Any thread. */
#ifndef TD_MEDIA_IMAGE_DECODERS_H
#define TD_MEDIA_IMAGE_DECODERS_H

#include "media/image/image_file.h"

/* As td_image_file_read, given a zeroed image. */
td_status td_jpeg_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
td_status td_png_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);

static inline td_status td_image_check_size(const td_image *image, const td_image_wish *wish,
                                            td_error *error) {
    if (image->height * image->width <= wish->pixel_limit)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "the image has %zu by %zu pixels; the limit is %zu (--max-image-pixels)",
                   image->width, image->height, wish->pixel_limit);
}

/* From four bytes a pixel, in place. Grey is luma as JPEG defines it. */
void td_image_keep_channels(td_image *image, size_t channels);

/* An unsigned number of `size` bytes at `at`, or 0 past the end. */
size_t td_image_number(td_string bytes, size_t at, size_t size, bool is_big_endian);

bool td_exif_has_prefix(td_string exif);
/* From 1 to 8, and 1 if the data gives none. It may begin with the prefix that JPEG gives it. */
int td_exif_orientation(td_string exif);

#endif
