#include "server/cli/sample.h"

#include "base/text.h"
#include "engine/run/cast.h"

const td_flag td_sample_flags[] = {
    {"rows", TD_FLAG_COUNT, offsetof(td_sample_settings, rows), "N",
     .help = "Rows in each input; one by default", .least = 1, .most = TD_MAX_ELEMENTS},
    {"shape", TD_FLAG_TEXTS, offsetof(td_sample_settings, shapes), "[NAME=]1x128",
     .help = "The shape of that input, or of every input that it fits; may be repeated"},
    {0},
};

/* Reads "1x128", "1,128" or "[1, 128]", perhaps after "NAME=". */
static bool parse_shape(const char *text, td_string *name, td_shape *shape) {
    static const char separators[] = "xX,[]() \t";
    const char *equals = strrchr(text, '='), *at = equals ? equals + 1 : text;
    *name = equals ? td_text_trim(td_text_between(text, equals)) : (td_string){0};
    *shape = (td_shape){0};
    while (*(at += strspn(at, separators))) {
        td_string digits = {at, strcspn(at, separators)};
        uint64_t size;
        if (shape->rank == TD_MAX_RANK || !td_text_to_unsigned(digits, &size) ||
            size > TD_MAX_ELEMENTS)
            return false;
        shape->dims[shape->rank++] = (int64_t)size;
        at += digits.size;
    }
    return shape->rank > 0;
}

void td_sample_check(const td_command *command, const td_sample_settings *settings) {
    td_string name;
    td_shape shape;
    for (size_t i = 0; i < settings->shapes.count; i++)
        if (!parse_shape(settings->shapes.items[i], &name, &shape))
            td_usage_error(command,
                           "--shape: expected up to %d sizes, as in 1x128 or NAME=1x128, but got "
                           "'%s'",
                           TD_MAX_RANK, settings->shapes.items[i]);
}

static td_status apply_shape(const td_signature *signature, td_string name, const td_shape *shape,
                             td_tensor *inputs, td_error *error) {
    bool is_used = false;
    td_error_set(error, TD_INVALID, "the model has no input '%.*s'; 'tensord inspect' lists them",
                 (int)name.size, name.data ? name.data : "");
    for (int i = 0; i < signature->input_count; i++) {
        const td_port *port = &signature->inputs[i];
        bool is_meant = !name.data || td_text_is(name, port->name) ||
                        (port->alias && td_text_is(name, port->alias));
        if (is_meant && td_port_check(port, port->type, shape, error) == TD_OK) {
            inputs[i].shape = *shape;
            is_used = true;
        }
    }
    if (is_used)
        return TD_OK;
    td_error_prefix(error, "--shape");
    return error->status;
}

static td_status choose_shapes(const td_signature *signature, const td_sample_settings *settings,
                               td_tensor *inputs, td_error *error) {
    /* Those with a name come second, and so win. */
    for (int named = 0; named < 2; named++) {
        for (size_t i = 0; i < settings->shapes.count; i++) {
            td_string name;
            td_shape shape;
            if (parse_shape(settings->shapes.items[i], &name, &shape) && !name.data == !named)
                TD_TRY(apply_shape(signature, name, &shape, inputs, error));
        }
    }
    bool has_rows = false;
    for (int i = 0; settings->rows && i < signature->input_count; i++) {
        if (inputs[i].shape.rank && signature->inputs[i].shape.dims[0] == TD_ANY_SIZE) {
            inputs[i].shape.dims[0] = (int64_t)settings->rows;
            has_rows = true;
        }
    }
    if (settings->rows > 1 && !has_rows)
        return td_fail(error, TD_INVALID, "--rows: no input of this model has a free first axis");
    return TD_OK;
}

static uint8_t random_byte(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint8_t)(*state >> 56);
}

/* Wide integers are usually indices, masks or sizes, and 1 is valid as any of those. */
static td_status fill(td_tensor *tensor, td_pool *pool, uint64_t *state, td_error *error) {
    size_t count = td_tensor_count(tensor), size = td_types[tensor->type].size;
    uint8_t *bytes = tensor->data;
    if (tensor->type == TD_STRING) {
        for (size_t i = 0; i < count; i++)
            ((td_string *)tensor->data)[i] = td_text("example");
    } else if (td_types[tensor->type].is_float) {
        bool is_direct = tensor->type == TD_FP32;
        float *reals = is_direct ? tensor->data : TD_POOL_NEW(pool, float, count);
        if (!reals)
            return td_fail_memory(error);
        for (size_t i = 0; i < count; i++)
            reals[i] = (float)(random_byte(state) % 100 + 1) / 100;
        td_tensor source = {.type = TD_FP32, .shape = tensor->shape, .data = reals};
        return is_direct ? TD_OK : td_cast(&source, tensor, error);
    } else if (td_type_in(tensor->type, TD_TYPES_QUANTISED)) {
        for (size_t i = 0; i < count * size; i++)
            bytes[i] = random_byte(state);
    } else if (tensor->type != TD_COMPLEX64) {
        for (size_t i = 0; i < count; i++)
            bytes[i * size] = 1;
    }
    return TD_OK;
}

td_status td_sample_make(td_loaded_model *loaded, const td_sample_settings *settings,
                         td_tensor **result, td_error *error) {
    const td_signature *signature = loaded->signature;
    td_tensor *inputs = TD_POOL_NEW(&loaded->pool, td_tensor, (size_t)signature->input_count);
    if (!(*result = inputs))
        return td_fail_memory(error);
    for (int i = 0; i < signature->input_count; i++) {
        const td_port *port = &signature->inputs[i];
        inputs[i] = (td_tensor){.name = port->name, .type = port->type, .shape = port->example};
    }
    TD_TRY(choose_shapes(signature, settings, inputs, error));
    uint64_t state = 1;
    size_t total = 0, limit = loaded->engine.limits.run_bytes;
    for (int i = 0; i < signature->input_count; i++) {
        td_tensor *input = &inputs[i];
        TD_TRY(td_port_check(&signature->inputs[i], input->type, &input->shape, error));
        if ((total += td_tensor_bytes(input)) > limit)
            return td_fail(error, TD_OVER_LIMIT,
                           "the inputs would pass the limit of %zu bytes (--max-run-memory)",
                           limit);
        if (!(input->data = td_pool_alloc(&loaded->pool, td_tensor_bytes(input), 1)))
            return td_fail_memory(error);
        TD_TRY(fill(input, &loaded->pool, &state, error));
        for (size_t k = 0; loaded->text && input->type == TD_STRING && k < td_tensor_count(input);
             k++)
            ((td_string *)input->data)[k] = td_text(i ? TD_SAMPLE_PASSAGE : TD_SAMPLE_QUERY);
    }
    return TD_OK;
}
