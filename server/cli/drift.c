#include "server/cli/drift.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/json/writer.h"
#include "base/numeric.h"
#include "server/cli/terminal.h"
#include "server/demo/demo.h"

static td_output_drift compare(const char *name, const td_tensor *wide, const td_tensor *narrow) {
    const td_output_drift incomparable = {name, NAN, NAN, NAN};
    if (!td_shape_equal(&wide->shape, &narrow->shape))
        return incomparable;
    td_output_drift drift = {name, .cosine = 1};
    size_t width = wide->shape.rank ? (size_t)wide->shape.dims[wide->shape.rank - 1] : 1;
    for (size_t first = 0; first < td_tensor_count(wide); first += width) {
        double product = 0, wide_square = 0, narrow_square = 0;
        for (size_t i = first; i < first + width; i++) {
            double a = td_tensor_real(wide, i), b = td_tensor_real(narrow, i);
            if (!isfinite(a) != !isfinite(b))
                return incomparable;
            if (!isfinite(a))
                continue;
            product += a * b;
            wide_square += a * a;
            narrow_square += b * b;
            drift.difference = fmax(drift.difference, fabs(a - b));
            drift.magnitude = fmax(drift.magnitude, fabs(a));
        }
        double lengths = sqrt(wide_square) * sqrt(narrow_square);
        drift.cosine =
            fmin(drift.cosine, lengths > 0 ? product / lengths : wide_square == narrow_square);
    }
    return drift;
}

td_status td_drift_measure(td_drift *drift, td_loaded_model *loaded, const td_tensor *inputs,
                           td_error *error) {
    size_t count = (size_t)loaded->signature->output_count;
    td_tensor *outputs = TD_POOL_NEW(&loaded->pool, td_tensor, 2 * count);
    *drift = (td_drift){TD_POOL_NEW(&loaded->pool, td_output_drift, count), 0};
    if (!outputs || !drift->outputs)
        return td_fail_memory(error);
    td_loaded_model wide = {.engine = loaded->engine,
                            .image = loaded->image,
                            .limits = loaded->limits,
                            .signature_name = loaded->signature->name,
                            .prompt_name = loaded->prompt_name};
    wide.engine.precision = TD_PRECISION_FP32;
    td_status status =
        td_loaded_model_open(&wide, loaded->path ? loaded->path : TD_DEMO_NAME, error);
    if (status == TD_OK)
        status = td_loaded_model_compute(&wide, inputs, outputs, error);
    if (status == TD_OK)
        status = td_loaded_model_compute(loaded, inputs, outputs + count, error);
    for (size_t i = 0; status == TD_OK && i < count; i++)
        if (td_types[outputs[i].type].is_float || td_types[outputs[i].type].is_integer)
            drift->outputs[drift->count++] =
                compare(loaded->signature->outputs[i].name, &outputs[i], &outputs[count + i]);
    for (size_t i = 0; i < 2 * count; i++)
        free(outputs[i].data);
    td_loaded_model_free(&wide);
    return status;
}

td_status td_drift_print(const td_drift *drift, td_error *error) {
    puts("\nDistance from fp32, on these inputs");
    td_table table = {.columns = "lrrr"};
    td_table_cell(&table, "output");
    td_table_cell(&table, "least cosine");
    td_table_cell(&table, "largest difference");
    td_table_cell(&table, "largest value");
    for (size_t i = 0; i < drift->count; i++) {
        td_table_cell(&table, "%s", drift->outputs[i].name);
        td_table_cell(&table, "%.6f", drift->outputs[i].cosine);
        td_table_cell(&table, "%.3g", drift->outputs[i].difference);
        td_table_cell(&table, "%.3g", drift->outputs[i].magnitude);
    }
    return td_table_print(&table, error);
}

static void write_member(td_buffer *json, const char *name, double value) {
    if (isfinite(value))
        td_buffer_format(json, ",\"%s\":%.9g", name, value);
    else
        td_buffer_format(json, ",\"%s\":null", name);
}

void td_drift_write(const td_drift *drift, td_buffer *json) {
    TD_WRITE(json, "[");
    for (size_t i = 0; i < drift->count; i++) {
        TD_WRITE(json, "{\"output\":");
        td_json_text(json, drift->outputs[i].name);
        write_member(json, "least_cosine", drift->outputs[i].cosine);
        write_member(json, "largest_difference", drift->outputs[i].difference);
        write_member(json, "largest_value", drift->outputs[i].magnitude);
        TD_WRITE(json, "},");
    }
    td_json_close(json, ']');
}
