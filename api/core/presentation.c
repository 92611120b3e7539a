#include "api/core/presentation.h"

#include <inttypes.h>

#include "api/core/answers.h"
#include "api/core/text_signatures.h"
#include "api/json/writer.h"

td_string td_label(const td_labels *labels, size_t index) {
    return index < labels->count ? labels->names[index] : td_text("");
}

/* Whether there is one label for each element of a row, or for each index of the last axis. */
static bool labels_fit(size_t count, const td_port *port) {
    size_t elements = 1;
    for (int axis = 0; axis < port->shape.rank; axis++)
        elements *= port->shape.dims[axis] == TD_ANY_SIZE ? 1 : (size_t)port->shape.dims[axis];
    int64_t last = port->shape.rank ? port->shape.dims[port->shape.rank - 1] : 1;
    return count == elements || last == (int64_t)count || last == TD_ANY_SIZE;
}

static size_t split_labels(td_string text, bool keeps_blanks, td_string *names) {
    size_t count = 0, used = 0;
    while (text.size) {
        td_string line = td_text_take_line(&text);
        if (names && line.size)
            names[count] = line;
        count += line.size || keeps_blanks;
        used = line.size ? count : used;
    }
    return used;
}

/* A line for each class, as Triton reads it. A blank line is a class with no label, unless the
 * count shows that it is only spacing. The text must outlive the labels. */
static td_status read_labels(td_string text, const td_port *port, td_pool *pool, td_labels *labels,
                             td_error *error) {
    text = td_text_without_bom(text);
    bool keeps_blanks = labels_fit(split_labels(text, true, NULL), port) ||
                        !labels_fit(split_labels(text, false, NULL), port);
    size_t count = split_labels(text, keeps_blanks, NULL);
    td_string *names = TD_POOL_NEW(pool, td_string, count);
    if (!names)
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        names[i] = td_text("");
    *labels = (td_labels){names, split_labels(text, keeps_blanks, names), NULL};
    if (count == 0 || labels_fit(count, port))
        return TD_OK;
    labels->warning =
        td_pool_format(pool,
                       "there are %zu labels, but output '%s' has shape %s, so they may be "
                       "those of other classes",
                       count, port->name, td_shape_text(&port->shape).text);
    return labels->warning ? TD_OK : td_fail_memory(error);
}

static const td_label_file *find_label_file(const td_presentation_settings *settings,
                                            const td_port *port) {
    const td_label_file *found = NULL;
    for (size_t i = 0; i < settings->label_file_count; i++) {
        const td_label_file *file = &settings->label_files[i];
        if (file->output && td_port_find(port, 1, td_text(file->output)) == 0)
            return file;
        found = file->output || found ? found : file;
    }
    return found;
}

static td_status copy_label_file(const td_label_file *file, td_pool *pool, td_string *text,
                                 td_error *error) {
    if (file->text.size &&
        (memchr(file->text.data, '\0', file->text.size) || !td_is_utf8(file->text)))
        return td_fail(error, TD_INVALID, "the label file is not UTF-8 text; save it as UTF-8");
    *text = (td_string){td_pool_string(pool, file->text.data, file->text.size), file->text.size};
    return text->data ? TD_OK : td_fail_memory(error);
}

/* Nothing ties declared classes to an output, so only one of their number takes them. DETR's has
 * one more, for no object. */
static bool scores_classes(const td_port *port, size_t classes) {
    const td_shape *shape = &port->shape;
    int64_t count = (int64_t)classes, last = shape->rank ? shape->dims[shape->rank - 1] : 0;
    if (!count || strstr(port->name, "box"))
        return false;
    return last == count || (shape->rank == 3 && last == count + 1) ||
           (shape->rank == 4 && shape->dims[1] == count) ||
           (last == TD_ANY_SIZE && strcmp(port->name, "logits") == 0);
}

static td_status label_outputs(td_presentation *model, const td_presentation_settings *settings,
                               const td_signature *signature, const td_labels **result,
                               td_error *error) {
    td_labels *labels = TD_POOL_NEW(&model->pool, td_labels, (size_t)signature->output_count);
    if (!(*result = labels))
        return td_fail_memory(error);
    const char *warning = NULL;
    bool any_fits = false;
    for (int i = 0; i < signature->output_count; i++) {
        const td_port *port = &signature->outputs[i];
        const td_label_file *file = find_label_file(settings, port);
        td_string text = port->metadata.labels;
        if (file)
            TD_TRY(copy_label_file(file, &model->pool, &text, error));
        if (text.size)
            TD_TRY(read_labels(text, port, &model->pool, &labels[i], error));
        else if (!file && !model->text && scores_classes(port, model->classes.count))
            labels[i] = model->classes;
        if (labels[i].count && !model->label_count) {
            model->label_count = labels[i].count;
            model->labels_source = file        ? settings->labels_source
                                   : text.size ? TD_SOURCE_MODEL_FILE
                                               : model->declared.labels_source;
        }
        warning = file && !warning ? labels[i].warning : warning;
        warning = warning || file ? warning : port->metadata.warning;
        any_fits |= file && !labels[i].warning;
    }
    if (signature == model->info->signatures && !any_fits)
        model->warning = warning;
    return TD_OK;
}

