/* BMP files: rows of pixels behind a header, perhaps in runs. Every byte is read through a view
 * whose size has been checked. */
#include "base/memory.h"
#include "media/image/decoders.h"

enum { FILE_HEADER_BYTES = 14, CORE_HEADER_BYTES = 12, INFO_HEADER_BYTES = 40, OS2_BYTES = 64 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, BIT_FIELDS, ALPHA_BIT_FIELDS = 6 };
enum { END_OF_ROW, END_OF_IMAGE, MOVE };

typedef struct bitmap {
    size_t header_bytes, bits, compression;
    bool is_top_down;
    uint32_t masks[4];
    uint8_t palette[256][4];
    td_string data;
} bitmap;

static size_t number(td_string file, size_t at, size_t size) {
    return td_image_number(file, at, size, false);
}

/* Its magic is two letters, which a text may well begin with. */
bool td_is_bmp(td_string file) {
    size_t size = number(file, FILE_HEADER_BYTES, 4);
    return td_text_starts(file, "BM") &&
           (size == CORE_HEADER_BYTES || (size >= INFO_HEADER_BYTES && size <= 124));
}

static td_status fail_cut_short(td_error *error) {
    return td_fail(error, TD_INVALID, "the BMP file is cut short: it ends before its image does");
}

static bool is_known(const bitmap *self) {
    size_t bits = self->bits;
    if (self->compression == RUNS_OF_8 || self->compression == RUNS_OF_4)
        return bits == (self->compression == RUNS_OF_8 ? 8 : 4);
    if (self->compression == BIT_FIELDS || self->compression == ALPHA_BIT_FIELDS)
        return self->header_bytes != OS2_BYTES && (bits == 16 || bits == 24 || bits == 32);
    return self->compression == PLAIN && bits && bits <= 32 && (bits == 24 || !(bits & (bits - 1)));
}

static td_status read_header(bitmap *self, td_string file, td_image *image, td_error *error) {
    self->header_bytes = number(file, FILE_HEADER_BYTES, 4);
    if (file.size < FILE_HEADER_BYTES + self->header_bytes)
        return fail_cut_short(error);
    bool is_core = self->header_bytes == CORE_HEADER_BYTES;
    int64_t width = (int32_t)number(file, 18, is_core ? 2 : 4);
    int64_t height = (int32_t)(is_core ? number(file, 20, 2) : number(file, 22, 4));
    self->bits = number(file, is_core ? 24 : 28, 2);
    self->compression = is_core ? PLAIN : number(file, 30, 4);
    self->is_top_down = height < 0;
    if (width <= 0 || height == 0)
        return td_fail(error, TD_INVALID, "the BMP file has no pixels");
    if (!is_known(self))
        return td_fail(error, TD_INVALID,
                       "the BMP file has %zu bits a pixel and compression %zu, which cannot be "
                       "read; save it uncompressed, or as PNG",
                       self->bits, self->compression);
    image->width = (size_t)width;
    image->height = (size_t)(height < 0 ? -height : height);
    return TD_OK;
}

/* They follow the first 40 bytes of the header, whether or not it counts them. Gives their end. */
static size_t read_masks(bitmap *self, td_string file) {
    static const uint32_t narrow[4] = {0x7c00, 0x3e0, 0x1f}, wide[4] = {0xff0000, 0xff00, 0xff};
    memcpy(self->masks, self->bits == 16 ? narrow : wide, sizeof self->masks);
    if (self->compression < BIT_FIELDS)
        return 0;
    size_t at = FILE_HEADER_BYTES + INFO_HEADER_BYTES;
    size_t count = self->header_bytes >= 56 || self->compression == ALPHA_BIT_FIELDS ? 4 : 3;
    uint32_t given[4] = {0};
    for (size_t i = 0; i < count; i++, at += 4)
        given[i] = (uint32_t)number(file, at, 4);
    if (given[0] | given[1] | given[2])
        memcpy(self->masks, given, sizeof given);
    return at;
}

static td_status find_data(bitmap *self, td_string file, td_error *error) {
    size_t masks_end = read_masks(self, file);
    size_t at = TD_MAX(FILE_HEADER_BYTES + self->header_bytes, masks_end);
    bool is_core = self->header_bytes == CORE_HEADER_BYTES;
    size_t offset = number(file, 10, 4), entry_bytes = is_core ? 3 : 4;
    size_t most = self->bits <= 8 ? (size_t)1 << self->bits : 0;
    size_t colours = is_core ? 0 : number(file, 46, 4);
    colours = colours && colours < most ? colours : most;
    if (offset > at) /* Otherwise its writer left the palette out of the count. */
        colours = TD_MIN(colours, (offset - at) / entry_bytes);
    for (size_t i = 0; i < TD_COUNT_OF(self->palette); i++) {
        size_t colour = i < colours ? number(file, at + i * entry_bytes, 3) : 0;
        memcpy(self->palette[i],
               (uint8_t[]){(uint8_t)(colour >> 16), (uint8_t)(colour >> 8), (uint8_t)colour, 255},
               4);
    }
    offset = TD_MAX(offset, at + colours * entry_bytes);
    if (offset > file.size)
        return fail_cut_short(error);
    self->data = td_text_after(file, offset);
    return TD_OK;
}

