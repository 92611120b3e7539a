/* TFLite Metadata: a second FlatBuffer that describes the inputs and outputs, and names files in a
 * zip archive that is appended to the model. */
#include <string.h>
#include <zip.h>

#include "engine/formats/tflite/reader.h"

enum { ENTRY_NAME, ENTRY_BUFFER };
enum { ROOT_SUBGRAPHS = 3 };
enum { SUBGRAPH_INPUTS = 2, SUBGRAPH_OUTPUTS };
enum { TENSOR_CONTENT = 3, TENSOR_PROCESS_UNITS, TENSOR_FILES = 6 };
enum { CONTENT_TAG, CONTENT_PROPERTIES };
enum { AUDIO_RATE, AUDIO_CHANNELS };
enum { UNIT_TAG, UNIT_OPTIONS };
enum { NORMALISATION_MEAN, NORMALISATION_STD };
enum { FILE_NAME, FILE_TYPE = 2 };

enum { CONTENT_AUDIO = 4, UNIT_NORMALISATION = 1, FILE_AXIS_LABELS = 2, FILE_VALUE_LABELS = 3 };
enum { MOST_LABEL_BYTES = 64 << 20 };

static td_status read_floats(td_tflite *reader, td_fb_vector list, const float **values,
                             size_t *count) {
    TD_TFLITE_NEW(reader, float, copy, list.count);
    for (size_t i = 0; i < list.count; i++)
        copy[i] = (float)td_fb_float_item(list, i);
    *values = list.count ? copy : NULL;
    *count = list.count;
    return TD_OK;
}

static td_status read_normalisation(td_tflite *reader, td_fb_table tensor, td_port_metadata *port) {
    td_fb_vector units = td_fb_tables(tensor, TENSOR_PROCESS_UNITS);
    for (size_t i = 0; i < units.count; i++) {
        td_fb_table unit = td_fb_table_item(units, i);
        if (td_fb_uint(unit, UNIT_TAG, 1) != UNIT_NORMALISATION)
            continue;
        td_fb_table options = td_fb_child(unit, UNIT_OPTIONS);
        TD_TRY(read_floats(reader, td_fb_list(options, NORMALISATION_MEAN, 4), &port->mean,
                           &port->mean_count));
        return read_floats(reader, td_fb_list(options, NORMALISATION_STD, 4), &port->std,
                           &port->std_count);
    }
    return TD_OK;
}

/* A number from the audio properties of the first tensor that has them, or 0. */
static uint64_t audio_property(td_fb_vector tensors, int slot) {
    for (size_t i = 0; i < tensors.count; i++) {
        td_fb_table content = td_fb_child(td_fb_table_item(tensors, i), TENSOR_CONTENT);
        if (td_fb_uint(content, CONTENT_TAG, 1) == CONTENT_AUDIO)
            return td_fb_uint(td_fb_child(content, CONTENT_PROPERTIES), slot, 4);
    }
    return 0;
}

static td_status read_audio(td_tflite *reader, td_fb_vector inputs, td_fb_vector outputs,
                            td_metadata *metadata) {
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {{"sample_rate", audio_property(inputs, AUDIO_RATE)},
                   {"sound_channels", audio_property(inputs, AUDIO_CHANNELS)},
                   {"output_sample_rate", audio_property(outputs, AUDIO_RATE)}};
    TD_TFLITE_NEW(reader, td_property, properties, TD_COUNT_OF(numbers));
    metadata->properties = properties;
    for (size_t i = 0; i < TD_COUNT_OF(numbers); i++) {
        if (!numbers[i].value)
            continue;
        const char *text = td_pool_format(&reader->graph->pool, "%zu", (size_t)numbers[i].value);
        if (!text)
            return td_fail_memory(reader->error);
        properties[metadata->property_count++] = (td_property){numbers[i].key, text};
    }
    return TD_OK;
}

static td_status warn(td_tflite *reader, const char *name, const char *fault,
                      td_port_metadata *port) {
    port->warning = td_pool_format(
        &reader->graph->pool, "its metadata names the label file '%.100s', but %s", name, fault);
    return port->warning ? TD_OK : td_fail_memory(reader->error);
}

