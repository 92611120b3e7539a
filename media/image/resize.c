#include "media/image/resize.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/ops/resample/resample.h"
#include "engine/run/tier.h"

/* Rows that are resized before they are stored. Those of a sideways photo become columns, and this
 * many floats fill a cache line. */
enum { BAND = 16 };

/* One axis of the photo as it is stored. Only the part that shows in the frame is computed. */
typedef struct axis {
    td_filter filter;
    size_t source;       /* Decoded pixels. */
    double extent;       /* How many of those the photo spans. */
    size_t resized;      /* All of them, */
    size_t first, count; /* and those that show. */
    size_t start;        /* Of those in the frame, from whichever end is nearer its corner. */
    bool is_flipped;
    float sharpening;
} axis;

static td_filter filter_for(td_image_filter name, double shrinkage) {
    double stretch = fmax(shrinkage, 1);
    switch (name) {
    case TD_SAMPLE_AREA: /* A box of one pixel is the same as linear interpolation. */
        return (td_filter){TD_FILTER_AREA, .stretch = stretch};
    case TD_SAMPLE_LINEAR:
        return (td_filter){TD_FILTER_LINEAR, .stretch = 1};
    case TD_SAMPLE_NEAREST:
        return (td_filter){TD_FILTER_BOX, .stretch = 1};
    case TD_SAMPLE_LANCZOS:
        return (td_filter){TD_FILTER_LANCZOS, stretch, .exclude_outside = true};
    case TD_SAMPLE_BILINEAR:
        return (td_filter){TD_FILTER_LINEAR, stretch, .exclude_outside = true};
    case TD_SAMPLE_BICUBIC:
        return (td_filter){TD_FILTER_CUBIC, stretch, -0.5, .exclude_outside = true};
    case TD_SAMPLE_BOX:
        return (td_filter){TD_FILTER_BOX, stretch, .exclude_outside = true};
    case TD_SAMPLE_HAMMING:
        break;
    }
    return (td_filter){TD_FILTER_HAMMING, stretch, .exclude_outside = true};
}

static axis make_axis(const td_image *image, const td_framing *framing, td_image_filter filter,
                      bool is_across) {
    /* Bit N is set if orientation N reads the stored columns, or rows, backwards. */
    const unsigned flips_columns = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8;
    const unsigned flips_rows = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7;
    bool is_x = is_across != td_image_is_sideways(image);
    ptrdiff_t offset = is_x ? framing->left : framing->top;
    size_t room = is_x ? framing->frame.width : framing->frame.height;
    size_t whole = is_x ? framing->photo.width : framing->photo.height;
    axis self = {
        .source = is_across ? image->width : image->height,
        .resized = is_x ? framing->resized.width : framing->resized.height,
        .first = (size_t)TD_MAX(-offset, 0),
        .start = (size_t)TD_MAX(offset, 0),
        .is_flipped = (is_across ? flips_columns : flips_rows) >> image->orientation & 1,
    };
    self.count = TD_MIN(self.resized - self.first, room - self.start);
    if (self.is_flipped)
        self.first = self.resized - self.first - self.count;
    /* The last pixel of a reduced photo may lie partly outside it. */
    self.extent =
        filter == TD_SAMPLE_AREA ? (double)self.source : (double)whole / (double)image->reduction;
    self.filter = filter_for(filter, self.extent / (double)self.resized);
    /* Averaging N pixels spreads each with a variance of (1 - 1 / N^2) / 12 of the result's. */
    if (td_filter_undoes_blocks(filter))
        self.sharpening = (1 - 1 / (float)(image->reduction * image->reduction)) / 24;
    return self;
}

static size_t reach_of(const axis *self) {
    return td_filter_reach(&self->filter, self->source) + (self->sharpening > 0 ? 2 : 0);
}

/* Moves some of each weight out of its neighbours, which takes twice that much variance away. The
 * weights start one place into their room. */
static td_taps sharpened(const axis *self, td_taps taps, float *room) {
    size_t end = taps.count + 2;
    float before = room[0] = room[end - 1] = 0;
    for (size_t k = 0; k < end; k++) {
        float here = room[k], after = k + 1 < end ? room[k + 1] : 0;
        room[k] = here + self->sharpening * (2 * here - before - after);
        before = here;
    }
    /* The photo's edges repeat. */
    bool is_first = taps.first == 0, is_last = taps.first + taps.count == self->source;
    room[1] += is_first ? room[0] : 0;
    room[end - 2] += is_last ? room[end - 1] : 0;
    return (td_taps){taps.first - !is_first, taps.count + !is_first + !is_last, room + is_first};
}

