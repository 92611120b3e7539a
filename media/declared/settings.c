/* The settings by name: reading, showing and merging them. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "media/declared/declared.h"

typedef struct row row;

/* What the settings of one C type share. */
typedef struct kind {
    size_t size;
    td_status (*parse)(const row *setting, const char *text, void *value, td_error *error);
    void (*show)(const row *setting, const void *value, td_buffer *out);
} kind;

struct row {
    const char *name;
    const kind *kind;
    size_t offset;
    const char *choices; /* With bars between. */
    size_t most;         /* Of a count. */
};

static td_status parse_choice(const row *setting, const char *text, void *value, td_error *error) {
    int index = td_text_choice(setting->choices, td_text_trim(td_text(text)));
    if (index < 0)
        return td_fail(error, TD_INVALID, "expected one of %s", setting->choices);
    *(int *)value = index;
    return TD_OK;
}

static void show_choice(const row *setting, const void *value, td_buffer *out) {
    td_string rest = td_text(setting->choices), choice = td_text_take(&rest, '|');
    for (int index = 0; index < *(const int *)value; index++)
        choice = td_text_take(&rest, '|');
    td_buffer_append(out, choice.data, choice.size);
}

static td_status parse_count(const row *setting, const char *text, void *value, td_error *error) {
    td_string trimmed = td_text_trim(td_text(text));
    uint64_t count = 0;
    if (!td_text_is_like(trimmed, "none") &&
        (!td_text_to_unsigned(trimmed, &count) || count > setting->most))
        return td_fail(error, TD_INVALID, "expected a whole number up to %zu", setting->most);
    *(size_t *)value = count;
    return TD_OK;
}

static void show_count(const row *setting, const void *value, td_buffer *out) {
    (void)setting;
    if (*(const size_t *)value)
        td_buffer_format(out, "%zu", *(const size_t *)value);
    else
        td_buffer_text(out, "none");
}

static bool parse_side(td_string text, size_t *side) {
    uint64_t number;
    bool is_number = td_text_to_unsigned(td_text_trim(text), &number);
    *side = number;
    return is_number && number >= 1 && number <= TD_MAX_IMAGE_SIDE;
}

/* A comma is refused, since Python's libraries disagree on which side comes first. */
static td_status parse_size(const row *setting, const char *text, void *value, td_error *error) {
    (void)setting;
    td_image_size size = {0};
    td_string whole = td_text(text), width = {text, strcspn(text, "xX")};
    td_string height = width.size < whole.size ? td_text_after(whole, width.size + 1) : whole;
    if (!td_text_is_like(td_text_trim(whole), "none") &&
        !(parse_side(width, &size.width) && parse_side(height, &size.height)))
        return td_fail(error, TD_INVALID,
                       "expected 224, WIDTHxHEIGHT or none, with sides from 1 to %d",
                       TD_MAX_IMAGE_SIDE);
    *(td_image_size *)value = size;
    return TD_OK;
}

static void show_size(const row *setting, const void *value, td_buffer *out) {
    const td_image_size *size = value;
    show_count(setting, &size->width, out);
    if (size->height != size->width)
        td_buffer_format(out, "x%zu", size->height);
}

/* Reads "127.5", "123.7,116.3,103.5" or "[123.7, 116.3, 103.5]". */
static td_status parse_channels(const row *setting, const char *text, void *value,
                                td_error *error) {
    (void)setting;
    static const char separators[] = "[](), \t\r\n";
    td_channel_values read = {0};
    const char *at = text + strspn(text, separators);
    while (*at && read.count < TD_MAX_CHANNELS) {
        char *end;
        float number = strtof(at, &end);
        if (end == at || !isfinite(number) || !strchr(separators, *end))
            break;
        read.values[read.count++] = number;
        at = end + strspn(end, separators);
    }
    if (*at || !read.count)
        return td_fail(error, TD_INVALID, "expected one to %d numbers with commas between",
                       TD_MAX_CHANNELS);
    *(td_channel_values *)value = read;
    return TD_OK;
}

static void show_channels(const row *setting, const void *value, td_buffer *out) {
    (void)setting;
    const td_channel_values *channels = value;
    for (size_t i = 0; i < channels->count; i++)
        td_buffer_format(out, "%s%g", i ? "," : "", channels->values[i]);
}

static const kind choice = {sizeof(int), parse_choice, show_choice};
static const kind count = {sizeof(size_t), parse_count, show_count};
static const kind size = {sizeof(td_image_size), parse_size, show_size};
static const kind channels = {sizeof(td_channel_values), parse_channels, show_channels};

#define AT(member) .offset = offsetof(td_declared, member)

