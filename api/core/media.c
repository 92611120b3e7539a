#include "api/core/media.h"

#include "api/core/photo.h"
#include "api/core/sound.h"
#include "media/audio/sound_file.h"
#include "media/image/image_file.h"

#define DATA_URL "data:"

static td_status check_photos(td_request *request, int index, td_error *error) {
    return td_photos_check(&request->exchange->signature->inputs[index],
                           &request->inputs[index].shape, error);
}

static td_status convert_photos(td_request *request, int index, td_error *error) {
    if (request->is_split && request->schedule.rows > 1)
        return TD_OK;
    const td_port *port = &request->exchange->signature->inputs[index];
    td_given_input *given = &request->exchange->given[index];
    const td_tensor files = request->inputs[index];
    td_shape shape;
    TD_TRY(td_photos_shape(&files, port, request->model, request->limits, &shape, error));
    TD_TRY(td_input_replace(request, index, &shape, error));
    given->placement_count = td_tensor_count(&files);
    if (!(given->placements = TD_POOL_NEW(&request->pool, td_placement, given->placement_count)))
        return td_fail_memory(error);
    return td_photos_convert(&files, port, request->model, request->limits, &request->inputs[index],
                             given->placements, error);
}

static const td_medium media[] = {
    {"audio/", td_is_sound_file, td_sounds_are_expected, td_sounds_check, td_sounds_convert},
    {"image/", td_is_image_file, NULL, check_photos, convert_photos},
};

static bool starts_like(td_string text, const char *prefix) {
    return td_text_is_like((td_string){text.data, TD_MIN(text.size, strlen(prefix))}, prefix);
}

const td_medium *td_medium_of_type(td_string type) {
    for (size_t i = 0; i < TD_COUNT_OF(media); i++)
        if (starts_like(type, media[i].type))
            return &media[i];
    return NULL;
}

const td_medium *td_medium_of_file(td_string file) {
    if (starts_like(file, DATA_URL))
        return td_medium_of_type(td_text_after(file, strlen(DATA_URL)));
    for (size_t i = 0; i < TD_COUNT_OF(media); i++)
        if (media[i].is_file(file))
            return &media[i];
    return NULL;
}

/* Empty if it is still in shared memory. One that is still framed runs on into the next. */
static td_string first_file(const td_request *request, int index) {
    const td_given_input *given = &request->exchange->given[index];
    const td_tensor *files = &request->inputs[index];
    if (given->framed.data)
        return td_text_after(given->framed, TD_MIN(given->framed.size, sizeof(uint32_t)));
    return !given->span.region && td_tensor_count(files) ? *(const td_string *)files->data
                                                         : td_text("");
}

const td_medium *td_medium_of_input(const td_request *request, int index) {
    const td_medium *found = td_medium_of_file(first_file(request, index));
    for (const td_medium *next = media; !found; next++)
        if (!next->is_expected || next->is_expected(request, index))
            found = next;
    return found;
}
