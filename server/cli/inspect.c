/* tensord inspect: what a model takes, gives and costs, or why it cannot run. */
#include <inttypes.h>

#include "api/core/preprocessing.h"
#include "api/core/texts.h"
#include "api/json/writer.h"
#include "base/text.h"
#include "server/cli/dot.h"
#include "server/cli/loaded_model.h"
#include "server/cli/terminal.h"

typedef struct inspection {
    bool json, dot;
    td_loaded_model loaded;
    td_error refusal;           /* Of a model that did not load. */
    td_outline read, optimised; /* Either may be empty. */
} inspection;

static const td_flag flags[] = {
    {"json", TD_FLAG_SWITCH, offsetof(inspection, json), .help = "Print JSON"},
    {"dot", TD_FLAG_SWITCH, offsetof(inspection, dot),
     .help =
         "Draw the graph for Graphviz: as it runs, or with --disable-passes all as it was read"},
    {0},
};

/* What the refusal lists as unsupported, with commas between; or else its whole reason. */
static td_string unsupported_list(const inspection *self) {
    const char *list = strstr(self->refusal.message, TD_LACKS);
    return td_text(self->refusal.status != TD_UNSUPPORTED ? ""
                   : list                                 ? list + strlen(TD_LACKS)
                                                          : self->refusal.message);
}

static td_string next_unsupported(const inspection *self, td_string *rest) {
    return td_text_take(rest, strstr(self->refusal.message, TD_LACKS) ? ',' : '\0');
}

static const char *format_of(const inspection *self) {
    return self->optimised.graph ? self->optimised.graph->format
           : self->read.graph    ? self->read.graph->format
                                 : NULL;
}

static void write_numbers(td_buffer *out, const char *key, const float *values, size_t count) {
    if (!count)
        return;
    td_buffer_format(out, ",\"%s\":[", key);
    td_json_elements(out, &(td_tensor){.type = TD_FP32, .data = (void *)values}, 0, count);
    TD_WRITE(out, "]");
}

