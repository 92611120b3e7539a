/* GPT-2's way with text: its words, and its alphabet of one visible character for each byte. Any
 * thread. */
#ifndef TD_MEDIA_TEXT_TOKENISER_BYTE_LEVEL_H
#define TD_MEDIA_TEXT_TOKENISER_BYTE_LEVEL_H

#include "base/text.h"

enum { TD_BYTE_ALPHABET_END = 0x144 };

/* The visible characters of Latin-1 stand for themselves; the rest are numbered on from 256. */
static inline int32_t td_byte_character(uint8_t byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/* The end of the match at `at` of
 * 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
size_t td_byte_level_word_end(td_string text, size_t at);
/* The same for a match that starts with a space just before `at`. It may end at `at`. */
size_t td_byte_level_end_after_space(td_string text, size_t at);

#endif
