/* Images among the texts of a request, for a model that embeds both. */
#include <strings.h>

#include "api/core/photo.h"
#include "api/core/texts.h"
#include "api/json/writer.h"
#include "base/base64.h"
#include "media/image/image_file.h"

/* Enough base64 to show how a file begins, and more than a word of any language. */
enum { SNIFFED_LETTERS = 48 };

static bool starts_like(td_string text, const char *prefix) {
    return text.size >= strlen(prefix) && strncasecmp(text.data, prefix, strlen(prefix)) == 0;
}

static bool has_space(td_string text) {
    return memchr(text.data, ' ', text.size) != NULL;
}

static bool is_address(td_string text) {
    return (starts_like(text, "http://") || starts_like(text, "https://") ||
            starts_like(text, "file://")) &&
           !has_space(text);
}

/* A sentence may begin with "data:" too, but a media type has a slash and no space. */
static bool is_data_url(td_string text) {
    td_string type = td_text_take(&text, ',');
    type = td_text_take(&type, ';');
    return starts_like(type, "data:") && !has_space(type) &&
           ((type.size == strlen("data:") && text.size) || memchr(type.data, '/', type.size));
}

bool td_is_image_and_no_text(td_string text) {
    return td_is_image_file(text) && (memchr(text.data, 0, text.size) || !td_is_utf8(text));
}

static td_status looks_like_image(td_string text, td_pool *pool, bool *does, td_error *error) {
    *does = is_data_url(text) || is_address(text) || td_is_image_and_no_text(text);
    if (*does || text.size < SNIFFED_LETTERS || has_space(text))
        return TD_OK;
    td_string start;
    td_status status =
        td_base64_decode((td_string){text.data, SNIFFED_LETTERS}, pool, &start, error);
    *does = status == TD_OK && td_is_image_file(start);
    return status == TD_NO_MEMORY ? status : TD_OK;
}

static td_status file_of(td_string sent, td_pool *pool, td_string *file, td_error *error) {
    td_string text = td_text_trim(*file = sent);
    if (td_is_image_and_no_text(sent))
        return TD_OK;
    if (is_address(text))
        return td_fail(error, TD_INVALID,
                       "the server never fetches a URL; send the image as a data: URL, or the "
                       "address as {\"text\": ...} to embed it as a text");
    *file = text;
    return starts_like(text, "data:") ? td_data_url_open(file, pool, error)
                                      : td_base64_decode(text, pool, file, error);
}

static td_status make_pixels(td_request *request, td_text_item *item, td_pool *scratch,
                             td_error *error) {
    const td_text_model *model = request->model->text;
    const td_signature *signatures = td_model_describe(td_text_model_engine(model))->signatures;
    const td_port *port = signatures[td_text_model_image_signature(model)].inputs;
    td_string file;
    TD_TRY(file_of(item->first, scratch, &file, error));
    td_tensor files = {.type = TD_STRING, .shape = TD_SHAPE(1), .data = &file};
    td_tensor pixels = {port->name, port->type, .shape = port->example};
    TD_TRY(td_photos_check(port, &files.shape, error));
    if ((request->texts->pixel_bytes += td_tensor_bytes(&pixels)) > request->limits->body_bytes)
        return td_fail(error, TD_OVER_LIMIT,
                       "the images' pixels are over the limit of %zu bytes (--max-body); send "
                       "fewer at a time",
                       request->limits->body_bytes);
    if (!(pixels.data = td_pool_alloc(&request->pool, td_tensor_bytes(&pixels), 1)))
        return td_fail_memory(error);
    item->input = (td_text_input){.tokens.count = td_text_model_describe(model)->image_tokens,
                                  .text = td_text(""),
                                  .pixels = pixels.data};
    return td_photos_convert(&files, port, request->model, request->limits, &pixels,
                             &(td_placement){0}, error);
}

td_status td_texts_encode_image(td_request *request, td_text_item *item, td_error *error) {
    bool takes_images = td_text_model_describe(request->model->text)->image_tokens &&
                        !request->texts->is_only_tokenised;
    bool is_image = item->kind == TD_ITEM_IMAGE;
    if (!takes_images)
        return is_image ? td_fail(error, TD_INVALID, "the model takes texts here, and no images")
                        : TD_OK;
    td_pool scratch = {0};
    td_status status = TD_OK;
    if (item->kind == TD_ITEM_UNSTATED)
        status = looks_like_image(td_text_trim(item->first), &scratch, &is_image, error);
    item->kind = is_image ? TD_ITEM_IMAGE : TD_ITEM_TEXT;
    if (status == TD_OK && is_image)
        status = make_pixels(request, item, &scratch, error);
    td_pool_clear(&scratch);
    return status;
}
