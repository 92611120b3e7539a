#include "server/cli/dot.h"

#include <stdlib.h>

#include "api/json/writer.h"
#include "base/text.h"
#include "server/repository/ensemble.h"

enum { LONGEST_NAME = 60, MOST_CONSTANTS_SHOWN = 4 };

typedef struct drawing {
    const td_outline *outline;
    int index;
    const td_subgraph *subgraph;
    int *sources; /* By value: the number of the shape that it leaves, or 0 for a constant. */
    td_buffer *out;
} drawing;

/* Inside quotes, where Graphviz gives a meaning to backslashes and to entities. */
static void write_name(td_buffer *out, const char *name) {
    td_string text = {name, strnlen(name, LONGEST_NAME)};
    while (text.size && (name[text.size] & 0xc0) == 0x80)
        text.size--;
    bool is_utf8 = td_is_utf8(text);
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)name[i];
        if (byte == '&')
            TD_WRITE(out, "&amp;");
        else if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_utf8))
            TD_WRITE(out, "?");
        else
            td_buffer_format(out, byte == '"' || byte == '\\' ? "\\%c" : "%c", byte);
    }
    td_buffer_text(out, name[text.size] ? "..." : "");
}

static void write_form(const drawing *self, int value) {
    const td_tensor *tensor = td_outline_tensor(self->outline, self->index, value);
    if (tensor->type != TD_UNTYPED)
        td_buffer_format(self->out, "%s %s", td_types[tensor->type].name,
                         td_shape_text(&tensor->shape).text);
}

static void draw_edge(const drawing *self, int value, int target) {
    if (value == TD_NO_VALUE || !self->sources[value])
        return;
    td_buffer_format(self->out, "    n%d_%d -> n%d_%d [label=\" ", self->index,
                     self->sources[value], self->index, target);
    write_form(self, value);
    TD_WRITE(self->out, "\"];\n");
}

static void draw_port(const drawing *self, int value, int number) {
    td_buffer_format(self->out, "    n%d_%d [shape=ellipse, fillcolor=\"#e8e8e8\", label=\"",
                     self->index, number);
    write_name(self->out, self->subgraph->values[value].tensor.name);
    TD_WRITE(self->out, "\"];\n");
}

/* Constants are listed in the box, since shapes of their own would treble the drawing. */
static void draw_node(const drawing *self, const td_node *node, int number) {
    td_buffer *out = self->out;
    td_buffer_format(out, "    n%d_%d [%slabel=\"", self->index, number,
                     node->op ? "" : "fillcolor=\"#f4a6a0\", ");
    write_name(out, node->op_name);
    td_buffer_text(out, node->op ? "" : "\\n(unsupported)");
    for (int i = 0, shown = 0; i < node->input_count && shown <= MOST_CONSTANTS_SHOWN; i++) {
        if (node->inputs[i] == TD_NO_VALUE || self->sources[node->inputs[i]])
            continue;
        TD_WRITE(out, "\\n");
        if (shown++ < MOST_CONSTANTS_SHOWN)
            write_form(self, node->inputs[i]);
        else
            TD_WRITE(out, "...");
    }
    TD_WRITE(out, "\"];\n");
    for (int i = 0; i < node->input_count; i++)
        draw_edge(self, node->inputs[i], number);
    for (int i = 0; i < node->output_count; i++)
        self->sources[node->outputs[i]] = number;
}

static void draw_subgraph(const drawing *self) {
    const td_subgraph *subgraph = self->subgraph;
    int number = 0;
    td_buffer_format(self->out,
                     self->outline->graph->subgraph_count > 1
                         ? "  subgraph cluster_%d {\n    label=\"subgraph %d\";\n"
                         : "  {\n",
                     self->index, self->index);
    for (int i = 0; i < subgraph->input_count; i++)
        draw_port(self, subgraph->inputs[i], self->sources[subgraph->inputs[i]] = ++number);
    for (int n = 0; n < subgraph->node_count; n++)
        draw_node(self, &subgraph->nodes[n], ++number);
    for (int i = 0; i < subgraph->output_count; i++) {
        draw_port(self, subgraph->outputs[i], ++number);
        draw_edge(self, subgraph->outputs[i], number);
    }
    TD_WRITE(self->out, "  }\n");
}

void td_dot_write(const td_outline *outline, td_buffer *out) {
    TD_WRITE(out, "digraph model {\n"
                  "  graph [fontname=\"sans-serif\", ranksep=0.3];\n"
                  "  node [fontname=\"sans-serif\", fontsize=10, shape=box,\n"
                  "        style=\"filled,rounded\", fillcolor=\"#d6e6f7\"];\n"
                  "  edge [fontname=\"sans-serif\", fontsize=9];\n");
    for (int g = 0; g < outline->graph->subgraph_count && !out->failed; g++) {
        const td_subgraph *subgraph = &outline->graph->subgraphs[g];
        int *sources = calloc((size_t)subgraph->value_count + 1, sizeof *sources);
        if (sources)
            draw_subgraph(&(drawing){outline, g, subgraph, sources, out});
        out->failed |= !sources;
        free(sources);
    }
    TD_WRITE(out, "}\n");
}

/* A tensor's node goes by its whole name, in hexadecimal, since its label may be cut. */
static void write_tensor_id(td_buffer *out, const char *name) {
    TD_WRITE(out, "t");
    for (const char *at = td_text(name).data; *at; at++)
        td_buffer_format(out, "%02x", (unsigned char)*at);
}

static void write_tensor_node(td_buffer *out, const char *name, const char *shape) {
    TD_WRITE(out, "  ");
    write_tensor_id(out, name);
    td_buffer_format(out, " [shape=%s, label=\"", shape);
    write_name(out, td_text(name).data);
    TD_WRITE(out, "\"];\n");
}

static void write_step_edge(td_buffer *out, int step, const td_pbtxt *pair, bool is_input) {
    TD_WRITE(out, "  ");
    if (!is_input)
        td_buffer_format(out, "step%d -> ", step);
    write_tensor_id(out, td_pbtxt_value(pair, "value"));
    if (is_input)
        td_buffer_format(out, " -> step%d", step);
    TD_WRITE(out, " [label=\"");
    write_name(out, td_text(td_pbtxt_value(pair, "key")).data);
    TD_WRITE(out, "\"];\n");
}

void td_dot_write_ensemble(const td_model_config *config, td_buffer *out) {
    TD_WRITE(out, "digraph ensemble {\n");
    const td_pbtxt *step = td_ensemble_first_step(config);
    for (int i = 0; step; i++, step = td_pbtxt_find(step->next, "step")) {
        td_buffer_format(out, "  step%d [shape=box, label=\"%d: ", i, i);
        write_name(out, td_text(td_pbtxt_value(step, "model_name")).data);
        TD_WRITE(out, "\"];\n");
        TD_PBTXT_EACH (pair, step, "input_map")
            write_step_edge(out, i, pair, true);
        TD_PBTXT_EACH (pair, step, "output_map") {
            write_tensor_node(out, td_pbtxt_value(pair, "value"), "plaintext");
            write_step_edge(out, i, pair, false);
        }
    }
    TD_PBTXT_EACH (port, &config->root, "input")
        write_tensor_node(out, td_pbtxt_value(port, "name"), "ellipse");
    TD_PBTXT_EACH (port, &config->root, "output")
        write_tensor_node(out, td_pbtxt_value(port, "name"), "ellipse");
    TD_WRITE(out, "}\n");
}
