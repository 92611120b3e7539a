/* What declared.c and the reader of each source share. One thread reads a model's.
 *
 * A reader is given a zeroed td_declared. It fails through the td_config, and what it had filled is
 * then dropped. */
#ifndef TD_MEDIA_DECLARED_READERS_H
#define TD_MEDIA_DECLARED_READERS_H

#include "engine/formats/safetensors/config.h"
#include "engine/run/model.h"
#include "media/declared/declared.h"

/* Above this, a class's number is taken for a mistake. */
enum { TD_MAX_CLASSES = 1 << 20 };

/* For a reader: sets `member` of the td_declared, and notes the source of its setting. */
#define TD_DECLARE(declared, setting, member, value, source)                                       \
    ((declared)->member = (value), (declared)->sources[TD_SETTING_##setting] = (source))

/* labels.c. `names` has `count` entries, some of which may be empty. False when memory is short. */
bool td_declare_labels(td_declared *declared, const td_string *names, size_t count,
                       const char *source, td_pool *pool);
/* From config.json. */
void td_read_config_labels(const td_config *config, td_pool *pool, td_declared *declared);

/* image_processor.c: preprocessor_config.json, if it is one for images. `model_type` may be NULL.
 */
void td_read_image_processor(const td_config *processor, const char *model_type,
                             td_declared *declared);
/* A number, or a list with one for each channel, times `factor`. Empty if it is absent. */
td_channel_values td_config_channels(const td_config *config, const char *key, double factor);

/* sound_processor.c: preprocessor_config.json, if it is one for sound. */
void td_read_sound_processor(const td_config *processor, td_declared *declared);
void td_read_output_rate(const td_config *config, const char *key, td_declared *declared);
td_status td_read_sound_properties(const td_model_info *info, td_declared *declared,
                                   td_error *error);

/* timm.c: the object that config.json calls pretrained_cfg. */
void td_read_timm(const td_config *settings, td_declared *declared);

/* ultralytics.c: nothing, for a model that it did not export. */
td_status td_read_ultralytics(const td_model_info *info, td_pool *pool, td_declared *declared,
                              td_error *error);

/* What a photo is resized to, for `crop` to be the share of it that "crop_pct" gives. */
td_image_size td_size_before_crop(const td_config *config, td_image_size crop, double usual_share);

#endif
