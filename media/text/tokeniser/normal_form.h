/* Unicode's four normal forms, with the offsets that `tokenizers` gives them. */
#ifndef TD_MEDIA_TEXT_TOKENISER_NORMAL_FORM_H
#define TD_MEDIA_TEXT_TOKENISER_NORMAL_FORM_H

#include "media/text/tokeniser/piece.h"

enum { TD_FORM_COMPOSED = 1, TD_FORM_COMPATIBLE = 2 };

/* Writes the source of `out` in the form that those flags make up. */
void td_write_normal_form(td_rewriter *out, unsigned form, td_buffer *scratch);

#endif
