/* What image_file.c and the decoder of each format share. Any thread. */
#ifndef TD_MEDIA_IMAGE_DECODERS_H
#define TD_MEDIA_IMAGE_DECODERS_H

#include "media/image/image_file.h"

/* As td_image_file_read, given an upright image of no size. */
td_status td_jpeg_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
td_status td_png_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
td_status td_webp_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
td_status td_gif_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
td_status td_bmp_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
bool td_is_webp(td_string file);
bool td_is_bmp(td_string file);

/* Unless the user sets a limit: the most that are decoded, and the most in a JPEG file. */
enum { TD_USUAL_PIXELS = 64 << 20, TD_USUAL_JPEG_PIXELS = 256 << 20 };

td_status td_image_check_size(const td_image *image, const td_image_wish *wish, td_error *error);
td_status td_image_allocate(td_image *image, size_t channels, td_error *error);

/* For memory that a library takes with no way to be asked: it counts against the request and the
 * ceiling until it is released. */
td_status td_decoder_reserve(size_t bytes, td_error *error);
void td_decoder_release(size_t bytes);

/* From four bytes a pixel, in place. Grey is luma as JPEG defines it. */
void td_image_keep_channels(td_image *image, size_t channels);

/* An unsigned number of `size` bytes at `at`, or 0 past the end. */
size_t td_image_number(td_string bytes, size_t at, size_t size, bool is_big_endian);

bool td_exif_has_prefix(td_string exif);
/* From 1 to 8, and 1 if the data gives none. It may begin with the prefix that JPEG gives it. */
int td_exif_orientation(td_string exif);

#endif
