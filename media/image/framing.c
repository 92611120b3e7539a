/* Sizes are rounded as the libraries that models are trained with round them, since a shift of one
 * pixel shows in a model's scores. */
#include "media/image/framing.h"

#include <math.h>

#include "base/numeric.h"

/* No side of a file is longer than 2^32, so none of these overflows. */
static size_t side_of(double length) {
    return (size_t)fmin(fmax(length, 1), 0x1p50);
}

static td_image_size scaled(td_image_size size, double across, double down) {
    return (td_image_size){side_of(nearbyint((double)size.width * across)),
                           side_of(nearbyint((double)size.height * down))};
}

static td_image_size scaled_to(td_image_size photo, td_image_size size,
                               double (*choose)(double, double)) {
    double scale = choose((double)size.width / (double)photo.width,
                          (double)size.height / (double)photo.height);
    return scaled(photo, scale, scale);
}

static td_image_size cover(td_image_size photo, td_image_size size, size_t max_side) {
    if (size.width != size.height)
        return scaled_to(photo, size, fmax);
    double shorter = (double)TD_MIN(photo.width, photo.height);
    double longer = (double)TD_MAX(photo.width, photo.height), wanted = (double)size.width;
    if (max_side && longer / shorter * wanted > (double)max_side)
        wanted = (double)max_side * shorter / longer;
    if (nearbyint(wanted) == shorter)
        return photo;
    size_t least = side_of(nearbyint(wanted)), most = side_of(wanted * longer / shorter);
    most = max_side ? TD_MIN(most, max_side) : most;
    return photo.width < photo.height ? (td_image_size){least, most} : (td_image_size){most, least};
}

static size_t nearest_multiple(size_t side, size_t multiple) {
    return multiple ? side_of(nearbyint((double)side / (double)multiple)) * multiple : side;
}

static td_image_size resize(const td_image_recipe *recipe, td_image_size photo) {
    td_image_size size = recipe->size;
    if (!size.width)
        size = photo;
    else if (recipe->resize == TD_RESIZE_SHORTER)
        size = cover(photo, size, recipe->max_side);
    else if (recipe->resize != TD_RESIZE_STRETCH)
        size = scaled_to(photo, size, fmin);
    if (recipe->resize == TD_RESIZE_LETTERBOX)
        return size;
    return (td_image_size){nearest_multiple(size.width, recipe->multiple),
                           nearest_multiple(size.height, recipe->multiple)};
}

/* Where a side starts when it is put in the middle of another. */
static ptrdiff_t centred(size_t side, size_t room, bool rounds) {
    double margin = ((double)side - (double)room) / 2;
    return (ptrdiff_t)(margin > 0 && rounds ? -nearbyint(margin)
                       : margin > 0         ? -floor(margin)
                                            : floor(-margin));
}

static td_framing follow(const td_image_recipe *recipe, td_image_size photo, bool fills_size) {
    td_framing framing = {photo, .resized = resize(recipe, photo)};
    bool is_letterbox = recipe->resize == TD_RESIZE_LETTERBOX;
    bool pads = is_letterbox || (recipe->resize == TD_RESIZE_LONGER && fills_size);
    framing.frame = recipe->crop.width           ? recipe->crop
                    : pads && recipe->size.width ? recipe->size
                                                 : framing.resized;
    if (recipe->crop.width || is_letterbox) {
        framing.left = centred(framing.resized.width, framing.frame.width, recipe->rounds_crop);
        framing.top = centred(framing.resized.height, framing.frame.height, recipe->rounds_crop);
    }
    return framing;
}

td_image_recipe td_recipe_for_input(td_image_recipe recipe, td_image_size photo,
                                    td_image_size input, bool has_mask) {
    /* Such a recipe is for a model that sees all of the photo. */
    bool keeps_all = recipe.max_side || recipe.multiple;
    recipe.multiple = 0;
    if (recipe.crop.width) {
        recipe.resize = recipe.size.width ? recipe.resize : TD_RESIZE_STRETCH;
        recipe.size = scaled(recipe.size.width ? recipe.size : photo,
                             (double)input.width / (double)recipe.crop.width,
                             (double)input.height / (double)recipe.crop.height);
        recipe.crop = input;
    } else if (recipe.resize == TD_RESIZE_SHORTER && !keeps_all) {
        recipe.size = (td_image_size){TD_MAX(recipe.size.width, input.width),
                                      TD_MAX(recipe.size.height, input.height)};
        recipe.crop = input;
    } else {
        if (recipe.resize == TD_RESIZE_SHORTER)
            recipe.resize = has_mask ? TD_RESIZE_LONGER : TD_RESIZE_STRETCH;
        recipe.size = input;
    }
    return recipe;
}

/* With one side fixed, a recipe that keeps the photo's proportions and has no size follows that. */
static td_image_size complete(const td_image_recipe *recipe, const td_framing *unbound,
                              td_image_size input) {
    td_image_size usual = unbound->frame;
    if (recipe->resize != TD_RESIZE_STRETCH && !recipe->size.width)
        usual = scaled_to(unbound->photo, input, fmax);
    return (td_image_size){input.width ? input.width : usual.width,
                           input.height ? input.height : usual.height};
}

td_framing td_frame_photo(const td_image_recipe *recipe, td_image_size photo, td_image_size input,
                          bool has_mask) {
    td_image_recipe sized = *recipe;
    if (!sized.size.width && sized.resize != TD_RESIZE_STRETCH)
        sized.size = sized.crop;
    td_framing unbound = follow(&sized, photo, sized.pad.count != 0);
    if (!input.width && !input.height)
        return unbound;
    sized = td_recipe_for_input(sized, photo, complete(&sized, &unbound, input), has_mask);
    return follow(&sized, photo, true);
}

td_placement td_placement_of(const td_framing *framing) {
    return (td_placement){
        framing->photo,
        framing->frame,
        .scale_x = (double)framing->resized.width / (double)framing->photo.width,
        .scale_y = (double)framing->resized.height / (double)framing->photo.height,
        .offset_x = (double)framing->left,
        .offset_y = (double)framing->top,
    };
}
