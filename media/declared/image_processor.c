/* The image processors of transformers. A file leaves out what its class does by default, and a
 * lone number for the size means different things to different classes, so each has a row here. */
#include <math.h>

#include "media/declared/readers.h"

typedef enum statistics { UNSCALED, HALVES, IMAGENET, OPENAI } statistics;

static const td_channel_values means[] = {
    [UNSCALED] = {{0}, 1},
    [HALVES] = {{0.5f}, 1},
    [IMAGENET] = {{0.485f, 0.456f, 0.406f}, 3},
    [OPENAI] = {{0.48145466f, 0.4578275f, 0.40821073f}, 3},
};
static const td_channel_values deviations[] = {
    [UNSCALED] = {{1}, 1},
    [HALVES] = {{0.5f}, 1},
    [IMAGENET] = {{0.229f, 0.224f, 0.225f}, 3},
    [OPENAI] = {{0.26862954f, 0.26130258f, 0.27577711f}, 3},
};

enum {
    /* The size is that of the crop, which is `share` of the resize. */
    SIZE_IS_CROP = 1,
    WARPS_WHEN_LARGE = 2, /* Unless it is 384 or more, when the photo is stretched to it. */
    IS_BGR = 4,
    PADS_TO_SQUARE = 8, /* With grey, before the resize. */
    DIVIDES_TWICE = 16,
};

typedef struct processor_class {
    const char *names; /* Without their endings, and then the model types that it is for. */
    td_resize_mode resize;
    size_t size, crop;
    td_image_filter filter;
    statistics statistics;
    unsigned traits;
    double share;
    size_t max_side, multiple;
} processor_class;

#define STRETCH TD_RESIZE_STRETCH
#define SHORTER TD_RESIZE_SHORTER
#define BILINEAR TD_SAMPLE_BILINEAR
#define BICUBIC TD_SAMPLE_BICUBIC

static const processor_class classes[] = {
    {"ViT|vit_mae|vit_msn|swin|swinv2", STRETCH, 224, 0, BILINEAR, .statistics = HALVES},
    {"DeiT|Beit|data2vec-vision", STRETCH, 256, 224, BICUBIC, .statistics = HALVES},
    {"CLIP|ChineseCLIP|Bit|ViTHybrid|dinov2", SHORTER, 224, 224, BICUBIC, .statistics = OPENAI},
    {"Siglip", STRETCH, 224, 0, BICUBIC, .statistics = HALVES},
    {"Blip", STRETCH, 384, 0, BICUBIC, .statistics = OPENAI},
    {"ConvNext|convnextv2|resnet|regnet|cvt", SHORTER, 384, 0, BILINEAR, HALVES,
     SIZE_IS_CROP | WARPS_WHEN_LARGE, .share = 0.875},
    {"Levit", SHORTER, 224, 224, BICUBIC, IMAGENET, SIZE_IS_CROP, .share = 0.875},
    {"PoolFormer", SHORTER, 224, 224, BICUBIC, IMAGENET, SIZE_IS_CROP, .share = 0.9},
    {"MobileNetV1|MobileNetV2|mobilenet_v1|mobilenet_v2", SHORTER, 256, 224, BILINEAR,
     .statistics = HALVES},
    {"MobileViT|mobilevitv2", SHORTER, 224, 256, BILINEAR, UNSCALED, .traits = IS_BGR},
    {"EfficientNet", STRETCH, 346, 0, TD_SAMPLE_NEAREST, HALVES, .traits = DIVIDES_TWICE},
    {"Detr|ConditionalDetr|DeformableDetr|GroundingDino|table-transformer", SHORTER, 800, 0,
     BILINEAR, IMAGENET, .max_side = 1333},
    {"Yolos", SHORTER, 800, 0, BILINEAR, IMAGENET, .max_side = 1333, .multiple = 16},
    {"MaskFormer|Mask2Former", SHORTER, 800, 0, BILINEAR, IMAGENET, .max_side = 1333,
     .multiple = 32},
    {"RTDetr|rt_detr", STRETCH, 640, 0, BILINEAR, .statistics = UNSCALED},
    {"OwlViT", STRETCH, 768, 0, BICUBIC, .statistics = OPENAI},
    {"Owlv2", STRETCH, 960, 0, BILINEAR, OPENAI, .traits = PADS_TO_SQUARE},
    {"Segformer", STRETCH, 512, 0, BILINEAR, .statistics = IMAGENET},
    {"DPT", STRETCH, 384, 0, BICUBIC, .statistics = HALVES},
    {"Sam", TD_RESIZE_LONGER, 1024, 0, BILINEAR, .statistics = IMAGENET},
};

