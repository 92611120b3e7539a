#include "media/image/decoders.h"

#include "base/heap.h"
#include "base/text.h"

#define EXIF_PREFIX "Exif\0" /* And the NUL that ends the literal. */

enum { ORIENTATION_TAG = 0x112, TYPE_LONG = 4 };

td_status td_image_check_size(const td_image *image, const td_image_wish *wish, td_error *error) {
    size_t limit = wish->pixel_limit ? wish->pixel_limit : TD_USUAL_PIXELS;
    if (image->height * image->width <= limit)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "the image has %zu by %zu pixels; the limit is %zu (--max-image-pixels)",
                   image->width, image->height, limit);
}

td_status td_image_allocate(td_image *image, size_t channels, td_error *error) {
    size_t bytes;
    if (td_size_mul(image->height * image->width, channels, &bytes))
        image->pixels = td_alloc_padded(bytes);
    return image->pixels ? TD_OK : td_fail_memory(error);
}

td_status td_decoder_reserve(size_t bytes, td_error *error) {
    if (!td_heap_reserve(bytes))
        return td_fail_memory(error);
    td_heap_set_aside((ptrdiff_t)bytes);
    td_heap_commit(NULL);
    return TD_OK;
}

void td_decoder_release(size_t bytes) {
    td_heap_set_aside(-(ptrdiff_t)bytes);
}

void td_image_keep_channels(td_image *image, size_t channels) {
    uint8_t *out = image->pixels;
    const uint8_t *in = out, *end = in + 4 * image->height * image->width;
    for (; channels < 4 && in < end; in += 4, out += channels) {
        if (channels == 1)
            *out = (uint8_t)((19595 * in[0] + 38470 * in[1] + 7471 * in[2] + 32768) >> 16);
        else
            memmove(out, in, 3);
    }
}

size_t td_image_number(td_string bytes, size_t at, size_t size, bool is_big_endian) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= bytes.size; i++)
        value = value << 8 | (uint8_t)bytes.data[at + (is_big_endian ? i : size - 1 - i)];
    return value;
}

bool td_exif_has_prefix(td_string exif) {
    return exif.size >= sizeof EXIF_PREFIX &&
           memcmp(exif.data, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0;
}

/* EXIF data is a TIFF file, whose first directory has entries of 12 bytes. */
int td_exif_orientation(td_string exif) {
    td_string tiff = td_exif_has_prefix(exif) ? td_text_after(exif, sizeof EXIF_PREFIX) : exif;
    bool is_big = td_text_starts(tiff, "MM");
    size_t directory = td_image_number(tiff, 4, 4, is_big);
    size_t count = td_image_number(tiff, directory, 2, is_big);
    for (size_t at = directory + 2; count-- && at < tiff.size; at += 12) {
        bool is_long = td_image_number(tiff, at + 2, 2, is_big) == TYPE_LONG;
        size_t value = td_image_number(tiff, at + 8, is_long ? 4 : 2, is_big);
        if (td_image_number(tiff, at, 2, is_big) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}
