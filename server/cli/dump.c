#include "server/cli/dump.h"

#include <stdio.h>
#include <string.h>

#include "api/json/writer.h"

/* A loop saves its tensors on every turn, and could otherwise fill the disk with files. */
enum { MAX_DUMPED_TENSORS = 100000 };

static td_status save(td_dump *self, const char *op, int subgraph, const td_tensor *tensor) {
    if (self->count == MAX_DUMPED_TENSORS)
        return td_fail(&self->error, TD_OVER_LIMIT, "--dump stopped at its limit of %d tensors",
                       MAX_DUMPED_TENSORS);
    char stem[96];
    const char *path;
    snprintf(stem, sizeof stem, "%05zu-%s", self->count, *tensor->name ? tensor->name : op);
    TD_TRY(td_folder_write_npy(&self->folder, stem, tensor, &path, &self->error));
    self->count++;

    td_buffer *out = &self->index;
    TD_WRITE(out, "{\"file\":");
    td_json_text(out, strrchr(path, '/') + 1);
    td_buffer_format(out, ",\"subgraph\":%d,\"op\":", subgraph);
    td_json_text(out, op);
    TD_WRITE(out, ",");
    td_json_tensor_members(out, tensor->name, tensor->type, &tensor->shape);
    TD_WRITE(out, ",");
    td_json_quantisation(out, &tensor->quant);
    td_json_close(out, '}');
    TD_WRITE(out, "\n");
    return TD_OK;
}

/* NPY has no form for a resource or for BF16. */
static void save_tensor(td_dump *self, const char *op, int subgraph, const td_tensor *tensor) {
    if (self->error.status == TD_OK && td_type_in(tensor->type, TD_TYPES_ANY & ~TD_TYPE(BF16)))
        save(self, op, subgraph, tensor);
}

static void observe(void *context, const td_step_report *report) {
    for (int i = 0; i < report->output_count; i++)
        save_tensor(context, report->op, report->subgraph, report->outputs[i]);
}

void td_dump_start(td_dump *self, const td_signature *signature, const td_tensor *inputs,
                   td_workspace *workspace) {
    for (int i = 0; i < signature->input_count; i++) {
        td_tensor input = inputs[i];
        input.quant = signature->inputs[i].quant;
        save_tensor(self, "input", 0, &input);
    }
    td_workspace_observe(workspace, observe, self);
}

td_status td_dump_finish(td_dump *self, td_workspace *workspace, td_error *error) {
    td_workspace_observe(workspace, NULL, NULL);
    const char *path;
    td_status status = TD_OK;
    if (self->count)
        status = td_folder_write(&self->folder, "index", "jsonl", &self->index, &path, error);
    if (self->error.status != TD_OK) {
        *error = self->error;
        status = error->status;
    }
    td_buffer_free(&self->index);
    td_folder_free(&self->folder);
    return status;
}