static td_status declare(td_presentation *model, const td_presentation_settings *settings,
                         td_error *error) {
    td_declared *declared = &model->declared;
    TD_TRY(td_declared_read(model->info, settings->path, settings->folder, &model->pool, declared,
                            error));
    const td_declared *users[] = {settings->configured, settings->flags};
    for (size_t i = 0; i < TD_COUNT_OF(users); i++) {
        if (!users[i])
            continue;
        for (size_t k = 0; k < users[i]->image.std.count; k++)
            if (users[i]->image.std.values[k] == 0)
                return td_fail(error, TD_INVALID,
                               "std is 0; expected a finite number other than 0");
        td_declared_merge(declared, users[i]);
    }
    if (!declared->labels.size || !td_is_utf8(declared->labels))
        return TD_OK;
    size_t count = 0;
    for (td_string rest = declared->labels; rest.size; count++)
        td_text_take_line(&rest);
    td_string *names = TD_POOL_NEW(&model->pool, td_string, count), rest = declared->labels;
    if (!names)
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        names[i] = td_text_take_line(&rest);
    model->classes = (td_labels){names, count, NULL};
    return TD_OK;
}

static td_status name_model(td_presentation *model, const char *name, td_error *error) {
    td_buffer text = {0};
    TD_WRITE(&text, "\"model_name\":");
    td_json_text(&text, name);
    td_buffer_format(&text, ",\"model_version\":\"%" PRId64 "\"", model->version);
    model->name = td_pool_string(&model->pool, name, strlen(name));
    if (!text.failed)
        model->identity =
            (td_string){td_pool_string(&model->pool, text.data, text.size), text.size};
    td_buffer_free(&text);
    return model->name && model->identity.data ? TD_OK : td_fail_memory(error);
}

static td_status make_configs(td_presentation *model, td_error *error) {
    const td_model_info *info = model->info;
    model->configs = TD_POOL_NEW(&model->pool, td_signature_config, (size_t)info->signature_count);
    for (int i = 0; model->configs && i < info->signature_count; i++) {
        const td_signature *signature = &info->signatures[i];
        size_t count = (size_t)signature->input_count + (size_t)signature->output_count;
        td_port_config *ports = TD_POOL_NEW(&model->pool, td_port_config, count);
        if (!ports)
            return td_fail_memory(error);
        model->configs[i] = (td_signature_config){ports, ports + signature->input_count};
    }
    return model->configs ? TD_OK : td_fail_memory(error);
}

static td_status fill(td_presentation *model, const td_presentation_settings *settings,
                      td_error *error) {
    if (model->text && !(model->info = td_text_signatures(
                             model->text, settings->shows_tensors_first, &model->pool)))
        return td_fail_memory(error);
    if (model->info->signatures->takes_rows && !settings->no_batch_axis)
        model->max_batch = TD_MAX(settings->max_batch, 1);
    TD_TRY(make_configs(model, error));
    TD_TRY(name_model(model, settings->name, error));
    TD_TRY(declare(model, settings, error));
    const td_labels **labels =
        TD_POOL_NEW(&model->pool, const td_labels *, (size_t)model->info->signature_count);
    if (!(model->labels = labels))
        return td_fail_memory(error);
    for (int i = 0; i < model->info->signature_count; i++)
        TD_TRY(label_outputs(model, settings, &model->info->signatures[i], &labels[i], error));
    if (!model->label_count && !model->text && (model->label_count = model->classes.count))
        model->labels_source = model->declared.labels_source;
    return td_answers_present(model, error);
}

static bool lead_with_rows(const td_port *ports, int count, bool *is_any_free) {
    for (const td_port *port = ports; port < ports + count; port++) {
        if (port->shape.rank == 0 || port->has_any_rank ||
            (port->shape.dims[0] != TD_ANY_SIZE && port->shape.dims[0] != 1))
            return false;
        *is_any_free |= port->shape.dims[0] == TD_ANY_SIZE;
    }
    return true;
}

bool td_leads_with_rows(const td_signature *signature) {
    bool has_free_input = false, has_free_output = false;
    return lead_with_rows(signature->inputs, signature->input_count, &has_free_input) &&
           lead_with_rows(signature->outputs, signature->output_count, &has_free_output) &&
           has_free_input && has_free_output;
}

bool td_shapes_agree(const td_shape *a, const td_shape *b) {
    for (int axis = 0; a->rank == b->rank && axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis] && a->dims[axis] != TD_ANY_SIZE &&
            b->dims[axis] != TD_ANY_SIZE)
            return false;
    return a->rank == b->rank;
}

bool td_reshape(td_shape *shape, const td_shape *from, const td_shape *to) {
    if (!td_shapes_agree(shape, from))
        return false;
    td_shape result = *to;
    for (int axis = 0, source = 0; axis < to->rank; axis++) {
        if (to->dims[axis] != TD_ANY_SIZE)
            continue;
        while (from->dims[source] != TD_ANY_SIZE)
            source++;
        result.dims[axis] = shape->dims[source++];
    }
    *shape = result;
    return true;
}

td_shape td_shown_shape(const td_presentation *model, const td_signature *signature,
                        const td_port *port, const td_port_config *config) {
    if (config->has_shape)
        return config->shape;
    td_shape shape = port->shape;
    if (model->no_batch_axis && signature->has_fixed_batch)
        shape.dims[0] = 1;
    return shape;
}

td_status td_presentation_init(td_presentation *presentation, const td_model_info *info,
                               const td_presentation_settings *settings, td_error *error) {
    *presentation = (td_presentation){
        .info = info,
        .version = settings->version,
        .text = settings->text,
        .no_batch_axis = settings->no_batch_axis,
    };
    td_status status = fill(presentation, settings, error);
    if (status != TD_OK)
        td_presentation_free(presentation);
    return status;
}

void td_presentation_free(td_presentation *presentation) {
    td_pool_clear(&presentation->pool);
    *presentation = (td_presentation){0};
}
