#include "kernels/depthwise_direct.h"

#include "kernels/vector/dot.h"

#if TD_HAS_QUADS
enum {
    LINE_BYTES = 64,
    MAX_SIDE = 5,
    GROUP_ROWS = TD_DIRECT_MAX_PIECES,
    GROUP_REACH = 2 * (GROUP_ROWS - 1) + MAX_SIDE,
    MAX_PIECES = TD_VECTOR_BYTES / TD_DIRECT_LEAST_PIECE,
};

#define EACH(i, count) TD_UNROLL for (size_t i = 0; (i) < (count); (i)++)

/* Expands `statement` for each number of pieces, with `constant` standing for it. */
#define FOR_PIECES(pieces, constant, statement)                                                    \
    do {                                                                                           \
        if ((pieces) == 1) {                                                                       \
            const size_t constant = 1;                                                             \
            statement;                                                                             \
        } else if ((pieces) == 2) {                                                                \
            const size_t constant = TD_MIN(2, MAX_PIECES);                                         \
            statement;                                                                             \
        } else {                                                                                   \
            const size_t constant = MAX_PIECES;                                                    \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

/* Some rows of outputs, which all the blocks go through while their input is in cache. */
typedef struct group {
    const uint8_t *x[GROUP_REACH];
    uint8_t *y[GROUP_ROWS];
    size_t rows;
    /* These are here to be read from memory, as the registers are all taken. */
    vb_narrower narrower;
    vb blank;
} group;

typedef struct form {
    size_t side, stride, pieces;
    bool is_lifted; /* For certain. */
} form;

/* One block on its way along a row. */
typedef struct slider {
    const uint8_t *x[MAX_SIDE][MAX_PIECES];
    size_t at, step, limit; /* In a row; it wraps round before the image. */
    const vb *blank;
    uint8_t flip;
    bool has_excess;
    const vi *weights;
    vi held[3 * 4]; /* Those of a 3 by 3 window. */
    const int32_t *bias;
    vi sums[MAX_SIDE][4]; /* Of the next output, and of those after it. */
} slider;

/* Rows from `first` on. Slots past the window have weights of 0, so anything may fill them. */
TD_INLINE void zip_column(const slider *self, size_t first, form shape, vi *zipped) {
    if (self->at >= self->limit) {
        EACH(v, 4) zipped[v] = vi_load(self->blank);
        return;
    }
    const size_t live = TD_MIN(4, shape.side - first);
    vi rows[4];
    FOR_PIECES(shape.pieces, pieces,
               EACH(r, live) rows[r] = vi_load_pieces(self->x[first + r], self->at, pieces));
    if (self->flip)
        EACH(r, live) rows[r] ^= (vi)vb_splat(0x80);
    EACH(half, 2) {
        vi upper = vi_zip_bytes(rows[0], rows[TD_MIN(1, live - 1)], half);
        vi lower = live > 2 ? vi_zip_bytes(rows[2], rows[live - 1], half) : upper;
        EACH(quarter, 2) zipped[2 * half + quarter] = vi_zip_words(upper, lower, quarter);
    }
}

TD_INLINE void add_term(slider *self, const vi *zipped, const vi *weights, size_t tap, form shape) {
    EACH(ahead, tap / shape.stride + 1) EACH(v, 4) {
        self->sums[ahead][v] = vi_dot_quads_at(self->sums[ahead][v], zipped[v],
                                               weights + (tap - ahead * shape.stride) * 4 + v);
    }
}

/* The next column is at `tap` in the window of the next output. */
TD_INLINE void add_column(slider *self, size_t tap, form shape) {
    const size_t words = (shape.side + 3) / 4, outputs = tap / shape.stride + 1;
    EACH(word, words) {
        vi zipped[4];
        zip_column(self, 4 * word, shape, zipped);
        if (tap % shape.stride == 0 && word == 0)
            EACH(v, 4) self->sums[outputs - 1][v] = vi_load(self->bias + v * TD_LANES);
        const vi *weights = self->weights + word * shape.side * 4;
        if (shape.side == 3) {
            EACH(ahead, outputs) EACH(v, 4) {
                self->sums[ahead][v] =
                    vi_dot_quads(self->sums[ahead][v], zipped[v],
                                 self->held[(tap - ahead * shape.stride) * 4 + v]);
            }
        } else {
            add_term(self, zipped, weights, tap, shape);
        }
        if (__builtin_expect(self->has_excess, false))
            add_term(self, zipped, weights + words * shape.side * 4, tap, shape);
    }
    self->at += self->step;
}

TD_INLINE vb requantise_as(const td_requantiser *to, const vb_narrower *narrower, const vi *sums,
                           scaling how) {
    vi scaled[4];
    EACH(v, 4)
    scaled[v] = vi_apply_factors(sums[v], vi_load_factors(to, v * TD_LANES, how), how);
    return vb_narrow_as(narrower, scaled, how);
}

TD_INLINE vb requantise(const td_requantiser *to, const vb_narrower *narrower, const vi *sums,
                        form shape) {
    return shape.is_lifted || to->offsets ? requantise_as(to, narrower, sums, LIFTED)
           : !to->mantissas               ? requantise_as(to, narrower, sums, IN_FLOAT)
           : to->is_rectified             ? requantise_as(to, narrower, sums, EXACT_RECTIFIED)
                                          : requantise_as(to, narrower, sums, EXACT);
}

TD_INLINE void slide(const td_depthwise_direct *job, const group *rows, size_t block, form shape) {
    const td_channel_block channels = job->blocks[block];
    const size_t index = block * TD_VECTOR_BYTES, end = job->y_width * job->channels;
    const td_requantiser requantiser = td_requantiser_from(job->requantiser, index);
    slider self;
    self.step = job->channels;
    self.limit = job->width * job->channels;
    self.blank = &rows->blank;
    self.flip = job->flip;
    self.has_excess = channels.has_excess;
    self.weights =
        (const void *)(job->weights + td_direct_weight(shape.side, TD_LANES, block, 0, 0, 0));
    self.bias = job->bias + index;
    if (shape.side == 3)
        EACH(i, TD_COUNT_OF(self.held)) self.held[i] = vi_load(self.weights + i);
    for (size_t top = 0; top < rows->rows; top += shape.pieces) {
        uint8_t *y[MAX_PIECES];
        EACH(piece, MAX_PIECES) {
            size_t row = TD_MIN(top + piece, rows->rows - 1);
            y[piece] = rows->y[row];
            EACH(r, shape.side) self.x[r][piece] = rows->x[row * shape.stride + r];
        }
        self.at = channels.first - job->pad_left * self.step;
        EACH(tap, shape.side - shape.stride) add_column(&self, tap, shape);
        for (size_t to = channels.first; to < end; to += self.step) {
            EACH(i, shape.stride) add_column(&self, shape.side - shape.stride + i, shape);
            vb bytes = requantise(&requantiser, &rows->narrower, self.sums[0], shape);
            FOR_PIECES(shape.pieces, pieces,
                       EACH(piece, pieces) vb_store_piece(
                           y[piece] + to, bytes, piece, TD_VECTOR_BYTES / pieces, channels.count));
            EACH(ahead, (shape.side - 1) / shape.stride) EACH(v, 4) {
                self.sums[ahead][v] = self.sums[ahead + 1][v];
            }
        }
    }
}

/* Each has a function to itself, and so all the registers. The sums of a 5 by 5 window take so long
 * that it can afford to ask for its pieces and its scaling as it goes. */
#define DEFINE_SLIDE(name, side, stride, pieces, is_lifted)                                        \
    __attribute__((noinline)) static void name(const td_depthwise_direct *job, const group *rows,  \
                                               size_t block) {                                     \
        slide(job, rows, block, (form){side, stride, TD_MIN(pieces, MAX_PIECES), is_lifted});      \
    }
#define DEFINE_SLIDES(stride)                                                                      \
    DEFINE_SLIDE(whole_##stride, 3, stride, 1, false)                                              \
    DEFINE_SLIDE(lifted_whole_##stride, 3, stride, 1, true)                                        \
    DEFINE_SLIDE(lifted_halves_##stride, 3, stride, 2, true)                                       \
    DEFINE_SLIDE(lifted_quarters_##stride, 3, stride, 4, true)                                     \
    DEFINE_SLIDE(any_##stride, 3, stride, job->blocks[block].pieces, false)                        \
    DEFINE_SLIDE(large_##stride, 5, stride, job->blocks[block].pieces, false)
#define CHOOSE_SLIDE(stride)                                                                       \
    (job->side == 5               ? large_##stride                                                 \
     : !job->requantiser->offsets ? (pieces == 1 ? whole_##stride : any_##stride)                  \
     : pieces == 1                ? lifted_whole_##stride                                          \
     : pieces == 2                ? lifted_halves_##stride                                         \
                                  : lifted_quarters_##stride)

DEFINE_SLIDES(1)
DEFINE_SLIDES(2)

/* A block's constants come from far away and are needed all at once. */
static void fetch_block(const td_depthwise_direct *job, size_t block) {
    const td_requantiser *to = job->requantiser;
    const int8_t *weights = job->weights + td_direct_weight(job->side, TD_LANES, block, 0, 0, 0);
    for (size_t at = 0; at < td_direct_term_bytes(job->side, TD_LANES); at += LINE_BYTES)
        __builtin_prefetch(weights + at);
    for (size_t at = 0; at < TD_VECTOR_BYTES; at += LINE_BYTES / sizeof(float)) {
        __builtin_prefetch(job->bias + block * TD_VECTOR_BYTES + at);
        __builtin_prefetch(to->scales + block * TD_VECTOR_BYTES + at);
        if (to->offsets)
            __builtin_prefetch(to->offsets + block * TD_VECTOR_BYTES + at);
    }
}

static void convolve(const td_depthwise_direct *job) {
    const size_t x_row = job->width * job->channels, y_row = job->y_width * job->channels;
    group rows;
    rows.narrower = vb_narrower_of(job->requantiser);
    rows.blank = vb_splat(job->blank[0] ^ job->flip);
    for (size_t top = job->first; top < job->end; top += GROUP_ROWS) {
        rows.rows = TD_MIN(GROUP_ROWS, job->end - top);
        for (size_t r = 0; r < rows.rows; r++)
            rows.y[r] = job->y + (top + r - job->first) * y_row;
        for (size_t r = 0; r < (rows.rows - 1) * job->stride + job->side; r++) {
            size_t row = top * job->stride + r - job->pad_top;
            rows.x[r] = row < job->height ? job->x + row * x_row : job->blank;
        }
        for (size_t block = 0; block < job->block_count; block++) {
            size_t pieces = TD_MIN(job->blocks[block].pieces, MAX_PIECES);
            if (top == job->first && block + 1 < job->block_count)
                fetch_block(job, block + 1);
            (job->stride == 1 ? CHOOSE_SLIDE(1) : CHOOSE_SLIDE(2))(job, &rows, block);
        }
    }
}
#else
#define convolve NULL
#endif

TD_TIER_KERNELS(depthwise_direct) = {TD_LANES, TD_THIS_DOT, convolve};
