#include "api/core/sound.h"

#include <inttypes.h>

#include "api/core/media.h"
#include "api/json/writer.h"
#include "base/base64.h"
#include "media/audio/sound_file.h"

/* One input's files, and what the model makes of them. */
typedef struct sounds {
    td_request *request;
    int index;
    const td_port *port;
    td_sound_recipe recipe;
    td_sound_layout layout;
    const td_string *files;
    size_t file_count;
    td_error *error;
} sounds;

/* A file that has been opened. */
typedef struct clip {
    td_wav wav;
    size_t frames; /* At the model's rate. */
    size_t windows;
} clip;

td_status td_sound_rate(const td_request *request, td_setting setting, size_t *rate,
                        td_error *error) {
    const td_declared *declared = &request->model->declared;
    const td_sound_options *options = &request->exchange->sounds.options;
    bool is_output = setting == TD_SETTING_OUTPUT_SAMPLE_RATE;
    size_t asked = is_output ? options->output_rate : options->rate;
    *rate = is_output ? declared->output_rate : declared->sound.rate;
    if (*rate && asked && *rate != asked)
        return td_fail(error, TD_INVALID,
                       "'%s' is %zu, but model '%s' has %zu, from its %s; leave it out, as a WAV "
                       "file says its own rate",
                       td_setting_name(setting), asked, request->model->name, *rate,
                       declared->sources[setting]);
    *rate = *rate ? *rate : asked;
    return TD_OK;
}

td_status td_fail_for_rate(const td_request *request, td_setting setting, td_error *error) {
    bool is_output = setting == TD_SETTING_OUTPUT_SAMPLE_RATE;
    const char *name = td_setting_name(setting), *verb = is_output ? "gives" : "takes";
    return td_fail(error, TD_INVALID,
                   "model '%s' does not say at what rate it %s sound; if it %s a waveform, and not "
                   "features of one, give --%ssample-rate, the "
                   "parameter \"%s\" in config.pbtxt, or the option ?%s=%d",
                   request->model->name, verb, verb, is_output ? "output-" : "", name, name,
                   is_output ? 24000 : 16000);
}

/* An axis of rows looks like one of time, so a table's [-1,4] is not taken for four channels. */
static bool lay_out(const td_request *request, const td_port *port, const td_sound_recipe *recipe,
                    td_sound_layout *layout) {
    if (!td_can_hold_sound(port->type, &port->quant, recipe->features) ||
        !td_sound_layout_of(&port->shape, recipe, layout))
        return false;
    return layout->time_axis > 0 || layout->window ||
           (layout->channels <= 2 && !request->exchange->signature->has_fixed_batch);
}

bool td_sounds_are_expected(const td_request *request, int index) {
    const td_sound_recipe *recipe = &request->model->declared.sound;
    return (recipe->rate || request->exchange->sounds.options.rate) &&
           lay_out(request, &request->exchange->signature->inputs[index], recipe,
                   &(td_sound_layout){0});
}

static td_status prepare(sounds *self, td_request *request, int index, td_error *error) {
    const td_port *port = &request->exchange->signature->inputs[index];
    const td_declared *declared = &request->model->declared;
    *self = (sounds){request, index, port, declared->sound, .error = error};
    if (declared->sound_fault)
        return td_fail(error, TD_INVALID, "model '%s' takes no sound files: %s",
                       request->model->name, declared->sound_fault);
    TD_TRY(td_sound_rate(request, TD_SETTING_SAMPLE_RATE, &self->recipe.rate, error));
    if (!lay_out(request, port, &self->recipe, &self->layout))
        return td_fail(error, TD_INVALID, "input '%s' was sent sound, but %s %s takes no %s",
                       port->name, td_types[port->type].name, td_shape_text(&port->shape).text,
                       self->recipe.features == TD_SOUND_LOG_MEL ? "log-mel features" : "waveform");
    return self->recipe.rate ? TD_OK : td_fail_for_rate(request, TD_SETTING_SAMPLE_RATE, error);
}

