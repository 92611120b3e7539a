/* WebP files, by libwebp. An animation gives its first frame, on a black canvas that is
 * transparent if the file says that it has alpha. */
#include <webp/decode.h>

#include "media/image/decoders.h"

enum { FILE_HEADER_BYTES = 12, CHUNK_HEADER_BYTES = 8, FRAME_HEADER_BYTES = 16 };
enum { LOSSY = 1 }; /* Of WebPBitstreamFeatures' format. */

bool td_is_webp(td_string file) {
    return file.size >= FILE_HEADER_BYTES && td_text_starts(file, "RIFF") &&
           td_text_starts(td_text_after(file, 8), "WEBP");
}

static td_string find_chunk(td_string file, const char *type) {
    for (size_t at = FILE_HEADER_BYTES; at + CHUNK_HEADER_BYTES <= file.size;) {
        size_t size = td_image_number(file, at + 4, 4, false);
        bool is_wanted = td_text_starts(td_text_after(file, at), type);
        at += CHUNK_HEADER_BYTES;
        if (size > file.size - at)
            break;
        if (is_wanted)
            return (td_string){file.data + at, size};
        at += size + size % 2;
    }
    return td_text("");
}

static td_status check(VP8StatusCode code, td_error *error) {
    if (code == VP8_STATUS_OK)
        return TD_OK;
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return td_fail_memory(error);
    return td_fail(error, TD_INVALID, "the WebP file cannot be read: it is %s",
                   code == VP8_STATUS_NOT_ENOUGH_DATA ? "cut short" : "damaged");
}

static td_status read_features(td_string bytes, WebPBitstreamFeatures *features, td_error *error) {
    return check(WebPGetFeatures((const uint8_t *)bytes.data, bytes.size, features), error);
}

/* Decodes a still image into its place. */
static td_status read_frame(td_string bytes, size_t left, size_t top, size_t channels,
                            td_image *image, td_error *error) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return td_fail(error, TD_SYSTEM, "libwebp is not the version that tensord was built for");
    TD_TRY(read_features(bytes, &config.input, error));
    size_t width = (size_t)config.input.width, height = (size_t)config.input.height;
    if (left + width > image->width || top + height > image->height)
        return check(VP8_STATUS_BITSTREAM_ERROR, error);
    size_t stride = image->width * channels, offset = top * stride + left * channels;
    config.output.colorspace = channels == 3 ? MODE_RGB : MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){image->pixels + offset, (int)stride, image->height * stride - offset};
    /* It keeps some rows, and all of a lossless image or of a plane of alpha, which is one too. */
    size_t per_pixel = config.input.format != LOSSY ? 4 : config.input.has_alpha ? 5 : 0;
    size_t own_bytes = width * (height * per_pixel + 256);
    TD_TRY(td_decoder_reserve(own_bytes, error));
    VP8StatusCode code = WebPDecode((const uint8_t *)bytes.data, bytes.size, &config);
    td_decoder_release(own_bytes);
    return check(code, error);
}

static td_status read_first_frame(td_string file, bool has_alpha, size_t channels, td_image *image,
                                  td_error *error) {
    td_string frame = find_chunk(file, "ANMF");
    if (frame.size < FRAME_HEADER_BYTES)
        return check(VP8_STATUS_NOT_ENOUGH_DATA, error);
    size_t bytes = image->width * image->height * channels;
    memset(image->pixels, 0, bytes);
    for (size_t alpha = 3; channels == 4 && !has_alpha && alpha < bytes; alpha += 4)
        image->pixels[alpha] = 255;
    return read_frame(td_text_after(frame, FRAME_HEADER_BYTES),
                      2 * td_image_number(frame, 0, 3, false),
                      2 * td_image_number(frame, 3, 3, false), channels, image, error);
}

td_status td_webp_read(td_string file, const td_image_wish *wish, td_image *image,
                       td_error *error) {
    WebPBitstreamFeatures features;
    TD_TRY(read_features(file, &features, error));
    image->width = (size_t)features.width;
    image->height = (size_t)features.height;
    image->orientation = td_exif_orientation(find_chunk(file, "EXIF"));
    TD_TRY(td_image_check_size(image, wish, error));
    if (!wish->channels)
        return TD_OK;
    size_t channels = wish->channels == 3 ? 3 : 4;
    TD_TRY(td_image_allocate(image, channels, error));
    TD_TRY(features.has_animation
               ? read_first_frame(file, features.has_alpha, channels, image, error)
               : read_frame(file, 0, 0, channels, image, error));
    if (wish->channels == 1)
        td_image_keep_channels(image, 1);
    return TD_OK;
}
