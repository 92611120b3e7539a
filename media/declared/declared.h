/* What is declared of a model's use: how media become its inputs, and what its classes are called.
 *
 * Each source fills a td_declared of its own, and later ones replace earlier ones, setting by
 * setting: the JSON files beside the model, the model's file, config.pbtxt, then the flags. A
 * setting is a member here and a row in settings.c, which gives it its name in all of those and in
 * what clients are shown. Any thread. */
#ifndef TD_MEDIA_DECLARED_DECLARED_H
#define TD_MEDIA_DECLARED_DECLARED_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "media/audio/samples.h"
#include "media/image/recipe.h"

typedef enum td_setting {
    TD_SETTING_RESIZE,
    TD_SETTING_IMAGE_SIZE,
    TD_SETTING_MAX_SIDE,
    TD_SETTING_SIZE_MULTIPLE,
    TD_SETTING_CROP,
    TD_SETTING_RESIZE_FILTER,
    TD_SETTING_PAD_VALUE,
    TD_SETTING_CHANNEL_ORDER,
    TD_SETTING_MEAN,
    TD_SETTING_STD,
    TD_SETTING_SAMPLE_RATE,
    TD_SETTING_SOUND_CHANNELS,
    TD_SETTING_SOUND_FEATURES,
    TD_SETTING_OUTPUT_SAMPLE_RATE,
    TD_SETTING_COUNT
} td_setting;

#define TD_DECLARING_FILES "config.json", "preprocessor_config.json", "processor_config.json"
#define TD_SOURCE_MODEL_FILE "model file"

/* Zeroed, it declares nothing. */
typedef struct td_declared {
    td_image_recipe image;
    td_sound_recipe sound;
    size_t output_rate; /* Of a waveform that it gives. */
    /* Where each setting came from, as a literal such as "config.pbtxt". NULL if it is not set. */
    const char *sources[TD_SETTING_COUNT];

    /* The rest is only read from the model and its JSON files, and may be NULL. */
    td_string labels; /* A line for each class, which is blank if the class has no name. */
    const char *labels_source;
    const char *model_type; /* As config.json has it: "detr". */
    const char *task;       /* As Ultralytics has it: "detect", "segment", "classify". */
    const char *head;       /* Likewise, the class of the last layer: "Detect", "RTDETRDecoder". */
    bool is_end_to_end;     /* It gives finished boxes, which need no suppression. */
    bool is_for_all_inputs; /* The mean and std in its file are not those of one input. */
    /* Why a file could not be followed. Tensors are served all the same. */
    const char *warning;
    const char *image_fault; /* The same, where photos would get wrong answers. */
    const char *sound_fault; /* And where sounds would. */
    bool has_sound_details;
} td_declared;

/* As config.pbtxt and the metadata spell it: "image_size". A flag has dashes. */
const char *td_setting_name(td_setting setting);
/* Takes either spelling, in any case. TD_SETTING_COUNT if there is none. */
td_setting td_setting_named(td_string name);

/* Sets it from what a user wrote. The message says what was expected. */
td_status td_declared_set(td_declared *declared, td_setting setting, const char *text,
                          const char *source, td_error *error);
/* Appends its value, as a user would write it. */
void td_declared_show(const td_declared *declared, td_setting setting, td_buffer *out);
/* Takes on all that `later` declares. */
void td_declared_merge(td_declared *declared, const td_declared *later);

struct td_model_info;

/* Fills `declared` from the model's metadata and the JSON files that go with it. `path` is the
 * model's file or folder, and `folder` the one with its config.pbtxt; either may be NULL. The
 * result points into `pool`. It fails only when memory is short, and blocks on the disk. */
td_status td_declared_read(const struct td_model_info *info, const char *path, const char *folder,
                           td_pool *pool, td_declared *declared, td_error *error);

#endif
