/* Sixteen characters at a time, in the vectors that every CPU of an architecture has. */
#ifndef TD_API_JSON_BYTES_H
#define TD_API_JSON_BYTES_H

#include <stdint.h>
#include <string.h>

typedef uint8_t td_bytes __attribute__((vector_size(16)));
typedef uint64_t td_words __attribute__((vector_size(16)));

static inline td_bytes td_load_bytes(const char *at) {
    td_bytes text;
    memcpy(&text, at, sizeof text);
    return text;
}

#endif
