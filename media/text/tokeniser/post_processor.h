/* How the tokens of one text or two are laid out for the model. Once loaded, any thread may use it.
 */
#ifndef TD_MEDIA_TEXT_TOKENISER_POST_PROCESSOR_H
#define TD_MEDIA_TEXT_TOKENISER_POST_PROCESSOR_H

#include "media/text/tokeniser/job.h"
#include "media/text/tokeniser/json.h"
#include "media/text/tokeniser/tokeniser.h"

enum { TD_MAX_TEMPLATE_ITEMS = 32, TD_SPECIAL_ITEM = -1 };

typedef struct td_template_item {
    int sequence; /* 0 or 1 for a text, or TD_SPECIAL_ITEM. */
    int32_t id, type_id;
} td_template_item;

typedef struct td_template {
    td_template_item items[TD_MAX_TEMPLATE_ITEMS];
    size_t count, special_count;
} td_template;

typedef struct td_post_processor {
    td_template templates[2]; /* For one text, and for a pair. */
    bool has_templates;       /* From the file. */
    /* For each step that trims offsets, whether it spares a text's first space. */
    bool spares_first_space[TD_MAX_STEPS];
    size_t trim_count;
} td_post_processor;

/* `settings` may be NULL. */
td_status td_post_processor_load(td_post_processor *processor, const td_setting *settings,
                                 const td_tokeniser_options *options, td_error *error);

/* The part of `text` that a token is said to come from. */
td_span td_post_processor_span(const td_post_processor *processor, td_string text,
                               const td_token_place *place, bool is_first);

#endif
