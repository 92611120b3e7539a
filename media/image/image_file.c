#include "media/image/image_file.h"

#include "base/text.h"
#include "media/image/decoders.h"

typedef struct format {
    const char *name;
    const char *magic; /* Or else a test. */
    bool (*matches)(td_string file);
    /* NULL for a format that cannot be read. */
    td_status (*read)(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
} format;

/* An ISO media file opens with a box that lists its brands. */
static bool has_brand(td_string file, const char *brands) {
    enum { MOST_BYTES = 256 };
    size_t end = TD_MIN(td_image_number(file, 0, 4, true), file.size);
    if (end < 12 || end > MOST_BYTES || !td_text_starts(td_text_after(file, 4), "ftyp"))
        return false;
    for (size_t at = 8; at + 4 <= end; at += 4)
        if (td_text_choice(brands, (td_string){file.data + at, 4}) >= 0)
            return true;
    return false;
}

static bool is_avif(td_string file) {
    return has_brand(file, "avif|avis");
}

static bool is_heic(td_string file) {
    return has_brand(file, "heic|heix|heim|heis|hevc|hevx|mif1|msf1");
}

static bool is_tiff(td_string file) {
    size_t start = td_image_number(file, 0, 4, true);
    return start == 0x49492a00 || start == 0x4d4d002a;
}

static bool is_jpeg_xl(td_string file) {
    return td_text_starts(file, "\xff\x0a") || td_image_number(file, 0, 8, true) == 0xc4a584c20;
}

static const format formats[] = {
    {"JPEG", "\xff\xd8\xff", .read = td_jpeg_read},
    {"PNG", "\x89PNG", .read = td_png_read},
    {"WebP", .matches = td_is_webp, .read = td_webp_read},
    {"GIF", "GIF87a", .read = td_gif_read},
    {"GIF", "GIF89a", .read = td_gif_read},
    {"BMP", .matches = td_is_bmp, .read = td_bmp_read},
    {"AVIF", .matches = is_avif},
    {"HEIC", .matches = is_heic},
    {"TIFF", .matches = is_tiff},
    {"JPEG XL", .matches = is_jpeg_xl},
};

static const format *format_of(td_string file) {
    for (const format *at = formats; at < formats + TD_COUNT_OF(formats); at++)
        if (at->magic ? td_text_starts(file, at->magic) : at->matches(file))
            return at;
    return NULL;
}

static bool url_starts(td_string text, const char *prefix) {
    text = td_text_trim(td_text_without_bom(text));
    text.size = TD_MIN(text.size, strlen(prefix));
    return td_text_is_like(text, prefix);
}

bool td_is_image_file(td_string file) {
    return format_of(file) != NULL;
}

static td_status refuse(td_string file, const format *found, td_error *error) {
    if (found)
        return td_fail(error, TD_INVALID,
                       "the image is %s, which cannot be read; convert it to " TD_IMAGE_FORMATS,
                       found->name);
    if (url_starts(file, "http://") || url_starts(file, "https://"))
        return td_fail(error, TD_INVALID,
                       "the server never fetches a URL; send the image itself, or a data: URL");
    return td_fail(error, TD_INVALID,
                   "expected a " TD_IMAGE_FORMATS " file, but these %zu bytes start as none (curl "
                   "needs --data-binary @FILE, and JSON needs {\"b64\": ...} or a data: URL)",
                   file.size);
}

td_status td_image_file_read(td_string file, const td_image_wish *wish, td_image *image,
                             td_error *error) {
    *image = (td_image){.orientation = 1, .reduction = 1};
    const format *found = format_of(file);
    if (!found || !found->read)
        return refuse(file, found, error);
    if (file.size > 8 && !memchr(file.data, 0, file.size))
        return td_fail(error, TD_INVALID,
                       "the image file has lost its zero bytes, as if sent as text (curl needs "
                       "--data-binary, not -d)");
    return found->read(file, wish, image, error);
}
