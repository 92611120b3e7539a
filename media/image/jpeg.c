/* JPEG files, by libjpeg-turbo. Where data is missing or damaged it only warns, and makes up grey
 * pixels, so every warning is judged here. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include <jerror.h> /* Its codes depend on the options that jpeglib.h defines. */

#include "base/memory.h"
#include "base/text.h"
#include "media/image/decoders.h"

enum {
    /* Each scan is a pass over the whole image, however few bytes it has. */
    MOST_SCANS = 500,
    ROWS_AT_ONCE = 16,
    /* At most, for the rows that the library keeps of each component. */
    BYTES_PER_COLUMN = 48,
    /* That are decoded whole for a filter that does not average. It admits a phone's usual 12. */
    MOST_SAMPLED_PIXELS = 16 << 20,
};

/* The library leaves this type to its memory manager: all the coefficients of one component, which
 * a file of several scans needs at once. */
struct jvirt_barray_control {
    JBLOCKROW *rows;
    size_t width, height;
};

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape; /* Taken with `error` set. */
    td_error *error;
    td_string exif;
    bool ran_out; /* The file ended before its end marker. */
    int most_scans;
    struct jvirt_barray_control arrays[MAX_COMPONENTS];
    JBLOCKROW blocks; /* Behind all of those. */
    size_t array_count, reserved_bytes;
} decoder;

static td_status fail_cut_short(td_error *error) {
    return td_fail(error, TD_INVALID, "the JPEG file is cut short: it ends before its image does");
}

static void on_error(j_common_ptr jpeg) {
    decoder *self = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        (void)td_fail_memory(self->error);
    else if (self->ran_out)
        (void)fail_cut_short(self->error);
    else
        td_error_set(self->error, TD_INVALID, "the JPEG file cannot be read: %s", message);
    longjmp(self->escape, 1);
}

static void on_message(j_common_ptr jpeg, int level) {
    if (level >= 0) /* A trace. */
        return;
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF: /* It reads ahead, and warns again if it needs what is not there. */
        ((decoder *)jpeg->client_data)->ran_out = true;
        break;
    case JWRN_ADOBE_XFORM: /* Cameras write these oddities, which lose no pixel. */
    case JWRN_EXTRANEOUS_DATA:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
        break;
    default:
        on_error(jpeg);
    }
}

static void on_progress(j_common_ptr jpeg) {
    decoder *self = jpeg->client_data;
    if (self->jpeg.input_scan_number <= self->most_scans)
        return;
    td_error_set(self->error, TD_INVALID, "the JPEG file has more than %d scans", self->most_scans);
    longjmp(self->escape, 1);
}

static jvirt_barray_ptr on_array_request(j_common_ptr jpeg, int pool, boolean is_zeroed,
                                         JDIMENSION width, JDIMENSION height, JDIMENSION window) {
    (void)pool;
    (void)is_zeroed;
    (void)window;
    decoder *self = jpeg->client_data;
    if (self->array_count == MAX_COMPONENTS)
        ERREXIT(jpeg, JERR_VIRTUAL_BUG);
    self->arrays[self->array_count] = (struct jvirt_barray_control){NULL, width, height};
    return &self->arrays[self->array_count++];
}

/* The coefficients are by far its largest memory, so they come from ours, which is reserved. */
static void on_arrays_needed(j_common_ptr jpeg) {
    decoder *self = jpeg->client_data;
    size_t block_count = 0, row_count = 0;
    for (size_t i = 0; i < self->array_count; i++) {
        block_count += self->arrays[i].width * self->arrays[i].height;
        row_count += self->arrays[i].height;
    }
    size_t bytes = block_count * sizeof(JBLOCK);
    if (!(self->blocks = td_alloc_padded(bytes + row_count * sizeof(JBLOCKROW))))
        ERREXIT1(jpeg, JERR_OUT_OF_MEMORY, 0);
    JBLOCKROW next = self->blocks, *row = (JBLOCKROW *)(next + block_count);
    for (size_t i = 0; next && i < self->array_count; i++) {
        struct jvirt_barray_control *array = &self->arrays[i];
        memset(next, 0, array->width * array->height * sizeof(JBLOCK));
        array->rows = row;
        for (size_t y = 0; y < array->height; y++, next += array->width)
            *row++ = next;
    }
}

static JBLOCKARRAY on_array_access(j_common_ptr jpeg, jvirt_barray_ptr array, JDIMENSION first,
                                   JDIMENSION count, boolean is_written) {
    (void)is_written;
    if ((size_t)first + count > array->height)
        ERREXIT(jpeg, JERR_BAD_VIRTUAL_ACCESS);
    return array->rows + first;
}

