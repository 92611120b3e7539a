#include "engine/ops/lookup/fingerprint.h"

#include <string.h>

#define K0 UINT64_C(0xc3a5c85c97cb3127)
#define K1 UINT64_C(0xb492b66fbe98f273)
#define K2 UINT64_C(0x9ae16a3b2f90404f)

enum { BLOCK_BYTES = 64 };

static uint64_t read_bytes(const char *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

static uint64_t word(const char *at) {
    return read_bytes(at, sizeof(uint64_t));
}

static uint64_t turn(uint64_t value, int bits) {
    return value >> bits | value << (64 - bits);
}

static uint64_t spread(uint64_t value) {
    return value ^ value >> 47;
}

static uint64_t mix_pair(uint64_t a, uint64_t b, uint64_t factor) {
    return spread((b ^ spread((a ^ b) * factor)) * factor) * factor;
}

static uint64_t hash_short(const char *bytes, size_t size) {
    const char *end = bytes + size;
    uint64_t factor = K2 + 2 * size;
    if (size < 8)
        return mix_pair(size + (read_bytes(bytes, 4) << 3), read_bytes(end - 4, 4), factor);
    if (size <= 16) {
        uint64_t head = word(bytes) + K2, tail = word(end - 8);
        return mix_pair(turn(tail, 37) * factor + head, (turn(head, 25) + tail) * factor, factor);
    }
    uint64_t head = word(bytes) * (size <= 32 ? K1 : K2), second = word(bytes + 8);
    uint64_t tail = word(end - 8) * factor;
    uint64_t outer = turn(head + second, 43) + turn(tail, 30) + word(end - 16) * K2;
    uint64_t hash = mix_pair(outer, head + turn(second + K2, 18) + tail, factor);
    if (size <= 32)
        return hash;
    uint64_t third = word(bytes + 16) * factor, fourth = word(bytes + 24);
    uint64_t inner = (outer + word(end - 32)) * factor;
    return mix_pair(turn(third + fourth, 43) + turn(inner, 30) + (hash + word(end - 24)) * factor,
                    third + turn(fourth + head, 18) + inner, factor);
}

typedef struct lane {
    uint64_t low, high;
} lane;

typedef struct long_hash {
    uint64_t x, y, z;
    lane front, back; /* One for each half of a block. */
} long_hash;

static lane absorb_half(const char *half, uint64_t low, uint64_t high) {
    uint64_t first = low + word(half), sum = first + word(half + 8) + word(half + 16);
    uint64_t last = word(half + 24);
    return (lane){sum + last, turn(high + first + last, 21) + turn(sum, 44) + first};
}

static long_hash absorb(long_hash old, const char *block, uint64_t factor, uint64_t weight) {
    uint64_t x = turn(old.x + old.y + old.front.low + word(block + 8), 37) * factor;
    uint64_t y = turn(old.y + old.front.high + word(block + 48), 42) * factor;
    uint64_t z = turn(old.z + old.back.low, 33) * factor;
    x ^= old.back.high * weight;
    y += old.front.low * weight + word(block + 40);
    return (long_hash){z, y, x, absorb_half(block, old.front.high * factor, x + old.back.low),
                       absorb_half(block + 32, z + old.back.high, y + word(block + 16))};
}

uint64_t td_fingerprint(const char *bytes, size_t size) {
    if (size <= BLOCK_BYTES)
        return hash_short(bytes, size);
    long_hash state = {.x = 81 * K2 + word(bytes), .y = 81 * K1 + 113};
    state.z = spread(state.y * K2 + 113) * K2;
    for (size_t at = 0; at + BLOCK_BYTES < size; at += BLOCK_BYTES)
        state = absorb(state, bytes + at, K1, 1);
    uint64_t factor = K1 + 2 * (state.z & 0xff);
    state.back.low += (size - 1) % BLOCK_BYTES;
    state.front.low += state.back.low;
    state.back.low += state.front.low;
    state = absorb(state, bytes + size - BLOCK_BYTES, factor, 9);
    uint64_t low = mix_pair(state.front.low, state.back.low, factor);
    uint64_t high = mix_pair(state.front.high, state.back.high, factor);
    return mix_pair(low + spread(state.y) * K0 + state.z, high + state.x, factor);
}