/* `labels` is NULL for inputs. */
static void write_ports(td_buffer *out, const td_port *ports, int count, const td_labels *labels) {
    td_buffer_text(out, labels ? ",\"outputs\":[" : ",\"inputs\":[");
    for (int i = 0; i < count; i++) {
        const td_port *port = &ports[i];
        TD_WRITE(out, "{");
        td_json_tensor_members(out, port->name, port->type, &port->shape);
        if (port->alias) {
            TD_WRITE(out, ",\"alias\":");
            td_json_text(out, port->alias);
        }
        if (!labels) {
            TD_WRITE(out, ",\"example_shape\":");
            td_json_shape(out, &port->example);
        } else if (labels[i].count) {
            td_buffer_format(out, ",\"label_count\":%zu", labels[i].count);
        }
        write_numbers(out, "mean", port->metadata.mean, port->metadata.mean_count);
        write_numbers(out, "std", port->metadata.std, port->metadata.std_count);
        TD_WRITE(out, ",");
        td_json_quantisation(out, &port->quant);
        td_json_close(out, '}');
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
}

static void write_operators(td_buffer *out, const char *key, const td_outline *outline) {
    if (!outline->graph)
        return;
    td_buffer_format(out, ",\"%s\":{", key);
    for (size_t i = 0; i < outline->op_count; i++) {
        td_json_text(out, outline->ops[i].name);
        td_buffer_format(out, ":%zu,", outline->ops[i].count);
    }
    td_json_close(out, '}');
}

static void write_text_facts(td_buffer *out, const td_text_info *info) {
    td_buffer_format(
        out, ",\"text\":{\"kind\":\"%s\",\"architecture\":", td_text_kind_names[info->kind]);
    td_json_text(out, info->architecture);
    TD_WRITE(out, ",\"weights\":");
    td_json_text(out, info->weights_file);
    td_buffer_format(out, ",\"max_tokens\":%zu,\"vocabulary_size\":%zu", info->max_tokens,
                     info->vocabulary_size);
    if (info->kind == TD_TEXT_EMBEDDER)
        td_buffer_format(out, ",\"dimensions\":%zu,\"pooling\":\"%s\",\"normalised\":%s",
                         info->dimensions, info->pooling, info->normalises ? "true" : "false");
    if (info->image_tokens)
        td_buffer_format(out, ",\"image_tokens\":%zu", info->image_tokens);
    TD_WRITE(out, ",\"labels\":[");
    for (size_t i = 0; i < info->label_count; i++) {
        td_json_text(out, info->labels[i]);
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",\"prompts\":{");
    for (size_t i = 0; i < info->prompt_count; i++) {
        td_json_text(out, info->prompts[i].name);
        TD_WRITE(out, ":");
        td_json_text(out, info->prompts[i].text);
        TD_WRITE(out, ",");
    }
    td_json_close(out, '}');
    TD_WRITE(out, "}");
}

static void write_loaded(td_buffer *out, const td_presentation *model) {
    const td_model_info *info = model->info;
    if (model->text)
        write_text_facts(out, td_text_model_describe(model->text));
    td_preprocessing_write(model, out);
    if (model->warning || model->declared.warning) {
        TD_WRITE(out, ",\"warning\":");
        td_json_text(out, model->warning ? model->warning : model->declared.warning);
    }
    td_buffer_format(out,
                     ",\"stateful\":%s,\"macs\":%" PRIu64
                     ",\"model_bytes\":%zu,\"run_bytes\":%zu,\"signatures\":[",
                     info->is_stateful ? "true" : "false", info->macs, info->weight_bytes,
                     info->arena_bytes);
    for (int i = 0; i < info->signature_count; i++) {
        const td_signature *signature = &info->signatures[i];
        TD_WRITE(out, "{\"name\":");
        td_json_text(out, signature->name);
        td_buffer_format(out, ",\"takes_rows\":%s,\"merges_rows\":%s",
                         signature->takes_rows ? "true" : "false",
                         signature->merges_rows ? "true" : "false");
        write_ports(out, signature->inputs, signature->input_count, NULL);
        write_ports(out, signature->outputs, signature->output_count, model->labels[i]);
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
}

static void write_json(const inspection *self, td_buffer *out) {
    TD_WRITE(out, "{\"name\":");
    td_json_text(out, self->loaded.name);
    if (format_of(self))
        td_buffer_format(out, ",\"format\":\"%s\"", format_of(self));
    if (self->loaded.presentation.info)
        write_loaded(out, &self->loaded.presentation);
    write_operators(out, "operators", &self->read);
    write_operators(out, "optimised_operators", &self->optimised);
    TD_WRITE(out, ",\"unsupported\":[");
    for (td_string rest = unsupported_list(self); rest.size;) {
        td_json_string(out, next_unsupported(self, &rest));
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
    if (self->refusal.status != TD_OK) {
        TD_WRITE(out, ",\"error\":");
        td_json_text(out, self->refusal.message);
    }
    TD_WRITE(out, "}\n");
}

static void note_numbers(td_buffer *out, const char *key, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        td_buffer_format(out, "%s%s%g", i ? "" : key, i ? "," : " ", values[i]);
}

static void add_port(td_table *table, const td_port *port, const td_labels *labels) {
    td_buffer notes = {0}; /* Each follows "; ". */
    if (port->quant.count == 1)
        td_buffer_format(&notes, "; scale %.9g, zero point %" PRId32, port->quant.scales[0],
                         port->quant.zero_points[0]);
    else if (port->quant.count)
        td_buffer_format(&notes, "; %zu scales on axis %d", port->quant.count, port->quant.axis);
    note_numbers(&notes, "; mean", port->metadata.mean, port->metadata.mean_count);
    note_numbers(&notes, "; std", port->metadata.std, port->metadata.std_count);
    if (labels && labels->count)
        td_buffer_format(&notes, "; %zu labels", labels->count);
    if (port->alias)
        td_buffer_format(&notes, "; also called %s", port->alias);
    td_table_cell(table, labels ? "output" : "input");
    td_table_cell(table, "%s", port->name);
    td_table_cell(table, "%s", td_types[port->type].name);
    td_table_cell(table, "%s", td_shape_text(&port->shape).text);
    td_table_cell(table, "%s", notes.size ? notes.data + strlen("; ") : "");
    table->cells.failed |= notes.failed;
    td_buffer_free(&notes);
}

static td_status print_signature(const td_signature *signature, const td_labels *labels,
                                 td_error *error) {
    fputs("\nSignature ", stdout);
    td_put_plain(td_text(signature->name), stdout);
    puts(signature->merges_rows  ? ": any number of rows, computed together"
         : signature->takes_rows ? ": any number of rows, computed in turn"
                                 : ": each request runs whole");
    td_table table = {.columns = "lllll"};
    for (int i = 0; i < signature->input_count; i++)
        add_port(&table, &signature->inputs[i], NULL);
    for (int i = 0; i < signature->output_count; i++)
        add_port(&table, &signature->outputs[i], &labels[i]);
    return td_table_print(&table, error);
}

static td_status print_text_facts(const td_text_info *info, td_error *error) {
    enum { MOST_LABELS_SHOWN = 20 };
    printf("\nText %s\n", td_text_kind_names[info->kind]);
    td_table table = {.columns = "ll"};
    td_table_cell(&table, "weights");
    td_table_cell(&table, "%s, from %s", info->architecture, info->weights_file);
    td_table_cell(&table, "tokens");
    td_table_cell(&table, "up to %zu in a text, from a vocabulary of %zu", info->max_tokens,
                  info->vocabulary_size);
    if (info->kind == TD_TEXT_EMBEDDER) {
        td_table_cell(&table, "embedding");
        td_table_cell(&table, "%zu dimensions, %s pooling, %snormalised", info->dimensions,
                      info->pooling, info->normalises ? "" : "not ");
    }
    if (info->image_tokens) {
        td_table_cell(&table, "images");
        td_table_cell(&table, "embedded too, each as %zu tokens", info->image_tokens);
    }
    for (size_t i = 0; i < TD_MIN(info->label_count, MOST_LABELS_SHOWN); i++) {
        td_table_cell(&table, "label %zu", i);
        td_table_cell(&table, "%s", info->labels[i]);
    }
    for (const td_prompt *prompt = info->prompts;
         prompt && prompt < info->prompts + info->prompt_count; prompt++) {
        td_table_cell(&table, "prompt %s", prompt->name);
        td_table_cell(&table, "\"%s\"%s", prompt->text,
                      prompt == info->default_prompt ? ", the default" : "");
    }
    return td_table_print(&table, error);
}

static td_status print_preprocessing(const td_presentation *model, td_error *error) {
    td_preprocessing shown = td_preprocessing_of(model);
    fputs(shown.count ? "\nPreprocessing\n" : "", stdout);
    td_table table = {.columns = "lll", .cells.failed = shown.lacks_memory};
    for (size_t i = 0; i < shown.count; i++) {
        td_table_cell(&table, "%s", shown.settings[i].name);
        td_table_cell(&table, "%s", shown.settings[i].value);
        td_table_cell(&table, "from %s", shown.settings[i].source);
    }
    return td_table_print(&table, error);
}

static void print_warning(const char *warning) {
    if (!warning)
        return;
    fputs("\nWarning: ", stdout);
    td_put_plain(td_text(warning), stdout);
    putchar('\n');
}

static td_status print_loaded(const td_presentation *model, td_error *error) {
    const td_model_info *info = model->info;
    if (model->text)
        TD_TRY(print_text_facts(td_text_model_describe(model->text), error));
    for (int i = 0; i < info->signature_count; i++)
        TD_TRY(print_signature(&info->signatures[i], model->labels[i], error));
    TD_TRY(print_preprocessing(model, error));
    print_warning(model->warning);
    print_warning(model->declared.warning);
    if (model->text && !info->macs) { /* Its cost follows the tokens, and is known only in a run. */
        printf("\nThe loaded model holds %s, which workers share\n",
               td_bytes_text(info->weight_bytes).text);
        return TD_OK;
    }
    fputs("\nCost of one run", stdout);
    const td_signature *costed = info->signatures;
    while (td_takes_text(model, costed))
        costed++;
    for (int i = 0; i < costed->input_count; i++)
        printf("%s%s", i ? ", " : " on ", td_shape_text(&costed->inputs[i].example).text);
    printf("\n  %s MACs\n  %s for the loaded model, which workers share\n  %s for each worker\n",
           td_count_text(info->macs).text, td_bytes_text(info->weight_bytes).text,
           td_bytes_text(info->arena_bytes).text);
    return TD_OK;
}

static size_t count_of(const td_outline *outline, const char *name) {
    for (size_t i = 0; outline->ops && i < outline->op_count; i++)
        if (strcmp(outline->ops[i].name, name) == 0)
            return outline->ops[i].count;
    return 0;
}

/* The column of an empty outline is left blank, and so takes no room. */
static void add_counts(td_table *table, const inspection *self, const char *name, size_t read,
                       size_t optimised) {
    td_table_cell(table, "%s", name);
    td_table_cell(table, self->read.graph ? "%zu" : "", read);
    td_table_cell(table, self->optimised.graph ? "%zu" : "", optimised);
}

static td_status print_operators(const inspection *self, td_error *error) {
    const td_outline *read = &self->read, *optimised = &self->optimised;
    puts("\nOperators");
    td_table table = {.columns = "lrr"};
    td_table_cell(&table, "%s", "");
    td_table_cell(&table, "%s", read->graph ? "as read" : "");
    td_table_cell(&table, "%s", optimised->graph ? "optimised" : "");
    for (const td_op_count *op = read->ops; op && op < read->ops + read->op_count; op++)
        add_counts(&table, self, op->name, op->count, count_of(optimised, op->name));
    for (size_t i = 0; i < optimised->op_count; i++)
        if (!count_of(read, optimised->ops[i].name))
            add_counts(&table, self, optimised->ops[i].name, 0, optimised->ops[i].count);
    add_counts(&table, self, "in all", read->node_count, optimised->node_count);
    return td_table_print(&table, error);
}

static td_status print_text(const inspection *self, td_error *error) {
    const td_presentation *model = &self->loaded.presentation;
    td_put_plain(td_text(self->loaded.name), stdout);
    if (format_of(self))
        printf(" (%s%s)", format_of(self),
               model->info && model->info->is_stateful ? ", stateful" : "");
    putchar('\n');
    if (model->info)
        TD_TRY(print_loaded(model, error));
    if (format_of(self))
        TD_TRY(print_operators(self, error));
    td_string rest = unsupported_list(self);
    fputs(rest.size ? "\nUnsupported\n" : "", stdout);
    td_table table = {.columns = "l"};
    while (rest.size) {
        td_string item = next_unsupported(self, &rest);
        td_table_cell(&table, "%.*s", (int)item.size, item.data);
    }
    return td_table_print(&table, error);
}

static td_status draw_ensemble(const inspection *self, const td_model_config *config,
                               td_error *error) {
    if (!self->dot)
        return td_fail(error, TD_INVALID,
                       "%s is an ensemble; draw it with --dot, or inspect its members",
                       config->folder);
    td_buffer text = {0};
    td_dot_write_ensemble(config, &text);
    return td_print_buffer(&text, error);
}

/* Of a model that is refused, it shows all that can be read before it fails. */
static td_status inspect(inspection *self, const char *path, td_error *error) {
    td_loaded_model *loaded = &self->loaded;
    td_model_config config = {0};
    if (td_model_config_read(path, &loaded->pool, &config, error) == TD_OK && config.is_ensemble)
        return draw_ensemble(self, &config, error);
    if (td_loaded_model_open(loaded, path, error) == TD_OK)
        TD_TRY(td_outline_of(&self->optimised, loaded->model, error));
    else
        self->refusal = *error;
    td_status status = TD_OK;
    if (loaded->graph_path)
        status = td_outline_read(&self->read, loaded->graph_path, &loaded->engine.limits, error);
    if (status != TD_OK && self->optimised.graph && !loaded->text)
        return status;

    td_buffer text = {0};
    if (self->dot && format_of(self))
        td_dot_write(self->optimised.graph ? &self->optimised : &self->read, &text);
    else if (self->json && loaded->name)
        write_json(self, &text);
    else if (!self->dot && (format_of(self) || unsupported_list(self).size))
        TD_TRY(print_text(self, error));
    TD_TRY(td_print_buffer(&text, error));
    *error = self->refusal;
    return error->status;
}

static int run(int argc, char **argv) {
    const td_command *command = &td_inspect_command;
    inspection self = {0};
    td_loaded_model_init(&self.loaded);
    const td_flag_group groups[] = {
        {"Results", flags, &self},
        {"Images, sound and labels", td_image_flags, &self.loaded.image},
        {"Engine", td_engine_flags, &self.loaded.engine},
        {0},
    };
    if (td_parse_flags(command, groups, argc, argv) != 1)
        td_usage_error(command, "expected one model");
    if (self.json && self.dot)
        td_usage_error(command, "choose one of --json and --dot");

    td_error error;
    td_status status = inspect(&self, argv[0], &error);
    td_outline_free(&self.read);
    td_outline_free(&self.optimised);
    td_loaded_model_free(&self.loaded);
    return td_exit_code(command, status, &error);
}

const td_command td_inspect_command = {
    "inspect", "MODEL", "Show a model's tensors, operators and cost",
    "Shows the inputs and outputs with their quantisation, the operators, the arithmetic and the\n"
    "memory. If the model cannot be served, it lists what is unsupported and exits with 1.\n"
    "MODEL is a file, a Hugging Face model's folder or hf: name, or 'digits' for the demo.\n\n"
    "  tensord inspect mobilenet.tflite\n"
    "  tensord inspect mobilenet.tflite --dot | dot -Tsvg > graph.svg\n",
    run};
