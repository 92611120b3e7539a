/* Image files, which are refused if any pixel is missing. Any thread. */
#ifndef TD_MEDIA_IMAGE_IMAGE_FILE_H
#define TD_MEDIA_IMAGE_IMAGE_FILE_H

#include "base/memory.h"
#include "media/image/pixels.h"

#define TD_IMAGE_FORMATS "JPEG, PNG, WebP, GIF or BMP"

/* Goes by the first bytes alone. It also knows formats that are only named when they are refused.
 */
bool td_is_image_file(td_string file);

/* Replaces a data: URL with its contents, which lie in `pool`. Leaves anything else as it is. */
td_status td_image_file_unwrap(td_string *file, td_pool *pool, td_error *error);

typedef struct td_image_wish {
    /* Of the image as it is stored. By default, 0, a JPEG that is reduced may have more. */
    size_t pixel_limit;
    size_t channels;       /* 1, 3 or 4. Alpha is dropped, not blended. 0 reads the size alone. */
    td_image_size resized; /* The upright size that it is bound for, which may save work. */
    td_image_filter filter;
} td_image_wish;

/* The caller frees `image->pixels` with free(), whether it succeeds or not. */
td_status td_image_file_read(td_string file, const td_image_wish *wish, td_image *image,
                             td_error *error);

#endif
