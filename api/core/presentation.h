/* One version of a model as clients see it: its name, its tensors, their labels and how pixels
 * become its inputs. It never changes once made, so any thread may read it. */
#ifndef TD_API_CORE_PRESENTATION_H
#define TD_API_CORE_PRESENTATION_H

#include "base/memory.h"
#include "engine/run/model.h"
#include "media/answers/detector.h"
#include "media/declared/declared.h"
#include "media/text/text_model.h"

/* The contents of a label file, for the output of that name. */
typedef struct td_label_file {
    const char *output; /* NULL: for each output that has no file of its own. */
    td_string text;
} td_label_file;

/* What the user said. What is left zero comes from what the model declares. */
typedef struct td_presentation_settings {
    const char *name;
    int64_t version;
    size_t max_batch;   /* Shown as max_batch_size, if the model takes rows. */
    bool no_batch_axis; /* The user says that it has none. */
    const td_label_file *label_files;
    size_t label_file_count;
    const char *labels_source;             /* What named those files, as a literal; or NULL. */
    const char *path, *folder;             /* As td_declared_read takes them. */
    const td_declared *configured, *flags; /* Either may be NULL. The flags win. */
    const td_text_model *text;             /* For a text model, whose engine `info` describes. */
    bool shows_tensors_first; /* Its default signature takes token ids, and not text. */
} td_presentation_settings;

/* By class index. A class with no label has a size of 0. */
typedef struct td_labels {
    const td_string *names;
    size_t count;
    const char *warning; /* Why they may not belong to the output, or NULL. */
} td_labels;

/* Empty for a class that has none. */
td_string td_label(const td_labels *labels, size_t index);

/* A signature as `detect` sees it. */
typedef struct td_shown_detector {
    const char *refusal; /* Why it is no detector, or NULL. */
    td_detector detector;
    td_labels labels; /* By the index of an object. */
} td_shown_detector;

/* What a configuration says of an input or output. Zeroed, it says nothing. It refuses nothing that
 * the model takes: it adds a shape, and decides what is shown. */
typedef struct td_port_config {
    bool has_shape, reshapes;
    td_shape shape;       /* As clients know it, with any batch axis. */
    td_shape model_shape; /* What it is reshaped to or from. Free axes correspond in order. */
    const char *format;   /* Triton's name for an image's layout, or NULL. */
    bool is_optional;
    bool is_supplied; /* An input that the server fills, from a sequence's state or flags. */
    bool is_unlisted; /* An output that is neither shown, nor sent unless it is asked for. */
} td_port_config;

typedef struct td_signature_config {
    td_port_config *inputs, *outputs;
} td_signature_config;

typedef struct td_presentation {
    const td_model_info *info;
    /* Or NULL. Of its signatures, those that take text are `info`'s alone, and the rest are the
     * engine's. */
    const td_text_model *text;
    const char *name;
    int64_t version;
    size_t max_batch; /* 0 if the default signature takes no rows, or with `no_batch_axis`. */
    bool no_batch_axis;
    td_declared declared;               /* All that is in force. */
    td_labels classes;                  /* Those that it declares, whichever outputs they fit. */
    const td_labels *const *labels;     /* By signature, then by output. */
    const td_shown_detector *detectors; /* By signature. */
    /* Of the first output that has labels, or else of the classes. NULL if there are none. */
    const char *labels_source;
    size_t label_count;
    td_signature_config *configs; /* By signature. Its maker may fill them before any use. */
    /* If not 0, the signature that is the default one but for more inputs, which are optional. */
    int overriding_signature;
    td_string identity;  /* "model_name":"…","model_version":"…" */
    const char *warning; /* For the log, or NULL. */
    td_pool pool;
} td_presentation;

static inline bool td_takes_text(const td_presentation *model, const td_signature *signature) {
    return model->text && signature->inputs->type == TD_STRING;
}

/* The engine's number for the signature at `index`, which takes no text. */
static inline int td_engine_signature(const td_presentation *model, int index) {
    if (!model->text)
        return index;
    int images = td_text_model_image_signature(model->text);
    return images >= 0 && model->info->signatures[index].inputs->type == TD_FP32 ? images : 0;
}

/* Whether clients put their rows along the first axis of every input and get them back so. Unlike
 * `takes_rows`, it does not say that the rows are independent. */
bool td_leads_with_rows(const td_signature *signature);

static inline const td_signature_config *td_config_of(const td_presentation *model,
                                                      const td_signature *signature) {
    return &model->configs[signature - model->info->signatures];
}

/* Whether the two could be the same, given their free axes. */
bool td_shapes_agree(const td_shape *a, const td_shape *b);
/* If `shape` is a case of `from`, makes it the same case of `to`. */
bool td_reshape(td_shape *shape, const td_shape *from, const td_shape *to);

/* The shape that clients are told. With no batch axis, a batch that is fixed at 1 shows as 1. */
td_shape td_shown_shape(const td_presentation *model, const td_signature *signature,
                        const td_port *port, const td_port_config *config);

/* Copies the settings. `info` must outlive the presentation, and the presentation every request
 * that was made with it. On failure there is nothing to free. */
td_status td_presentation_init(td_presentation *presentation, const td_model_info *info,
                               const td_presentation_settings *settings, td_error *error);
void td_presentation_free(td_presentation *presentation);

#endif