/* Of any other class, only what its file says is known. */
static const processor_class other_class = {"", .filter = BILINEAR};

static const processor_class *find_class(const td_config *file, const char *model_type) {
    const char *name = td_config_text(file, "feature_extractor_type", model_type ? model_type : "");
    name = td_config_text(file, "image_processor_type", name);
    const char *end = strstr(name, "ImageProcessor");
    end = end ? end : strstr(name, "FeatureExtractor");
    td_string stem = end ? td_text_between(name, end) : td_text(name);
    for (size_t i = 0; i < TD_COUNT_OF(classes); i++)
        if (td_text_choice(classes[i].names, stem) >= 0)
            return &classes[i];
    return &other_class;
}

td_channel_values td_config_channels(const td_config *config, const char *key, double factor) {
    const cJSON *member = td_config_member(config, key);
    bool is_list = cJSON_IsArray(member);
    td_channel_values read = {0};
    for (const cJSON *at = is_list ? member->child : member; at; at = is_list ? at->next : NULL) {
        if (!cJSON_IsNumber(at) || !(fabs(at->valuedouble) < 1e9) ||
            read.count == TD_MAX_CHANNELS) {
            td_config_fail(config, TD_INVALID, "%s should be one to %d numbers", key,
                           TD_MAX_CHANNELS);
            return (td_channel_values){0};
        }
        read.values[read.count++] = (float)(at->valuedouble * factor);
    }
    return read;
}

static size_t read_side(const td_config *config, const char *key, size_t fallback) {
    return (size_t)td_config_int(config, key, (int64_t)fallback, 1, TD_MAX_IMAGE_SIDE);
}

static td_image_size square(size_t side) {
    return (td_image_size){side, side};
}

/* A number, [height, width] or an object with those. Zero for an object without them. */
static td_image_size read_size(const td_config *file, const char *key, size_t fallback) {
    const cJSON *member = td_config_member(file, key);
    if (cJSON_IsObject(member)) {
        td_config sides = td_config_object(file, key);
        td_image_size size = {read_side(&sides, "width", 0), read_side(&sides, "height", 0)};
        return size.width && size.height ? size : square(0);
    }
    if (!cJSON_IsArray(member))
        return square(read_side(file, key, fallback));
    td_channel_values sides = td_config_channels(file, key, 1);
    if (sides.count == 2 && fminf(sides.values[0], sides.values[1]) >= 1 &&
        fmaxf(sides.values[0], sides.values[1]) <= TD_MAX_IMAGE_SIDE)
        return (td_image_size){(size_t)sides.values[1], (size_t)sides.values[0]};
    td_config_fail(file, TD_INVALID, "%s should be [height, width]", key);
    return square(0);
}

static void read_edges(const td_config *file, td_image_recipe *image) {
    td_config sides = td_config_object(file, "size");
    size_t shortest = read_side(&sides, "shortest_edge", 0);
    size_t longest = read_side(&sides, "longest_edge", 0);
    image->resize = shortest ? TD_RESIZE_SHORTER : TD_RESIZE_LONGER;
    image->max_side = shortest ? longest : 0;
    image->size = shortest || longest ? square(shortest ? shortest : longest)
                                      : (td_image_size){read_side(&sides, "max_width", 0),
                                                        read_side(&sides, "max_height", 0)};
    if (!image->size.width || !image->size.height)
        td_config_fail(file, TD_UNSUPPORTED,
                       "size should have height and width, shortest_edge or longest_edge");
}

static void read_resize(const td_config *file, const processor_class *class,
                        td_image_recipe *image) {
    const cJSON *size = td_config_member(file, "size");
    image->size = read_size(file, "size", class->size);
    if (cJSON_IsObject(size) && !image->size.width) {
        read_edges(file, image);
    } else if (!cJSON_IsObject(size) && !cJSON_IsArray(size)) {
        bool crops = class == &other_class && image->crop.width;
        image->resize = (int)(crops ? TD_RESIZE_SHORTER : class->resize);
        image->max_side = class->max_side ? read_side(file, "max_size", class->max_side) : 0;
    }
    if (td_config_flag(file, "keep_aspect_ratio", false))
        image->resize = TD_RESIZE_SHORTER;
    if (class->traits & PADS_TO_SQUARE && td_config_flag(file, "do_pad", true))
        image->resize = TD_RESIZE_LONGER;
    int64_t multiple =
        td_config_int(file, "size_divisor", (int64_t) class->multiple, 0, TD_MAX_IMAGE_SIDE);
    multiple = td_config_int(file, "ensure_multiple_of", multiple, 0, TD_MAX_IMAGE_SIDE);
    image->multiple = multiple > 1 ? (size_t)multiple : 0;
    image->filter = TD_SAMPLE_NEAREST +
                    (int)td_config_int(file, "resample", class->filter - TD_SAMPLE_NEAREST, 0, 5);
}

