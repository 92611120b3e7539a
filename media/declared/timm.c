/* timm's settings, as its transform for evaluation follows them. */
#include <math.h>

#include "media/declared/readers.h"

static td_image_size read_input_size(const td_config *settings) {
    td_channel_values sizes = td_config_channels(settings, "input_size", 1);
    const float *sides = sizes.values + 1;
    if (!sizes.count)
        return (td_image_size){224, 224};
    if (sizes.count == 3 && fminf(sides[0], sides[1]) >= 1 &&
        fmaxf(sides[0], sides[1]) <= TD_MAX_IMAGE_SIDE)
        return (td_image_size){(size_t)sides[1], (size_t)sides[0]};
    td_config_fail(settings, TD_INVALID, "input_size should be [channels, height, width]");
    return (td_image_size){1, 1};
}

static int read_choice(const td_config *settings, const char *key, const char *fallback,
                       const char *choices) {
    const char *text = td_config_text(settings, key, fallback);
    int index = td_text_choice(choices, td_text(text));
    if (index < 0)
        td_config_fail(settings, TD_UNSUPPORTED, "%s is '%.100s'; expected one of %s", key, text,
                       choices);
    return TD_MAX(index, 0);
}

td_image_size td_size_before_crop(const td_config *config, td_image_size crop, double usual_share) {
    double share = td_config_real(config, "crop_pct", usual_share);
    if (share < 0.1 || share > 2) {
        td_config_fail(config, TD_INVALID, "crop_pct is %g; expected 0.1 to 2", share);
        return crop;
    }
    return (td_image_size){TD_MAX((size_t)((double)crop.width / share), 1),
                           TD_MAX((size_t)((double)crop.height / share), 1)};
}

void td_read_timm(const td_config *settings, td_declared *declared) {
    static const td_channel_values usual_mean = {{123.675f, 116.28f, 103.53f}, 3};
    static const td_channel_values usual_std = {{58.395f, 57.12f, 57.375f}, 3};
    if (!settings->json)
        return;
    const char *source = settings->name;
    td_image_size crop = read_input_size(settings);
    td_image_size size = td_size_before_crop(settings, crop, 0.875);
    static const td_resize_mode modes[] = {TD_RESIZE_SHORTER, TD_RESIZE_STRETCH,
                                           TD_RESIZE_LETTERBOX};
    td_resize_mode mode =
        modes[read_choice(settings, "crop_mode", "center", "center|squash|border")];
    int filter = read_choice(settings, "interpolation", "bicubic", TD_FILTER_CHOICES);
    td_channel_values mean = td_config_channels(settings, "mean", 255);
    td_channel_values std = td_config_channels(settings, "std", 255);
    TD_DECLARE(declared, RESIZE, image.resize, (int)mode, source);
    TD_DECLARE(declared, IMAGE_SIZE, image.size, size, source);
    TD_DECLARE(declared, CROP, image.crop, crop, source);
    TD_DECLARE(declared, RESIZE_FILTER, image.filter, filter, source);
    TD_DECLARE(declared, MEAN, image.mean, mean.count ? mean : usual_mean, source);
    TD_DECLARE(declared, STD, image.std, std.count ? std : usual_std, source);
    if (mode == TD_RESIZE_LETTERBOX)
        TD_DECLARE(declared, PAD_VALUE, image.pad, declared->image.mean, source);
    declared->image.rounds_crop = true;
}
