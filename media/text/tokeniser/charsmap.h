/* SentencePiece's table of replacements, which the Precompiled normaliser applies. Once loaded, any
 * thread may use it. */
#ifndef TD_MEDIA_TEXT_TOKENISER_CHARSMAP_H
#define TD_MEDIA_TEXT_TOKENISER_CHARSMAP_H

#include "base/memory.h"
#include "media/text/tokeniser/piece.h"

typedef struct td_charsmap {
    const uint32_t *units; /* A Darts double-array trie, whose values are places in `texts`. */
    size_t unit_count;
    td_string texts;    /* Each ends with a NUL. */
    bool is_plain[128]; /* Stays as it is wherever more ASCII follows. */
} td_charsmap;

/* It lives in `pool`. */
td_status td_charsmap_load(td_charsmap *map, td_string base64, td_pool *pool, td_error *error);
void td_charsmap_write(const td_charsmap *map, td_rewriter *out);

#endif