/* The whole file is in memory, so the segment is viewed where it lies. */
static boolean on_app1(j_decompress_ptr jpeg) {
    decoder *self = jpeg->client_data;
    td_string rest = {(const char *)jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer};
    size_t length = TD_MAX(td_image_number(rest, 0, 2, true), 2);
    if (length <= rest.size && !self->exif.size) {
        td_string segment = {rest.data + 2, length - 2};
        if (td_exif_has_prefix(segment))
            self->exif = segment;
    }
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

/* Zeros are valid codes, so those that fill up an unfinished download would decode as pixels. Only
 * the zero that escapes a byte of 0xff is surely data. */
static size_t size_without_padding(td_string file) {
    size_t size = file.size;
    while (size > 1 && file.data[size - 1] == 0)
        size--;
    return size + (size < file.size && file.data[size - 1] == '\xff');
}

/* A cut between two scans draws no warning, and nor does any cut in arithmetic coding. */
static bool is_complete(const decoder *self) {
    const struct jpeg_decompress_struct *jpeg = &self->jpeg;
    for (int c = 0; c < jpeg->num_components; c++) {
        if (!jpeg->comp_info[c].quant_table) /* No scan had this component. */
            return false;
        for (int i = 0; self->ran_out && jpeg->progressive_mode && i < DCTSIZE2; i++)
            if (jpeg->coef_bits[c][i] != 0)
                return false;
    }
    return !(self->ran_out && jpeg->arith_code);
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
 * size keeps the result close to that of the whole image. A filter that takes the blur of those
 * blocks back out is nearly as close at one and a half times. One that only samples pixels would
 * give others at any reduction. */
static unsigned shrink_factor(const td_image *image, const td_image_wish *wish) {
    bool only_samples = wish->filter == TD_SAMPLE_LINEAR || wish->filter == TD_SAMPLE_NEAREST;
    if (only_samples && image->width * image->height <= MOST_SAMPLED_PIXELS)
        return 1;
    bool is_sideways = td_image_is_sideways(image);
    size_t height = is_sideways ? wish->resized.width : wish->resized.height;
    size_t width = is_sideways ? wish->resized.height : wish->resized.width;
    size_t halves = td_filter_undoes_blocks(wish->filter) ? 3 : 4;
    unsigned factor = 8;
    while (factor > 1 && (image->height / factor * 2 < halves * height ||
                          image->width / factor * 2 < halves * width))
        factor /= 2;
    return factor;
}

/* By default it may be larger than other images, as long as what is decoded is not. */
static td_status check_size(const td_image *image, const td_image_wish *wish, td_error *error) {
    size_t factor = wish->channels ? shrink_factor(image, wish) : 8;
    td_image_wish bound = *wish;
    if (!bound.pixel_limit && factor > 1)
        bound.pixel_limit = TD_USUAL_JPEG_PIXELS;
    return td_image_check_size(image, &bound, error);
}

static td_status read_pixels(decoder *self, const td_image_wish *wish, td_image *image) {
    j_decompress_ptr jpeg = &self->jpeg;
    bool has_inks = jpeg->jpeg_color_space == JCS_CMYK || jpeg->jpeg_color_space == JCS_YCCK;
    jpeg->out_color_space = has_inks              ? JCS_CMYK
                            : wish->channels == 1 ? JCS_GRAYSCALE
                            : wish->channels == 3 ? JCS_RGB
                                                  : JCS_EXT_RGBA;
    jpeg->scale_num = 1;
    image->reduction = jpeg->scale_denom = shrink_factor(image, wish);
    self->most_scans /=
        (int)TD_CLAMP(td_divide_up(image->width * image->height, TD_USUAL_PIXELS), 1, 4);
    size_t own_bytes = image->width * (size_t)jpeg->num_components * BYTES_PER_COLUMN;
    TD_TRY(td_decoder_reserve(own_bytes, self->error));
    self->reserved_bytes = own_bytes;
    jpeg_calc_output_dimensions(jpeg);
    image->height = jpeg->output_height;
    image->width = jpeg->output_width;
    size_t row_bytes = image->width * (size_t)jpeg->output_components;
    TD_TRY(td_image_allocate(image, (size_t)jpeg->output_components, self->error));
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < image->height) {
        JSAMPROW rows[ROWS_AT_ONCE];
        size_t count = TD_MIN(image->height - jpeg->output_scanline, ROWS_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            rows[i] = image->pixels + (jpeg->output_scanline + i) * row_bytes;
        jpeg_read_scanlines(jpeg, rows, (JDIMENSION)count);
    }
    if (!is_complete(self))
        return fail_cut_short(self->error);
    if (has_inks) {
        inks_to_colours(image);
        td_image_keep_channels(image, wish->channels);
    }
    return TD_OK;
}

static td_status decode(decoder *self, td_string file, const td_image_wish *wish, td_image *image) {
    if (setjmp(self->escape))
        return self->error->status;
    j_decompress_ptr jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->mem->request_virt_barray = on_array_request;
    jpeg->mem->realize_virt_arrays = on_arrays_needed;
    jpeg->mem->access_virt_barray = on_array_access;
    jpeg->progress = &self->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, size_without_padding(file));
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(jpeg, TRUE);
    image->height = jpeg->image_height;
    image->width = jpeg->image_width;
    image->orientation = td_exif_orientation(self->exif);
    TD_TRY(check_size(image, wish, self->error));
    return wish->channels ? read_pixels(self, wish, image) : TD_OK;
}

td_status td_jpeg_read(td_string file, const td_image_wish *wish, td_image *image,
                       td_error *error) {
    decoder self = {
        .most_scans = MOST_SCANS, .progress.progress_monitor = on_progress, .error = error};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    td_status status = decode(&self, file, wish, image);
    jpeg_destroy_decompress(&self.jpeg);
    free(self.blocks);
    td_decoder_release(self.reserved_bytes);
    return status;
}