td_status td_sounds_check(td_request *request, int index, td_error *error) {
    sounds self;
    TD_TRY(prepare(&self, request, index, error));
    const td_shape *shape = &request->inputs[index].shape;
    size_t count = td_shape_count(shape);
    if (shape->rank == 0 || count == 0 || count != (size_t)shape->dims[0])
        return td_fail(error, TD_INVALID,
                       "input '%s' has BYTES of shape %s; expected [N], a WAV file in each",
                       self.port->name, td_shape_text(shape).text);
    request->schedule.awaits_rows = true;
    return TD_OK;
}

static td_status check_length(const sounds *self, size_t frames) {
    size_t limit = self->request->limits->sound_samples;
    if (frames <= limit)
        return TD_OK;
    return td_fail(self->error, TD_OVER_LIMIT,
                   "the sound has %zu samples; the limit is %zu (--max-sound-samples)", frames,
                   limit);
}

static td_status blame_file(const sounds *self, size_t file, td_status status) {
    if (status != TD_OK && self->file_count > 1)
        td_error_prefix(self->error, "sound %zu", file);
    return status;
}

static td_status open_clip(const sounds *self, td_string file, clip *opened) {
    TD_TRY(td_data_url_open(&file, &self->request->pool, self->error));
    TD_TRY(td_sound_file_open(file, &opened->wav, self->error));
    TD_TRY(td_resampled_length(&opened->wav, self->recipe.rate, &opened->frames, self->error));
    size_t window = self->layout.window;
    opened->windows = window ? td_divide_up(opened->frames, window) : 1;
    return check_length(self, TD_MAX(TD_MAX(opened->wav.frames, opened->frames), window));
}

/* Fills as many windows of the input as the clip has from number `first` on, up to `count`. */
static td_status store(const sounds *self, const clip *source, size_t first, size_t count,
                       td_tensor *window) {
    td_resampler reader;
    td_status status =
        td_resampler_open(&reader, &source->wav, self->recipe.rate, self->layout.channels,
                          first * self->layout.window, self->error);
    for (; status == TD_OK && count; count--) {
        status = td_sound_store(&reader, &self->recipe, &self->layout, window, self->error);
        window->data = (char *)window->data + td_tensor_bytes(window);
    }
    td_resampler_close(&reader);
    return status;
}

static td_shape shape_of_one(const sounds *self, const clip *source) {
    td_shape shape = self->layout.shape;
    if (!self->layout.window)
        shape.dims[self->layout.time_axis] = (int64_t)source->frames;
    return shape;
}

static bool has_company(const sounds *self) {
    for (int i = 0; i < self->request->exchange->signature->input_count; i++)
        if (i != self->index && self->request->exchange->given[i].is_present)
            return true;
    return false;
}

static int64_t batch_of(const sounds *self) {
    return self->layout.has_batch ? self->port->shape.dims[0] : 1;
}

static td_status fail_for_rows(const sounds *self, size_t windows) {
    if (batch_of(self) > 1 && windows == self->file_count)
        return td_fail(self->error, TD_INVALID, "there are %zu sounds; expected %" PRId64, windows,
                       batch_of(self));
    if (windows == self->file_count)
        return td_fail(self->error, TD_INVALID, "there are %zu sounds; expected one", windows);
    return td_fail(self->error, TD_INVALID,
                   "a sound is longer than the input's %g s, and cannot be run window by window %s",
                   (double)self->layout.window / (double)self->recipe.rate,
                   batch_of(self) > 1  ? "in a batch of a fixed size"
                   : has_company(self) ? "unless it is the only one"
                                       : "in an ensemble that takes no rows");
}

/* Windows are rows where that means the same as running each alone, or where each goes with a row
 * of another input. Otherwise they get an axis of their own, and the engine runs them in turn. */