static td_taps taps_at(const axis *self, size_t index, float *weights) {
    double centre =
        ((double)(self->first + index) + 0.5) * self->extent / (double)self->resized - 0.5;
    /* A pixel on the edge between two boxes belongs to the earlier box. */
    if (self->filter.shape == TD_FILTER_BOX)
        centre += 1e-7;
    bool sharpens = self->sharpening > 0;
    td_taps taps = td_filter_taps(&self->filter, self->source, centre, weights + sharpens);
    return sharpens ? sharpened(self, taps, weights) : taps;
}

typedef struct pass {
    const td_image *image;
    const td_canvas *canvas;
    axis across, down;
    td_taps *columns;         /* They count from `left`. */
    size_t left, width;       /* The decoded columns that they read. */
    float *row_weights, *row; /* The kernels write past the end of `row`. */
    uint32_t *band;           /* Upright. */
} pass;

static void plan_columns(pass *self, float *weights, size_t reach) {
    size_t left = SIZE_MAX, right = 0;
    for (size_t x = 0; x < self->across.count; x++) {
        td_taps taps = self->columns[x] = taps_at(&self->across, x, weights + x * reach);
        left = TD_MIN(left, taps.first);
        right = TD_MAX(right, (size_t)taps.first + taps.count);
    }
    for (size_t x = 0; x < self->across.count; x++)
        self->columns[x].first -= (uint32_t)left;
    self->left = left;
    self->width = right - left;
}

static void draw_band(const pass *self, size_t top, size_t rows) {
    const td_resize_kernels *kernels = td_resize_for(td_tier_in_use());
    const axis *across = &self->across, *down = &self->down;
    size_t channels = self->canvas->layout.channels, count = across->count;
    bool is_sideways = td_image_is_sideways(self->image);
    size_t pixel_step = is_sideways ? rows : 1, row_step = is_sideways ? 1 : count;
    uint32_t *first = self->band + (across->is_flipped ? (count - 1) * pixel_step : 0);
    for (size_t y = 0; y < rows; y++) {
        kernels->filter_rows(TD_STORED_U8, self->image->pixels + self->left * channels,
                             taps_at(down, top + y, self->row_weights),
                             self->image->width * channels, self->width * channels, self->row);
        kernels->filter_pixels(self->row, self->columns, count, channels,
                               first + (down->is_flipped ? rows - 1 - y : y) * row_step,
                               across->is_flipped ? -(ptrdiff_t)pixel_step : (ptrdiff_t)pixel_step);
    }
    size_t place = down->start + (down->is_flipped ? down->count - top - rows : top);
    td_canvas_store(self->canvas, self->band,
                    is_sideways ? (td_rectangle){place, across->start, rows, count}
                                : (td_rectangle){across->start, place, count, rows});
}

td_status td_image_draw(const td_image *image, const td_framing *framing, td_image_filter filter,
                        const td_canvas *canvas, td_error *error) {
    pass self = {image, canvas, make_axis(image, framing, filter, true),
                 .down = make_axis(image, framing, filter, false)};
    size_t count = self.across.count, reach = reach_of(&self.across);
    size_t band = count * TD_MIN(self.down.count, BAND);
    size_t row_reach = reach_of(&self.down);
    size_t floats = count * reach + row_reach + image->width * canvas->layout.channels;
    if (!(self.columns = td_alloc_padded(count * sizeof(td_taps) + band * sizeof(uint32_t) +
                                         floats * sizeof(float) + TD_SLACK)))
        return td_fail_memory(error);
    self.band = (uint32_t *)(self.columns + count);
    float *weights = (float *)(self.band + band);
    self.row_weights = weights + count * reach;
    self.row = self.row_weights + row_reach;
    plan_columns(&self, weights, reach);
    if (count * self.down.count < canvas->size.width * canvas->size.height)
        td_canvas_pad(canvas);
    for (size_t top = 0; top < self.down.count; top += BAND)
        draw_band(&self, top, TD_MIN(self.down.count - top, BAND));
    free(self.columns);
    return TD_OK;
}
