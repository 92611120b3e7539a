/* A mask as a PNG file, by libpng. It is made a row at a time, so only the file is ever whole. */
#include <png.h>
#include <zlib.h>

#include "media/answers/mask.h"

enum { COLOURS = 256 };

typedef struct writer {
    td_mask *mask;
    const td_string *labels;
    size_t label_count;
    td_pool *pool;
    uint8_t *row;
    bool occurs[COLOURS];
} writer;

/* With arguments that are always valid, only memory can fail. */
static void on_error(png_structp png, const char *message) {
    (void)message;
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

static void on_write(png_structp png, png_bytep bytes, size_t size) {
    td_buffer *out = png_get_io_ptr(png);
    td_buffer_append(out, bytes, size);
    if (out->failed)
        png_longjmp(png, 1);
}

static void on_flush(png_structp png) {
    (void)png;
}

/* Pascal VOC's colours: the bits of the class are dealt to red, green and blue from the top. */
static void set_palette(png_structp png, png_infop info) {
    png_color palette[COLOURS];
    for (unsigned index = 0; index < COLOURS; index++) {
        png_byte channels[3] = {0};
        for (unsigned bit = 0; bit < 8; bit++)
            channels[bit % 3] |= (png_byte)((index >> bit & 1) << (7 - bit / 3));
        palette[index] = (png_color){channels[0], channels[1], channels[2]};
    }
    png_set_PLTE(png, info, palette, COLOURS);
}

static void set_legend(png_structp png, png_infop info, const writer *self) {
    for (size_t index = 0; index < TD_UNSEEN_CLASS; index++) {
        if (!self->occurs[index])
            continue;
        td_string label = index < self->label_count ? self->labels[index] : td_text("");
        png_text text = {.compression = PNG_ITXT_COMPRESSION_NONE,
                         .key = td_pool_format(self->pool, "class %zu", index),
                         .text = td_pool_string(self->pool, label.data, label.size)};
        if (!text.key || !text.text)
            png_longjmp(png, 1);
        png_set_text(png, info, &text, 1);
    }
}

static void write_file(png_structp png, png_infop info, writer *self) {
    td_image_size size = self->mask->size;
    bool is_matte = self->mask->kind == TD_MASK_MATTE;
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png, info, (png_uint_32)size.width, (png_uint_32)size.height, 8,
                 is_matte ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_PALETTE, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (!is_matte)
        set_palette(png, info);
    /* A row mostly repeats the one above, which leaves runs of zeros. */
    png_set_filter(png, PNG_FILTER_TYPE_DEFAULT, PNG_FILTER_UP);
    png_set_compression_strategy(png, Z_RLE);
    png_set_check_for_invalid_index(png, 0);
    png_write_info(png, info);
    for (size_t y = 0; y < size.height; y++) {
        td_mask_row(self->mask, y, self->row);
        for (size_t x = 0; !is_matte && x < size.width; x++)
            self->occurs[self->row[x]] = true;
        png_write_row(png, self->row);
    }
    set_legend(png, info, self);
    png_write_end(png, info);
}

static bool try_to_write(png_structp png, png_infop info, writer *self) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    write_file(png, info, self);
    return true;
}

td_status td_mask_write_png(td_mask *mask, const td_string *labels, size_t label_count,
                            td_pool *pool, td_buffer *out, td_error *error) {
    writer self = {mask, labels, label_count, pool,
                   .row = TD_POOL_NEW(pool, uint8_t, mask->size.width)};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    png_set_write_fn(png, out, on_write, on_flush);
    bool is_written = self.row && info && try_to_write(png, info, &self);
    png_destroy_write_struct(&png, &info);
    return is_written ? TD_OK : td_fail_memory(error);
}
