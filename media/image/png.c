/* PNG files, by libpng. It is told to skip every ancillary chunk but tRNS, so that no oddity in
 * text or colour profiles can stop an image, and nothing but pixels is ever inflated. */
#include <png.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "media/image/decoders.h"

enum { SIGNATURE_BYTES = 8, CHUNK_HEADER_BYTES = 8, CHUNK_CRC_BYTES = 4 };

/* Some programs write it after the pixels, which libpng would have to decode first. */
static td_string find_exif(td_string file) {
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_HEADER_BYTES <= file.size;) {
        size_t size = td_image_number(file, at, 4, true);
        td_string type = {file.data + at + 4, 4};
        at += CHUNK_HEADER_BYTES;
        if (size > file.size - at || td_text_is(type, "IEND"))
            break;
        if (size && td_text_is(type, "eXIf"))
            return (td_string){file.data + at, size};
        at += size + CHUNK_CRC_BYTES;
    }
    return td_text("");
}

static void on_error(png_structp png, const char *message) {
    td_error *error = png_get_error_ptr(png);
    if (strcasestr(message, "memory"))
        (void)td_fail_memory(error);
    else
        td_error_set(error, TD_INVALID, "the PNG file cannot be read: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

/* Its rows may be as large as the image. */
static png_voidp on_allocate(png_structp png, png_alloc_size_t bytes) {
    (void)png;
    return td_alloc_padded(bytes);
}

static void on_free(png_structp png, png_voidp memory) {
    (void)png;
    free(memory);
}

static void on_read(png_structp png, png_bytep bytes, size_t size) {
    td_string *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "it is cut short");
    memcpy(bytes, rest->data, size);
    *rest = td_text_after(*rest, size);
}

static td_status read_pixels(png_structp png, png_infop info, size_t channels, td_image *image,
                             td_error *error) {
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    if (channels == 3)
        png_set_strip_alpha(png);
    else
        png_set_add_alpha(png, 0xff, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = png_get_rowbytes(png, info);
    TD_TRY(td_image_allocate(image, row_bytes / image->width, error));
    while (passes--)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * row_bytes, NULL);
    if (channels == 1)
        td_image_keep_channels(image, channels);
    return TD_OK;
}

static td_status decode(png_structp png, png_infop info, td_string file, const td_image_wish *wish,
                        td_image *image, td_error *error) {
    if (setjmp(png_jmpbuf(png)))
        return error->status;
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* The limit is on their product. */
    png_set_chunk_malloc_max(png, 0); /* It would apply even to chunks that are skipped. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    image->height = png_get_image_height(png, info);
    image->width = png_get_image_width(png, info);
    image->orientation = td_exif_orientation(find_exif(file));
    TD_TRY(td_image_check_size(image, wish, error));
    return wish->channels ? read_pixels(png, info, wish->channels, image, error) : TD_OK;
}

td_status td_png_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error) {
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, error, on_error, on_warning,
                                               NULL, on_allocate, on_free);
    png_infop info = png_create_info_struct(png);
    td_string rest = file;
    png_set_read_fn(png, &rest, on_read);
    td_status status = info ? decode(png, info, file, wish, image, error) : td_fail_memory(error);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
