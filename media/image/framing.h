/* Works out where a photo goes in a model's input. Any thread. */
#ifndef TD_MEDIA_IMAGE_FRAMING_H
#define TD_MEDIA_IMAGE_FRAMING_H

#include "media/image/recipe.h"

/* All is upright. The resized photo may reach past the frame, or leave some of it to padding. */
typedef struct td_framing {
    td_image_size photo, resized, frame;
    ptrdiff_t left, top; /* Of the resized photo, in the frame. */
} td_framing;

/* A side of `input` is 0 where the model leaves it free. One that is fixed wins over the recipe,
 * whose crop then keeps its share of the photo. `has_mask` says that the model can be told which
 * pixels are padding. */
td_framing td_frame_photo(const td_image_recipe *recipe, td_image_size photo, td_image_size input,
                          bool has_mask);

/* What a recipe comes to for an input whose sides are both fixed. The photo matters only to a crop
 * with no resize. */
td_image_recipe td_recipe_for_input(td_image_recipe recipe, td_image_size photo,
                                    td_image_size input, bool has_mask);

td_placement td_placement_of(const td_framing *framing);

#endif
