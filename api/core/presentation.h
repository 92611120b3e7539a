/* One version of a model as clients see it: its name, its tensors, their labels and how pixels
 * become its inputs. It never changes once made, so any thread may read it. */
#ifndef TD_API_CORE_PRESENTATION_H
#define TD_API_CORE_PRESENTATION_H

#include "base/memory.h"
#include "engine/run/model.h"
#include "media/text/text_model.h"

/* The contents of a label file, for the output of that name. */
typedef struct td_label_file {
    const char *output; /* NULL: for each output that has no file of its own. */
    td_string text;
} td_label_file;

/* What the user said. Labels, mean and deviation that are left zero come from the model's file. */
typedef struct td_presentation_settings {
    const char *name;
    int64_t version;
    size_t max_batch;   /* Shown as max_batch_size, if the model takes rows. */
    bool no_batch_axis; /* The user says that it has none. */
    const td_label_file *label_files;
    size_t label_file_count;
    const float *mean, *std; /* One value, or one per channel. */
    size_t mean_count, std_count;
    const td_text_model *text; /* For a text model, whose engine `info` describes. */
    bool shows_tensors_first;  /* Its default signature takes token ids, and not text. */
} td_presentation_settings;

/* By class index. A class with no label has a size of 0. */
typedef struct td_labels {
    const td_string *names;
    size_t count;
    const char *warning; /* Why they may not belong to the output, or NULL. */
} td_labels;

/* Empty for a class that has none. */
td_string td_label(const td_labels *labels, size_t index);

typedef struct td_presentation {
    const td_model_info *info;
    /* Or NULL. Of its signatures, those that take text are `info`'s alone, and the one that is left
     * is the engine's default. */
    const td_text_model *text;
    const char *name;
    int64_t version;
    size_t max_batch; /* 0 if the default signature takes no rows, or with `no_batch_axis`. */
    bool no_batch_axis;
    const float *mean, *std;
    size_t mean_count, std_count;
    const td_labels *const *labels; /* By signature, then by output. */
    td_string identity;             /* "model_name":"…","model_version":"…" */
    const char *warning;            /* For the log, or NULL. */
    td_pool pool;
} td_presentation;

static inline bool td_takes_text(const td_presentation *model, const td_signature *signature) {
    return model->text && signature->inputs->type == TD_STRING;
}

/* Whether clients put their rows along the first axis of every input and get them back so. Unlike
 * `takes_rows`, it does not say that the rows are independent. */
bool td_leads_with_rows(const td_signature *signature);

/* The shape that clients are told. With no batch axis, a batch that is fixed at 1 shows as 1. */
td_shape td_shown_shape(const td_presentation *model, const td_signature *signature,
                        const td_port *port);

/* Copies the settings. `info` must outlive the presentation, and the presentation every request
 * that was made with it. On failure there is nothing to free. */
td_status td_presentation_init(td_presentation *presentation, const td_model_info *info,
                               const td_presentation_settings *settings, td_error *error);
void td_presentation_free(td_presentation *presentation);

#endif
