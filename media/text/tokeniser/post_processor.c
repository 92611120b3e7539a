#include "media/text/tokeniser/post_processor.h"

#include "media/text/tokeniser/vocabulary.h"

typedef struct loader {
    td_post_processor *processor;
    const td_tokeniser_options *options;
} loader;

static td_status append(td_template *template, const td_template_item *items, size_t count,
                        td_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (template->count == TD_MAX_TEMPLATE_ITEMS)
            return td_fail(error, TD_OVER_LIMIT, "a template has over %d items",
                           TD_MAX_TEMPLATE_ITEMS);
        template->items[template->count++] = items[i];
        template->special_count += items[i].sequence == TD_SPECIAL_ITEM;
    }
    return TD_OK;
}

static td_status read_special(const td_setting *id, int32_t type_id, td_template_item *item,
                              td_error *error) {
    *item = (td_template_item){.sequence = TD_SPECIAL_ITEM, .type_id = type_id};
    if (!td_setting_to_index(id, &item->id) || item->id >= TD_MAX_TOKENS)
        return td_fail(error, TD_INVALID, "a special token's id must be a whole number below %d",
                       TD_MAX_TOKENS);
    return TD_OK;
}

static td_status append_special(td_template *template, const td_setting *settings, td_string name,
                                int32_t type_id, td_error *error) {
    const td_setting *specials, *ids;
    TD_TRY(td_setting_require(settings, "special_tokens", TD_SETTING_OBJECT, &specials, error));
    const td_setting *special = specials->first;
    while (special &&
           (special->key.size != name.size || memcmp(special->key.data, name.data, name.size) != 0))
        special = special->next;
    if (!special)
        return td_fail(error, TD_INVALID, "'special_tokens' lacks '%.*s'", TD_QUOTE(name));
    TD_TRY(td_setting_require(special, "ids", TD_SETTING_ARRAY, &ids, error));
    for (const td_setting *id = ids->first; id; id = id->next) {
        td_template_item item;
        TD_TRY(read_special(id, type_id, &item, error));
        TD_TRY(append(template, &item, 1, error));
    }
    return TD_OK;
}

static td_status read_template(td_template *template, const td_setting *settings, bool is_pair,
                               td_error *error) {
    const char *key = is_pair ? "pair" : "single";
    const td_setting *list, *name;
    TD_TRY(td_setting_require(settings, key, TD_SETTING_ARRAY, &list, error));
    for (const td_setting *item = list->first; item; item = item->next) {
        const td_setting *special = td_setting_member(item, "SpecialToken");
        const td_setting *body = special ? special : td_setting_member(item, "Sequence");
        int32_t type_id = 0;
        TD_TRY(td_setting_require(body, "id", TD_SETTING_STRING, &name, error));
        TD_TRY(td_setting_index(body, "type_id", &type_id, error));
        bool is_second = is_pair && td_text_is(name->text, "B");
        if (special)
            TD_TRY(append_special(template, settings, name->text, type_id, error));
        else if (is_second || td_text_is(name->text, "A"))
            TD_TRY(append(template, &(td_template_item){is_second, 0, type_id}, 1, error));
        else
            return td_fail(error, TD_INVALID, "'%s' cannot have the sequence '%.*s'", key,
                           TD_QUOTE(name->text));
    }
    return TD_OK;
}

static td_status load_templates(const loader *into, const td_setting *settings, td_error *error) {
    TD_TRY(read_template(&into->processor->templates[0], settings, false, error));
    return read_template(&into->processor->templates[1], settings, true, error);
}

/* [CLS] A [SEP], and for a pair B [SEP] after that. */
static td_status load_marks(td_template templates[2], const td_setting *settings,
                            bool doubles_separator, int32_t second_type, td_error *error) {
    const td_setting *cls, *sep;
    td_template_item single[3] = {0};
    TD_TRY(td_setting_require(settings, "cls", TD_SETTING_ARRAY, &cls, error));
    TD_TRY(td_setting_require(settings, "sep", TD_SETTING_ARRAY, &sep, error));
    TD_TRY(read_special(cls->first ? cls->first->next : NULL, 0, &single[0], error));
    TD_TRY(read_special(sep->first ? sep->first->next : NULL, 0, &single[2], error));
    td_template_item second[] = {
        single[2], {1, 0, second_type}, {TD_SPECIAL_ITEM, single[2].id, second_type}};
    TD_TRY(append(&templates[0], single, TD_COUNT_OF(single), error));
    templates[1] = templates[0];
    return append(&templates[1], second + !doubles_separator, 2 + doubles_separator, error);
}

