/* Image files, which are refused if any pixel is missing. Any thread. */
#ifndef TD_MEDIA_IMAGE_IMAGE_FILE_H
#define TD_MEDIA_IMAGE_IMAGE_FILE_H

#include "base/memory.h"
#include "media/image/pixels.h"

#define TD_IMAGE_FORMATS "JPEG, PNG, WebP, GIF or BMP"

/* Goes by the first bytes alone. It also knows the formats that are refused by name. */
bool td_is_image_file(td_string file);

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