static uint8_t *row_of(const bitmap *self, const td_image *image, size_t y) {
    return image->pixels + 4 * image->width * (self->is_top_down ? y : image->height - 1 - y);
}

static void read_field(const uint8_t *in, size_t size, uint32_t mask, size_t width, uint8_t *out) {
    int shift = mask ? __builtin_ctz(mask) : 0;
    uint64_t most = mask >> shift;
    if (!mask) {
        for (size_t x = 0; x < width; x++)
            out[4 * x] = 255;
    } else if (most == 255 && shift % 8 == 0 && (size_t)shift / 8 < size) {
        for (size_t x = 0; x < width; x++)
            out[4 * x] = in[x * size + (size_t)shift / 8];
    } else {
        for (size_t x = 0; x < width; x++) {
            uint32_t pixel = 0;
            for (size_t i = 0; i < size; i++)
                pixel |= (uint32_t)in[x * size + i] << 8 * i;
            out[4 * x] = (uint8_t)((uint64_t)((pixel & mask) >> shift) * 255 / most);
        }
    }
}

static size_t index_at(const uint8_t *in, size_t x, size_t bits) {
    return in[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1u << bits) - 1);
}

static size_t row_bytes(const bitmap *self, const td_image *image) {
    return td_divide_up(image->width * self->bits, 8);
}

static void read_rows(const bitmap *self, td_image *image) {
    size_t stride = td_round_up(row_bytes(self, image), 4);
    for (size_t y = 0; y < image->height; y++) {
        const uint8_t *in = (const uint8_t *)self->data.data + y * stride;
        uint8_t *out = row_of(self, image, y);
        for (size_t x = 0; self->bits <= 8 && x < image->width; x++)
            memcpy(out + 4 * x, self->palette[index_at(in, x, self->bits)], 4);
        for (size_t channel = 0; self->bits > 8 && channel < 4; channel++)
            read_field(in, self->bits / 8, self->masks[channel], image->width, out + channel);
    }
}

/* Pixels that the runs skip have the first colour, and those past a row's end are dropped. */
static td_status read_runs(const bitmap *self, td_image *image, td_error *error) {
    for (size_t i = 0; i < image->width * image->height; i++)
        memcpy(image->pixels + 4 * i, self->palette[0], 4);
    const uint8_t *at = (const uint8_t *)self->data.data, *end = at + self->data.size;
    size_t x = 0, y = 0;
    while (y < image->height && (y + 1 < image->height || x < image->width)) {
        if (end - at < 2)
            return fail_cut_short(error);
        bool repeats = at[0] != 0;
        size_t code = at[1], count = repeats ? at[0] : code;
        const uint8_t *indices = at + (repeats ? 1 : 2);
        size_t more = repeats || code < MOVE ? 0
                      : code == MOVE         ? 2
                                             : td_round_up(td_divide_up(count * self->bits, 8), 2);
        if ((size_t)(end - at) < 2 + more)
            return fail_cut_short(error);
        at += 2 + more;
        if (!repeats && code == END_OF_IMAGE)
            break;
        if (!repeats && code <= MOVE) {
            x = code == MOVE ? x + indices[0] : 0;
            y += code == MOVE ? indices[1] : 1;
            continue;
        }
        for (size_t i = 0; i < count && x < image->width; i++, x++)
            memcpy(row_of(self, image, y) + 4 * x,
                   self->palette[index_at(indices, repeats ? i % (8 / self->bits) : i, self->bits)],
                   4);
    }
    return TD_OK;
}

td_status td_bmp_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error) {
    bitmap self;
    TD_TRY(read_header(&self, file, image, error));
    TD_TRY(td_image_check_size(image, wish, error));
    if (!wish->channels)
        return TD_OK;
    TD_TRY(find_data(&self, file, error));
    bool has_runs = self.compression == RUNS_OF_8 || self.compression == RUNS_OF_4;
    size_t bytes = row_bytes(&self, image);
    if (!has_runs && (self.data.size < bytes ||
                      (self.data.size - bytes) / td_round_up(bytes, 4) < image->height - 1))
        return fail_cut_short(error);
    TD_TRY(td_image_allocate(image, 4, error));
    if (has_runs)
        TD_TRY(read_runs(&self, image, error));
    else
        read_rows(&self, image);
    td_image_keep_channels(image, wish->channels);
    return TD_OK;
}
