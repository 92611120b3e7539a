#include "media/text/tokeniser/byte_level.h"

#include "media/text/tokeniser/unicode.h"

/* One of the three classes, or 0 for any other character. */
static inline unsigned next_kind(td_string text, size_t *at) {
    return td_char_classes(td_utf8_next(text.data, at)) &
           (TD_CHAR_LETTER | TD_CHAR_NUMBER | TD_CHAR_SPACE);
}

/* The end of the run of one kind from `at`. Spaces leave their last one for the next word, if they
 * then still reach `least`. */
static inline size_t run_end(td_string text, size_t at, size_t least) {
    size_t end = at;
    unsigned kind = next_kind(text, &end);
    for (size_t next = end; end < text.size && next_kind(text, &next) == kind;)
        end = next;
    if (kind != TD_CHAR_SPACE || end == text.size)
        return end;
    size_t last = end;
    td_utf8_previous(text.data, &last);
    return last >= least ? last : end;
}

size_t td_byte_level_end_after_space(td_string text, size_t at) {
    return at < text.size ? run_end(text, at, at) : at;
}

size_t td_byte_level_word_end(td_string text, size_t at) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    if (text.data[at] == ' ')
        return td_byte_level_end_after_space(text, at + 1);
    for (size_t i = 0; text.data[at] == '\'' && i < TD_COUNT_OF(contractions); i++)
        if (td_text_starts(td_text_after(text, at), contractions[i]))
            return at + strlen(contractions[i]);
    return run_end(text, at, at + 1);
}
