/* The first frame of a GIF file, by giflib, a row at a time. What the frame leaves of the screen
 * has the transparent colour, or else the first. */
#include <gif_lib.h>
#include <stdlib.h>

#include "base/memory.h"
#include "media/image/decoders.h"

static int on_read(GifFileType *gif, GifByteType *bytes, int count) {
    td_string *rest = gif->UserData;
    size_t size = TD_MIN((size_t)count, rest->size);
    memcpy(bytes, rest->data, size);
    *rest = td_text_after(*rest, size);
    return (int)size;
}

static td_status fail(int code, td_error *error) {
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return td_fail_memory(error);
    const char *reason = code == D_GIF_ERR_READ_FAILED ? "it is cut short" : GifErrorString(code);
    return td_fail(error, TD_INVALID, "the GIF file cannot be read: %s",
                   reason ? reason : "it is damaged");
}

static bool read_extension(GifFileType *gif, int *transparent) {
    int code;
    GifByteType *block;
    GraphicsControlBlock control;
    if (DGifGetExtension(gif, &code, &block) != GIF_OK)
        return false;
    if (code == GRAPHICS_EXT_FUNC_CODE && block &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        *transparent = control.TransparentColor;
    while (block)
        if (DGifGetExtensionNext(gif, &block) != GIF_OK)
            return false;
    return true;
}

static td_status find_frame(GifFileType *gif, int *transparent, td_error *error) {
    for (GifRecordType type; DGifGetRecordType(gif, &type) == GIF_OK;) {
        if (type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif) != GIF_OK)
            break;
        if (type == IMAGE_DESC_RECORD_TYPE && gif->Image.Width > 0 && gif->Image.Height > 0)
            return TD_OK;
        if (type != EXTENSION_RECORD_TYPE)
            return td_fail(error, TD_INVALID, "the GIF file has no pixels");
        if (!read_extension(gif, transparent))
            break;
    }
    return fail(gif->Error, error);
}

/* With no table of colours, the indices are shades of grey. */
static void read_palette(const GifFileType *gif, int transparent, uint8_t palette[256][4]) {
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int i = 0; i < 256; i++) {
        GifByteType grey = map ? 0 : (GifByteType)i;
        GifColorType colour =
            map && i < map->ColorCount ? map->Colors[i] : (GifColorType){grey, grey, grey};
        memcpy(palette[i],
               (uint8_t[]){colour.Red, colour.Green, colour.Blue, i == transparent ? 0 : 255}, 4);
    }
}

static td_status read_frame(GifFileType *gif, int transparent, GifPixelType *line, td_image *image,
                            td_error *error) {
    static const int starts[] = {0, 4, 2, 1}, steps[] = {8, 8, 4, 2};
    const GifImageDesc *frame = &gif->Image;
    uint8_t palette[256][4];
    read_palette(gif, transparent, palette);
    for (size_t i = 0; i < image->width * image->height; i++)
        memcpy(image->pixels + 4 * i, palette[TD_MAX(transparent, 0)], 4);
    for (int pass = 0; pass < (frame->Interlace ? 4 : 1); pass++) {
        for (int y = starts[pass]; y < frame->Height; y += frame->Interlace ? steps[pass] : 1) {
            if (DGifGetLine(gif, line, frame->Width) != GIF_OK)
                return fail(gif->Error, error);
            uint8_t *out =
                image->pixels + 4 * ((size_t)(frame->Top + y) * image->width + (size_t)frame->Left);
            for (int x = 0; x < frame->Width; x++, out += 4)
                memcpy(out, palette[line[x]], 4);
        }
    }
    return TD_OK;
}

static td_status decode(GifFileType *gif, const td_image_wish *wish, td_image *image,
                        td_error *error) {
    int transparent = NO_TRANSPARENT_COLOR;
    TD_TRY(find_frame(gif, &transparent, error));
    image->width = (size_t)TD_MAX(gif->SWidth, gif->Image.Left + gif->Image.Width);
    image->height = (size_t)TD_MAX(gif->SHeight, gif->Image.Top + gif->Image.Height);
    TD_TRY(td_image_check_size(image, wish, error));
    if (!wish->channels)
        return TD_OK;
    TD_TRY(td_image_allocate(image, 4, error));
    GifPixelType *line = td_alloc_padded(image->width);
    td_status status =
        line ? read_frame(gif, transparent, line, image, error) : td_fail_memory(error);
    free(line);
    if (status == TD_OK)
        td_image_keep_channels(image, wish->channels);
    return status;
}

td_status td_gif_read(td_string file, const td_image_wish *wish, td_image *image, td_error *error) {
    int code = 0;
    GifFileType *gif = DGifOpen(&file, on_read, &code);
    if (!gif)
        return fail(code, error);
    td_status status = decode(gif, wish, image, error);
    DGifCloseFile(gif, &code);
    return status;
}
