#include "kernels/depthwise_direct.h"

enum { LANES = 4 };

static uint8_t convolve_one(const td_depthwise_direct *job, size_t block, size_t place, size_t row,
                            size_t column) {
    size_t index = block * 4 * LANES + place, channel = job->blocks[block].first + place;
    uint32_t sum = (uint32_t)job->bias[index];
    for (size_t y = 0; y < job->side; y++) {
        for (size_t x = 0; x < job->side; x++) {
            /* Both wrap round before the image. */
            size_t down = row * job->stride + y - job->pad_top;
            size_t across = column * job->stride + x - job->pad_left;
            uint8_t byte = down < job->height && across < job->width
                               ? job->x[(down * job->width + across) * job->channels + channel]
                               : job->blank[0];
            const int8_t *terms =
                job->weights + td_direct_weight(job->side, LANES, block, place, y, x);
            int32_t weight = terms[0] + terms[td_direct_term_bytes(job->side, LANES)];
            sum += (uint32_t)((int8_t)(byte ^ job->flip) * weight);
        }
    }
    return td_requantise(job->requantiser, (int32_t)sum, index);
}

/* With four lanes, a block is one piece and every output is computed in its own place. */
static void convolve(const td_depthwise_direct *job) {
    uint8_t *y = job->y;
    for (size_t row = job->first; row < job->end; row++)
        for (size_t column = 0; column < job->y_width; column++)
            for (size_t block = 0; block < job->block_count; block++)
                for (size_t place = 0; place < job->blocks[block].count; place++)
                    *y++ = convolve_one(job, block, place, row, column);
}

const td_depthwise_direct_kernels td_depthwise_direct_c = {LANES, TD_DOT_SIGNED_QUADS, convolve};