static const row rows[TD_SETTING_COUNT] = {
    [TD_SETTING_RESIZE] = {"resize", &choice, AT(image.resize), TD_RESIZE_CHOICES},
    [TD_SETTING_IMAGE_SIZE] = {"image_size", &size, AT(image.size)},
    [TD_SETTING_MAX_SIDE] = {"max_side", &count, AT(image.max_side), .most = TD_MAX_IMAGE_SIDE},
    [TD_SETTING_SIZE_MULTIPLE] = {"size_multiple", &count, AT(image.multiple),
                                  .most = TD_MAX_IMAGE_SIDE},
    [TD_SETTING_CROP] = {"crop", &size, AT(image.crop)},
    [TD_SETTING_RESIZE_FILTER] = {"resize_filter", &choice, AT(image.filter), TD_FILTER_CHOICES},
    [TD_SETTING_PAD_VALUE] = {"pad_value", &channels, AT(image.pad)},
    [TD_SETTING_CHANNEL_ORDER] = {"channel_order", &choice, AT(image.channel_order),
                                  TD_CHANNEL_ORDER_CHOICES},
    [TD_SETTING_MEAN] = {"mean", &channels, AT(image.mean)},
    [TD_SETTING_STD] = {"std", &channels, AT(image.std)},
    [TD_SETTING_SAMPLE_RATE] = {"sample_rate", &count, AT(sound.rate),
                                .most = TD_HIGHEST_SAMPLE_RATE},
    [TD_SETTING_SOUND_CHANNELS] = {"sound_channels", &count, AT(sound.channels),
                                   .most = TD_MOST_SOUND_CHANNELS},
    [TD_SETTING_SOUND_FEATURES] = {"sound_features", &choice, AT(sound.features),
                                   TD_SOUND_FEATURE_CHOICES},
    [TD_SETTING_OUTPUT_SAMPLE_RATE] = {"output_sample_rate", &count, AT(output_rate),
                                       .most = TD_HIGHEST_SAMPLE_RATE},
};

const char *td_setting_name(td_setting setting) {
    return rows[setting].name;
}

static bool is_named(const row *setting, td_string name) {
    if (name.size != strlen(setting->name))
        return false;
    for (size_t i = 0; i < name.size; i++)
        if ((name.data[i] == '-' ? '_' : tolower((unsigned char)name.data[i])) != setting->name[i])
            return false;
    return true;
}

td_setting td_setting_named(td_string name) {
    td_setting setting = 0;
    while (setting < TD_SETTING_COUNT && !is_named(&rows[setting], name))
        setting++;
    return setting;
}

td_status td_declared_set(td_declared *declared, td_setting setting, const char *text,
                          const char *source, td_error *error) {
    const row *found = &rows[setting];
    TD_TRY(found->kind->parse(found, text, (char *)declared + found->offset, error));
    declared->sources[setting] = source;
    return TD_OK;
}

void td_declared_show(const td_declared *declared, td_setting setting, td_buffer *out) {
    const row *found = &rows[setting];
    found->kind->show(found, (const char *)declared + found->offset, out);
}

/* The sizes that went with another way of resizing give way, but for the final one. */
static void drop_geometry(td_declared *declared) {
    td_image_recipe *image = &declared->image;
    if (image->crop.width) {
        image->size = image->crop;
        declared->sources[TD_SETTING_IMAGE_SIZE] = declared->sources[TD_SETTING_CROP];
    }
    image->crop = (td_image_size){0};
    image->max_side = 0;
    declared->sources[TD_SETTING_CROP] = declared->sources[TD_SETTING_MAX_SIDE] = NULL;
}

void td_declared_merge(td_declared *declared, const td_declared *later) {
    if (later->sources[TD_SETTING_RESIZE]) {
        if (later->image.resize != declared->image.resize)
            drop_geometry(declared);
        declared->image_fault = NULL;
    }
    for (td_setting setting = 0; setting < TD_SETTING_COUNT; setting++) {
        const row *found = &rows[setting];
        if (!later->sources[setting])
            continue;
        memcpy((char *)declared + found->offset, (const char *)later + found->offset,
               found->kind->size);
        declared->sources[setting] = later->sources[setting];
    }
    declared->image.rounds_crop |= later->image.rounds_crop;
    if (later->has_sound_details)
        declared->sound.details = later->sound.details;
    if (later->sources[TD_SETTING_SOUND_FEATURES])
        declared->sound_fault = NULL;
    declared->is_for_all_inputs |= later->is_for_all_inputs;
    if (later->labels_source) {
        declared->labels = later->labels;
        declared->labels_source = later->labels_source;
    }
    declared->model_type = later->model_type ? later->model_type : declared->model_type;
    declared->task = later->task ? later->task : declared->task;
    declared->head = later->head ? later->head : declared->head;
    declared->is_end_to_end |= later->is_end_to_end;
    declared->warning = later->warning ? later->warning : declared->warning;
    declared->image_fault = later->image_fault ? later->image_fault : declared->image_fault;
}