static td_status load_bert(const loader *into, const td_setting *settings, td_error *error) {
    return load_marks(into->processor->templates, settings, false, 1, error);
}

static td_status load_trimming(td_post_processor *self, const td_setting *settings,
                               td_override adds_prefix_space, td_error *error) {
    bool trims = true, adds_space = true;
    TD_TRY(td_setting_flag(settings, "trim_offsets", &trims, error));
    TD_TRY(td_setting_flag(settings, "add_prefix_space", &adds_space, error));
    if (self->trim_count == TD_MAX_STEPS)
        return td_fail(error, TD_OVER_LIMIT, "there are over %d steps", TD_MAX_STEPS);
    if (trims)
        self->spares_first_space[self->trim_count++] = td_overridden(adds_space, adds_prefix_space);
    return TD_OK;
}

static td_status load_roberta(const loader *into, const td_setting *settings, td_error *error) {
    TD_TRY(load_trimming(into->processor, settings, into->options->adds_prefix_space, error));
    return load_marks(into->processor->templates, settings, true, 0, error);
}

static td_status load_byte_level(const loader *into, const td_setting *settings, td_error *error) {
    return load_trimming(into->processor, settings, TD_OVERRIDE_NONE, error);
}

static const struct post_processor_kind {
    const char *name;
    td_status (*load)(const loader *into, const td_setting *settings, td_error *error);
    bool has_templates;
} kinds[] = {
    {"BertProcessing", load_bert, true},
    {"ByteLevel", load_byte_level, false},
    {"RobertaProcessing", load_roberta, true},
    {"TemplateProcessing", load_templates, true},
};

static td_status add_step(void *context, td_string type, const td_setting *settings,
                          td_error *error) {
    const loader *into = context;
    const struct post_processor_kind *kind = TD_SETTING_ROW(type, "post-processor", kinds, error);
    if (!kind)
        return TD_UNSUPPORTED;
    if (kind->has_templates && into->processor->has_templates)
        return td_fail(error, TD_UNSUPPORTED,
                       "%s is not supported after another step that adds special tokens",
                       kind->name);
    into->processor->has_templates |= kind->has_templates;
    return kind->load(into, settings, error);
}

td_status td_post_processor_load(td_post_processor *self, const td_setting *settings,
                                 const td_tokeniser_options *options, td_error *error) {
    static const td_template_item bare[] = {{0, 0, 0}, {1, 0, 1}};
    TD_TRY(
        td_setting_components(settings, "processors", add_step, &(loader){self, options}, error));
    for (size_t i = 0; !self->has_templates && i < TD_COUNT_OF(self->templates); i++)
        TD_TRY(append(&self->templates[i], bare, i + 1, error));
    return TD_OK;
}

/* Whether `count` characters lie before `end`. */
static bool has_characters(td_string text, size_t end, size_t count) {
    if (end / TD_UTF8_MAX_BYTES >= count)
        return true;
    for (; count && end; count--)
        td_utf8_previous(text.data, &end);
    return !count;
}

td_span td_post_processor_span(const td_post_processor *self, td_string text,
                               const td_token_place *place, bool is_first) {
    size_t start = place->span.start, end = place->span.end;
    for (size_t i = 0; i < self->trim_count; i++) {
        size_t leading = place->leading_spaces, trailing = place->trailing_spaces;
        if (leading == 1 && self->spares_first_space[i] && (is_first || start == 0))
            leading = 0;
        for (; leading && start < end; leading--)
            start += td_utf8_size(text.data[start]);
        if (!has_characters(text, end, trailing))
            trailing = 0;
        for (; trailing && start < end; trailing--)
            td_utf8_previous(text.data, &end);
    }
    return (td_span){(uint32_t)start, (uint32_t)end};
}