/* A model computes the same without its labels, so their loss is only a warning. */
static td_status read_member(td_tflite *reader, zip_t *archive, const char *name,
                             td_port_metadata *port) {
    zip_stat_t member;
    if (!archive)
        return warn(reader, name, "the zip archive at the model's end is missing or cut off", port);
    if (zip_stat(archive, name, 0, &member) != 0)
        return warn(reader, name, "the model's zip archive lacks it", port);
    if (member.size > MOST_LABEL_BYTES)
        return warn(reader, name, "it is larger than 64 MiB", port);
    TD_TFLITE_NEW(reader, char, data, member.size + 1);
    zip_file_t *file = zip_fopen_index(archive, member.index, 0);
    /* Asking for more than there is makes libzip verify the checksum. */
    bool is_sound = file && zip_fread(file, data, member.size) == (zip_int64_t)member.size &&
                    zip_fread(file, &(char){0}, 1) == 0;
    if (file)
        zip_fclose(file);
    if (!is_sound)
        return warn(reader, name, "it is damaged", port);
    port->labels = (td_string){data, member.size};
    return TD_OK;
}

/* Where there are several languages, the first is the default. */
static td_status read_labels(td_tflite *reader, td_fb_table tensor, zip_t *archive,
                             td_port_metadata *port) {
    td_fb_vector files = td_fb_tables(tensor, TENSOR_FILES);
    for (size_t i = 0; i < files.count; i++) {
        td_fb_table file = td_fb_table_item(files, i);
        uint64_t type = td_fb_uint(file, FILE_TYPE, 1);
        const char *name = td_fb_string(file, FILE_NAME);
        if (name && (type == FILE_AXIS_LABELS || type == FILE_VALUE_LABELS))
            return read_member(reader, archive, name, port);
    }
    return TD_OK;
}

static zip_t *open_archive(const td_model_file *source) {
    zip_source_t *bytes = zip_source_buffer_create(source->data, source->size, 0, NULL);
    zip_t *archive = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, NULL) : NULL;
    if (!archive)
        zip_source_free(bytes);
    return archive;
}

static td_status read_ports(td_tflite *reader, td_string bytes) {
    const td_subgraph *subgraph = &reader->graph->subgraphs[0];
    size_t input_count = (size_t)subgraph->input_count;
    size_t output_count = (size_t)subgraph->output_count;
    td_fb buffer = td_fb_open(bytes.data, bytes.size);
    td_fb_table entry = td_fb_table_item(td_fb_tables(td_fb_root(&buffer), ROOT_SUBGRAPHS), 0);
    td_fb_vector inputs = td_fb_tables(entry, SUBGRAPH_INPUTS);
    td_fb_vector outputs = td_fb_tables(entry, SUBGRAPH_OUTPUTS);
    TD_TFLITE_NEW(reader, td_port_metadata, ports, input_count + output_count);
    for (size_t i = 0; i < TD_MIN(inputs.count, input_count); i++)
        TD_TRY(read_normalisation(reader, td_fb_table_item(inputs, i), &ports[i]));
    td_metadata metadata = {.inputs = ports, .outputs = ports + input_count};
    TD_TRY(read_audio(reader, inputs, outputs, &metadata));

    td_status status = TD_OK;
    zip_t *archive = open_archive(reader->source);
    for (size_t i = 0; status == TD_OK && i < TD_MIN(outputs.count, output_count); i++)
        status =
            read_labels(reader, td_fb_table_item(outputs, i), archive, &ports[input_count + i]);
    zip_discard(archive);
    if (!buffer.is_damaged)
        reader->graph->metadata = metadata;
    return status;
}

td_status td_tflite_metadata(td_tflite *reader, td_fb_vector entries) {
    for (size_t i = 0; i < entries.count; i++) {
        td_fb_table entry = td_fb_table_item(entries, i);
        const char *name = td_fb_string(entry, ENTRY_NAME);
        size_t index = td_fb_uint(entry, ENTRY_BUFFER, 4);
        if (!name || strcmp(name, "TFLITE_METADATA") != 0 || index >= reader->buffers.count)
            continue;
        td_string bytes;
        TD_TRY(td_tflite_buffer(reader, index, &bytes));
        return read_ports(reader, bytes);
    }
    return TD_OK;
}
