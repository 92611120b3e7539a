#include "server/cli/terminal.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum { MAX_COLUMNS = 16, WIDEST_PADDING = 72, BAR_WIDTH = 30 };

void td_put_plain(td_string text, FILE *out) {
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        bool is_c1 = byte == 0xc2 && i + 1 < text.size && (text.data[i + 1] & 0xe0) == 0x80;
        putc(byte < ' ' || byte == 0x7f || is_c1 ? '?' : byte, out);
        i += is_c1;
    }
}

void td_print_error(const td_command *command, const char *message) {
    fflush(stdout);
    fprintf(stderr, "tensord %s: ", command->name);
    td_put_plain(td_text(message), stderr);
    fputc('\n', stderr);
}

int td_exit_code(const td_command *command, td_status status, const td_error *error) {
    if (status == TD_OK)
        return TD_EXIT_OK;
    td_print_error(command, error->message);
    return TD_EXIT_FAILURE;
}

td_status td_print_buffer(td_buffer *text, td_error *error) {
    td_status status = text->failed ? td_fail_memory(error) : TD_OK;
    if (status == TD_OK && text->size)
        fwrite(text->data, 1, text->size, stdout);
    td_buffer_free(text);
    return status;
}

/* Each of the four units is a thousand of the one before. */
static td_number_text scaled(double value, const char *const units[4]) {
    int step = 0;
    for (; value >= 999.5 && step < 3; step++)
        value /= 1000;
    int decimals = step == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    td_number_text figure;
    snprintf(figure.text, sizeof figure.text, "%.*f%s", decimals, value, units[step]);
    return figure;
}

td_number_text td_bytes_text(size_t bytes) {
    return scaled((double)bytes, (const char *[]){" B", " kB", " MB", " GB"});
}

td_number_text td_count_text(uint64_t count) {
    return scaled((double)count, (const char *[]){"", " k", " M", " G"});
}

td_number_text td_time_text(double ns) {
    return scaled(ns, (const char *[]){" ns", " us", " ms", " s"});
}

void td_table_cell(td_table *table, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    td_buffer_append(&table->cells, text, strlen(text) + 1);
}

void td_table_titles(td_table *table, const char *titles) {
    for (td_string rest = td_text(titles); rest.size;) {
        td_string title = td_text_take(&rest, '|');
        td_table_cell(table, "%.*s", TD_QUOTE(title));
    }
}

static int characters_in(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return TD_MIN(count, WIDEST_PADDING);
}

td_status td_table_print(td_table *table, td_error *error) {
    const td_buffer *cells = &table->cells;
    size_t columns = strlen(table->columns), size = cells->failed ? 0 : cells->size;
    int widths[MAX_COLUMNS] = {0}, owed = 0;
    for (size_t at = 0, i = 0; at < size; at += strlen(cells->data + at) + 1, i++)
        widths[i % columns] = TD_MAX(widths[i % columns], characters_in(cells->data + at));
    for (size_t at = 0, i = 0; at < size; at += strlen(cells->data + at) + 1, i++) {
        const char *cell = cells->data + at;
        size_t column = i % columns;
        int padding = widths[column] - characters_in(cell);
        bool is_right = table->columns[column] == 'r';
        /* Spaces wait for some text to follow, so that no line ends in them. */
        owed += (widths[column] ? 2 : 0) + (is_right ? padding : 0);
        if (*cell) {
            printf("%*s", owed, "");
            td_put_plain(td_text(cell), stdout);
            owed = 0;
        }
        owed += is_right ? 0 : padding;
        if (column == columns - 1) {
            putchar('\n');
            owed = 0;
        }
    }
    td_status status = cells->failed ? td_fail_memory(error) : TD_OK;
    td_buffer_free(&table->cells);
    return status;
}

td_progress td_progress_start(size_t total) {
    return (td_progress){total, td_now_ns(), total > 1 && isatty(STDERR_FILENO)};
}

void td_progress_show(const td_progress *self, size_t done) {
    if (!self->is_enabled)
        return;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', BAR_WIDTH * done / self->total);
    double each = done ? (double)(td_now_ns() - self->start_ns) / (double)done : 0;
    fflush(stdout);
    fprintf(stderr, "\r[%-*s] %zu/%zu", BAR_WIDTH, bar, done, self->total);
    if (done)
        fprintf(stderr, ", %.0f s left", each * (double)(self->total - done) / 1e9);
}

void td_progress_hide(const td_progress *self) {
    if (self->is_enabled)
        fputs("\r\033[K", stderr);
}
