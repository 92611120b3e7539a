#include "media/image/image_file.h"

#include "base/text.h"
#include "media/image/decoders.h"

typedef struct format {
    const char *magic;
    td_status (*read)(td_string file, const td_image_wish *wish, td_image *image, td_error *error);
} format;

static const format formats[] = {
    {"\xff\xd8\xff", td_jpeg_read},
    {"\x89PNG", td_png_read},
};

static const format *format_of(td_string file) {
    for (size_t i = 0; i < TD_COUNT_OF(formats); i++)
        if (td_text_starts(file, formats[i].magic))
            return &formats[i];
    return NULL;
}

bool td_is_image_file(td_string file) {
    return format_of(file) != NULL;
}

td_status td_image_file_read(td_string file, const td_image_wish *wish, td_image *image,
                             td_error *error) {
    *image = (td_image){0};
    const format *found = format_of(file);
    if (!found)
        return td_fail(error, TD_INVALID,
                       "expected a JPEG or PNG file, but these %zu bytes start as neither (curl "
                       "needs --data-binary @FILE, and JSON needs {\"b64\": ...})",
                       file.size);
    if (file.size > 8 && !memchr(file.data, 0, file.size))
        return td_fail(error, TD_INVALID,
                       "the image file has lost its zero bytes, as if sent as text (curl needs "
                       "--data-binary, not -d)");
    return found->read(file, wish, image, error);
}