static td_status stack(const sounds *self, size_t windows, td_shape *shape) {
    const td_signature *signature = self->request->exchange->signature;
    bool is_uncut = windows == self->file_count;
    bool are_rows = batch_of(self) != TD_ANY_SIZE ? is_uncut && batch_of(self) == (int64_t)windows
                    : signature->input_count == 1 ? signature->takes_rows || windows == 1
                                                  : is_uncut;
    if (are_rows) {
        if (self->layout.has_batch)
            shape->dims[0] = (int64_t)windows;
        return TD_OK;
    }
    if (batch_of(self) > 1 || (self->file_count > 1 && has_company(self)) ||
        self->port->has_any_rank || shape->rank == TD_MAX_RANK ||
        strcmp(self->request->model->info->format, "ensemble") == 0)
        return fail_for_rows(self, windows);
    memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof(int64_t));
    shape->dims[0] = (int64_t)(self->request->schedule.windows = windows);
    return TD_OK;
}

/* Those of the first input that has sounds stand for all. */
static td_status list_windows(const sounds *self, const clip *clips, size_t count) {
    td_request *request = self->request;
    td_sounds *known = &request->exchange->sounds;
    size_t limit = td_row_limit(request->limits, false), size = self->layout.window;
    if (count > limit)
        return td_fail(self->error, TD_OVER_LIMIT,
                       "the request has %zu windows; the limit is %zu (--max-rows)", count, limit);
    if (known->windows && count != known->window_count)
        return td_fail(self->error, TD_INVALID,
                       "it has %zu windows of sound; expected %zu, as the input before it has",
                       count, known->window_count);
    if (known->windows)
        return TD_OK;
    td_window *next = TD_POOL_NEW(&request->pool, td_window, count);
    if (!next)
        return td_fail_memory(self->error);
    double rate = (double)self->recipe.rate;
    known->windows = next;
    known->window_count = count;
    known->window_seconds = (double)size / rate;
    for (size_t file = 0; file < self->file_count; file++) {
        for (size_t number = 0; number < clips[file].windows; number++) {
            bool is_last = number + 1 == clips[file].windows;
            *next++ =
                (td_window){file, number, (double)(number * size) / rate,
                            (double)(is_last ? clips[file].frames : (number + 1) * size) / rate};
        }
    }
    return TD_OK;
}

/* A file that cannot be opened is one item of a stream, which then fails alone. */
static td_status open_clips(const sounds *self, bool are_items, clip *clips, size_t *windows) {
    *windows = 0;
    for (size_t i = 0; i < self->file_count; i++) {
        td_status status = blame_file(self, i, open_clip(self, self->files[i], &clips[i]));
        if (status != TD_OK && !(are_items && self->file_count > 1))
            return status;
        if (status != TD_OK)
            clips[i] = (clip){.windows = 1};
        self->error->status = TD_OK;
        *windows += clips[i].windows;
    }
    return TD_OK;
}

/* Padding would change the answer of the shorter one. */
static td_status check_alike(const sounds *self, const clip *clips) {
    for (size_t i = 1; !self->layout.window && i < self->file_count; i++)
        if (clips[i].frames != clips->frames)
            return td_fail(self->error, TD_INVALID,
                           "sounds 0 and %zu differ in length, with %zu and %zu samples; send each "
                           "in a request of its own, or all to infer_stream",
                           i, clips->frames, clips[i].frames);
    return TD_OK;
}

/* Gives the input its memory, and `window` a view of the first window in it. */
static td_status make_input(const sounds *self, const clip *first, size_t windows,
                            td_tensor *window) {
    td_shape one = shape_of_one(self, first), all = one;
    if (self->request->exchange->sounds.is_item && windows > 1)
        return fail_for_rows(self, windows);
    TD_TRY(stack(self, windows, &all));
    TD_TRY(td_input_replace(self->request, self->index, &all, self->error));
    *window = self->request->inputs[self->index];
    window->shape = one;
    return TD_OK;
}