static void widen_for_crop(const td_config *file, const processor_class *class,
                           td_image_recipe *image) {
    if (class->traits & WARPS_WHEN_LARGE && image->size.width >= 384) {
        image->resize = TD_RESIZE_STRETCH;
        image->crop = square(0);
    } else if (image->resize == TD_RESIZE_SHORTER) {
        image->crop = class->traits & WARPS_WHEN_LARGE ? image->size : image->crop;
        image->size = td_size_before_crop(file, image->size, class->share);
    }
}

static float for_channel(const td_channel_values *values, size_t channel) {
    return values->values[values->count > 1 ? channel : 0];
}

/* The file's numbers are for pixels that have been rescaled, and ours for pixels as they are. */
static void read_normalisation(const td_config *file, const processor_class *class,
                               td_image_recipe *image) {
    td_channel_values mean = td_config_channels(file, "image_mean", 1);
    td_channel_values std = td_config_channels(file, "image_std", 1);
    bool is_usual = class == &other_class ? mean.count > 0 : class->statistics != UNSCALED;
    bool normalises = td_config_flag(file, "do_normalize", is_usual) && !(class->traits & IS_BGR);
    if (!normalises || !mean.count)
        mean = means[normalises ? class->statistics : UNSCALED];
    if (!normalises || !std.count)
        std = deviations[normalises ? class->statistics : UNSCALED];
    bool rescales = td_config_flag(file, "do_rescale", true);
    double factor = rescales ? td_config_real(file, "rescale_factor", 1 / 255.0) : 1;
    double offset = rescales && td_config_flag(file, "rescale_offset", false);
    bool twice = class->traits & DIVIDES_TWICE && td_config_flag(file, "include_top", true);
    image->mean.count = mean.count;
    image->std.count = std.count;
    for (size_t i = 0; i < TD_MAX_CHANNELS; i++) {
        double deviation = for_channel(&std, i);
        image->mean.values[i] = (float)((for_channel(&mean, i) + offset) / factor);
        image->std.values[i] = (float)(deviation * (twice ? deviation : 1) / factor);
        if (!isfinite(image->mean.values[i]) || (i < std.count && !isnormal(image->std.values[i])))
            td_config_fail(file, TD_INVALID, "image_std and rescale_factor must not be 0");
    }
}

static bool is_for_images(const td_config *file) {
    static const char *const keys[] = {"image_processor_type", "image_mean", "do_resize", "size",
                                       "crop_size"};
    for (size_t i = 0; i < TD_COUNT_OF(keys); i++)
        if (td_config_member(file, keys[i]))
            return true;
    return false;
}

void td_read_image_processor(const td_config *file, const char *model_type, td_declared *declared) {
    td_config timm = td_config_object(file, "data_config");
    if (timm.json || !is_for_images(file)) {
        td_read_timm(&timm, declared);
        return;
    }
    const processor_class *class = find_class(file, model_type);
    td_image_recipe *image = &declared->image;
    if (td_config_flag(file, "do_center_crop", class->crop != 0))
        image->crop = read_size(file, "crop_size", class->crop);
    if (td_config_flag(file, "do_resize", true)) {
        read_resize(file, class, image);
        if (class->traits & SIZE_IS_CROP)
            widen_for_crop(file, class, image);
    }
    read_normalisation(file, class, image);
    if (td_config_flag(file, "do_flip_channel_order", class->traits & IS_BGR))
        image->channel_order = TD_ORDER_BGR;
    if (class->traits & PADS_TO_SQUARE)
        image->pad = (td_channel_values){{127.5f}, 1};

    const bool is_set[TD_SETTING_COUNT] = {
        [TD_SETTING_RESIZE] = image->size.width,
        [TD_SETTING_IMAGE_SIZE] = image->size.width,
        [TD_SETTING_MAX_SIDE] = image->max_side,
        [TD_SETTING_SIZE_MULTIPLE] = image->multiple,
        [TD_SETTING_CROP] = image->crop.width,
        [TD_SETTING_RESIZE_FILTER] = image->filter,
        [TD_SETTING_PAD_VALUE] = image->pad.count,
        [TD_SETTING_CHANNEL_ORDER] = image->channel_order,
        [TD_SETTING_MEAN] = true,
        [TD_SETTING_STD] = true,
    };
    for (td_setting setting = 0; setting < TD_SETTING_COUNT; setting++)
        declared->sources[setting] = is_set[setting] ? file->name : NULL;
}
