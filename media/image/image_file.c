#include "media/image/image_file.h"

#include <spng.h>
#include <turbojpeg.h>

#include "base/memory.h"
#include "base/text.h"

#define JPEG_MAGIC "\xff\xd8\xff"
#define PNG_MAGIC "\x89PNG"

enum {
    ORIENTATION_TAG = 0x112,
    /* Of one chunk that is not pixels, and of all of them, once inflated. */
    PNG_CHUNK_BYTES = 32 << 20,
};

bool td_is_image_file(td_string file) {
    return td_text_starts(file, JPEG_MAGIC) || td_text_starts(file, PNG_MAGIC);
}

/* 0 past the end. */
static size_t read_number(td_string bytes, size_t at, size_t size, bool is_big_endian) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= bytes.size; i++)
        value = value << 8 | (uint8_t)bytes.data[at + (is_big_endian ? i : size - 1 - i)];
    return value;
}

/* EXIF data is a TIFF file, whose first directory has entries of 12 bytes. */
static int exif_orientation(td_string tiff) {
    bool is_big = td_text_starts(tiff, "MM");
    size_t directory = read_number(tiff, 4, 4, is_big);
    size_t count = read_number(tiff, directory, 2, is_big);
    for (size_t at = directory + 2; count-- && at < tiff.size; at += 12) {
        size_t value = read_number(tiff, at + 8, 2, is_big);
        if (read_number(tiff, at, 2, is_big) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

static int jpeg_orientation(td_string file) {
    const size_t app1 = 0xffe1, start_of_scan = 0xffda, padding = 0xffff;
    for (size_t at = 2, marker; (marker = read_number(file, at, 2, true)) > 0xff00;) {
        size_t length = read_number(file, at + 2, 2, true);
        if (marker == start_of_scan)
            break;
        if (marker == app1 && length >= 8 && at + 2 + length <= file.size &&
            memcmp(file.data + at + 4, "Exif\0", 6) == 0)
            return exif_orientation((td_string){file.data + at + 10, length - 8});
        at += marker == padding ? 1 : 2 + length;
    }
    return 1;
}

static td_status check_size(const td_image *image, const td_image_wish *wish, td_error *error) {
    if (image->height * image->width <= wish->pixel_limit)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "the image has %zu by %zu pixels; the limit is %zu (--max-image-pixels)",
                   image->width, image->height, wish->pixel_limit);
}

/* From four bytes a pixel, in place. Grey is luma as JPEG defines it. */
static void keep_channels(td_image *image, size_t channels) {
    uint8_t *out = image->pixels;
    const uint8_t *in = out, *end = in + 4 * image->height * image->width;
    for (; channels < 4 && in < end; in += 4, out += channels) {
        if (channels == 1)
            *out = (uint8_t)((19595 * in[0] + 38470 * in[1] + 7471 * in[2] + 32768) >> 16);
        else
            memmove(out, in, 3);
    }
}

/* JPEG files store each ink inverted. */
static void inks_to_colours(td_image *image) {
    uint8_t *end = image->pixels + 4 * image->height * image->width;
    for (uint8_t *pixel = image->pixels; pixel < end; pixel += 4) {
        for (int i = 0; i < 3; i++)
            pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

/* The decoder can average blocks of up to 8 by 8 and saves time by it. Stopping at twice the final
 * size keeps the result close to the area average of the whole image. */
static void shrink_while_decoding(td_image *image, const td_image_wish *wish) {
    bool is_sideways = td_image_is_sideways(image);
    size_t height = is_sideways ? wish->width : wish->height;
    size_t width = is_sideways ? wish->height : wish->width;
    size_t factor = 8;
    while (factor > 1 && (image->height / factor < 2 * height || image->width / factor < 2 * width))
        factor /= 2;
    image->height = td_divide_up(image->height, factor);
    image->width = td_divide_up(image->width, factor);
}

static td_status fail_jpeg(tjhandle decoder, td_error *error) {
    const char *message = tjGetErrorStr2(decoder);
    if (strcasestr(message, "memory"))
        return td_fail_memory(error);
    return td_fail(error, TD_INVALID, "the JPEG file cannot be read: %s", message);
}

/* Cameras write harmless oddities that the decoder warns of. Missing pixels are not among them. */
static bool is_harmless(tjhandle decoder) {
    const char *message = tjGetErrorStr2(decoder);
    return tjGetErrorCode(decoder) == TJERR_WARNING &&
           (strstr(message, "extraneous bytes") || strstr(message, "JFIF revision") ||
            strstr(message, "Invalid SOS parameters"));
}

static td_status read_jpeg(tjhandle decoder, td_string file, const td_image_wish *wish,
                           td_image *image, td_error *error) {
    const unsigned char *bytes = (const unsigned char *)file.data;
    int width = 0, height = 0, sampling, colours = TJCS_RGB;
    if (tjDecompressHeader3(decoder, bytes, file.size, &width, &height, &sampling, &colours) != 0 &&
        width < 1)
        return fail_jpeg(decoder, error);
    if (width < 1 || height < 1)
        return td_fail(error, TD_INVALID, "the JPEG file ends before its image begins");
    *image = (td_image){(size_t)height, (size_t)width, jpeg_orientation(file), NULL};
    TD_TRY(check_size(image, wish, error));
    if (wish->channels == 0)
        return TD_OK;
    shrink_while_decoding(image, wish);
    bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
    int format = has_inks              ? TJPF_CMYK
                 : wish->channels == 1 ? TJPF_GRAY
                 : wish->channels == 3 ? TJPF_RGB
                                       : TJPF_RGBA;
    if (!(image->pixels =
              td_alloc_padded(image->height * image->width * (size_t)tjPixelSize[format])))
        return td_fail_memory(error);
    /* A fatal error after a warning is reported as a warning, so no old bytes may be left. */
    memset(image->pixels, 0, image->height * image->width * (size_t)tjPixelSize[format]);
    if (tjDecompress2(decoder, bytes, file.size, image->pixels, (int)image->width, 0,
                      (int)image->height, format, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) != 0 &&
        !is_harmless(decoder))
        return fail_jpeg(decoder, error);
    if (has_inks) {
        inks_to_colours(image);
        keep_channels(image, wish->channels);
    }
    return TD_OK;
}

static td_status png_status(int code, td_error *error) {
    if (code == SPNG_OK)
        return TD_OK;
    if (code == SPNG_EMEM)
        return td_fail_memory(error);
    return td_fail(error, TD_INVALID, "the PNG file cannot be read: %s", spng_strerror(code));
}

static td_status read_png(spng_ctx *decoder, td_string file, const td_image_wish *wish,
                          td_image *image, td_error *error) {
    struct spng_ihdr header;
    struct spng_exif exif;
    TD_TRY(png_status(spng_set_png_buffer(decoder, file.data, file.size), error));
    TD_TRY(png_status(spng_set_chunk_limits(decoder, PNG_CHUNK_BYTES, PNG_CHUNK_BYTES), error));
    TD_TRY(png_status(spng_get_ihdr(decoder, &header), error));
    *image = (td_image){header.height, header.width, 1, NULL};
    TD_TRY(check_size(image, wish, error));
    int found = spng_get_exif(decoder, &exif);
    TD_TRY(png_status(found == SPNG_ECHUNKAVAIL ? SPNG_OK : found, error));
    if (found == SPNG_OK)
        image->orientation = exif_orientation((td_string){exif.data, exif.length});
    if (wish->channels == 0)
        return TD_OK;
    bool is_rgb = wish->channels == 3;
    size_t bytes = image->height * image->width * (is_rgb ? 3 : 4);
    if (!(image->pixels = td_alloc_padded(bytes)))
        return td_fail_memory(error);
    TD_TRY(png_status(spng_decode_image(decoder, image->pixels, bytes,
                                        is_rgb ? SPNG_FMT_RGB8 : SPNG_FMT_RGBA8,
                                        is_rgb ? 0 : SPNG_DECODE_TRNS),
                      error));
    if (!is_rgb)
        keep_channels(image, wish->channels);
    return TD_OK;
}

td_status td_image_file_read(td_string file, const td_image_wish *wish, td_image *image,
                             td_error *error) {
    *image = (td_image){0};
    td_status status;
    if (td_is_image_file(file) && file.size > 8 && !memchr(file.data, 0, file.size)) {
        status = td_fail(error, TD_INVALID,
                         "the image file has lost its zero bytes, as if sent as text (curl needs "
                         "--data-binary, not -d)");
    } else if (td_text_starts(file, JPEG_MAGIC)) {
        tjhandle decoder = tjInitDecompress();
        if (!decoder)
            return td_fail_memory(error);
        status = read_jpeg(decoder, file, wish, image, error);
        tjDestroy(decoder);
    } else if (td_text_starts(file, PNG_MAGIC)) {
        spng_ctx *decoder = spng_ctx_new(0);
        if (!decoder)
            return td_fail_memory(error);
        status = read_png(decoder, file, wish, image, error);
        spng_ctx_free(decoder);
    } else {
        status = td_fail(error, TD_INVALID,
                         "expected a JPEG or PNG file, but these %zu bytes start as neither (curl "
                         "needs --data-binary @FILE, and JSON needs {\"b64\": ...})",
                         file.size);
    }
    return status;
}