static td_status convert_all(const sounds *self, const clip *clips, size_t windows) {
    td_tensor window;
    TD_TRY(check_alike(self, clips));
    TD_TRY(make_input(self, clips, windows, &window));
    for (size_t i = 0; i < self->file_count; i++)
        TD_TRY(blame_file(self, i, store(self, &clips[i], 0, clips[i].windows, &window)));
    return TD_OK;
}

static td_status convert_window(const sounds *self, size_t number) {
    clip source;
    td_tensor window;
    TD_TRY(open_clip(self, *self->files, &source));
    TD_TRY(make_input(self, &source, 1, &window));
    return store(self, &source, number, 1, &window);
}

/* Once, and not for each window. One that is damaged is left for its item to report. */
static td_status open_urls(sounds *self) {
    td_pool *pool = &self->request->pool;
    td_string *files = td_pool_copy(pool, self->files, self->file_count, sizeof *files);
    if (!files)
        return td_fail_memory(self->error);
    for (size_t i = 0; i < self->file_count; i++)
        if (td_data_url_open(&files[i], pool, &(td_error){0}) == TD_NO_MEMORY)
            return td_fail_memory(self->error);
    self->files = self->request->inputs[self->index].data = files;
    return TD_OK;
}

td_status td_sounds_convert(td_request *request, int index, td_error *error) {
    td_sounds *known = &request->exchange->sounds;
    sounds self;
    TD_TRY(prepare(&self, request, index, error));
    self.files = request->inputs[index].data;
    self.file_count = td_tensor_count(&request->inputs[index]);
    if (known->is_window)
        return convert_window(&self, known->windows->number);
    bool has_partners = self.file_count > 1 && has_company(&self);
    if (request->is_split && has_partners && request->schedule.rows > 1)
        return TD_OK;
    bool are_items = request->is_split && !has_partners && batch_of(&self) <= 1;
    size_t windows;
    clip *clips = TD_POOL_NEW(&request->pool, clip, self.file_count);
    if (!clips)
        return td_fail_memory(error);
    if (are_items)
        TD_TRY(open_urls(&self));
    TD_TRY(open_clips(&self, are_items, clips, &windows));
    TD_TRY(list_windows(&self, clips, windows));
    if (!are_items)
        return convert_all(&self, clips, windows);
    known->are_items = true;
    request->exchange->given[index].has_windows = true;
    return TD_OK;
}

bool td_sounds_take_item(td_request *item, const td_request *whole) {
    const td_sounds *all = &whole->exchange->sounds;
    td_sounds *own = &item->exchange->sounds;
    *own = (td_sounds){all->options, .is_item = true, .is_window = all->are_items};
    if (!all->are_items)
        return false;
    own->windows = &all->windows[item->position];
    own->window_count = 1;
    own->window_seconds = all->window_seconds;
    for (int i = 0; i < item->exchange->signature->input_count; i++) {
        if (!whole->exchange->given[i].has_windows)
            continue;
        item->inputs[i].shape = TD_SHAPE(1);
        item->inputs[i].data = (td_string *)whole->inputs[i].data + own->windows->file;
    }
    return true;
}

const td_window *td_request_windows(const td_request *request, size_t *count) {
    const td_sounds *known = &request->exchange->sounds;
    *count = known->window_seconds > 0 ? known->window_count : 0;
    return known->windows;
}

static void write_seconds(td_buffer *out, const char *member, double seconds) {
    td_buffer_text(out, member);
    td_json_elements(out, &(td_tensor){.type = TD_FP64, .data = &seconds}, 0, 1);
}

void td_sounds_write_windows(const td_request *request, td_buffer *out) {
    size_t count;
    const td_window *windows = td_request_windows(request, &count);
    if (!count)
        return;
    TD_WRITE(out, "\"windows\":[");
    for (const td_window *window = windows; window < windows + count; window++) {
        TD_WRITE(out, "{\"file\":");
        td_json_integer(out, (int64_t)window->file);
        write_seconds(out, ",\"start\":", window->start);
        write_seconds(out, ",\"end\":", window->end);
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",");
}
