/* What users are shown of a model's declarations: each setting that is in force, and where it came
 * from. Any thread. */
#ifndef TD_API_CORE_PREPROCESSING_H
#define TD_API_CORE_PREPROCESSING_H

#include "api/core/presentation.h"

typedef struct td_shown_setting {
    const char *name, *source;
    char value[64]; /* As a flag would take it. For "labels", their number. */
} td_shown_setting;

typedef struct td_preprocessing {
    td_shown_setting settings[TD_SETTING_COUNT + 1];
    size_t count;
    bool lacks_memory;
} td_preprocessing;

td_preprocessing td_preprocessing_of(const td_presentation *model);

/* Appends ,"preprocessing":{...}, unless nothing is declared. */
void td_preprocessing_write(const td_presentation *model, td_buffer *out);

#endif
