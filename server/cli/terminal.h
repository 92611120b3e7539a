/* Text for a person at a terminal. Names and labels come from files, so their control characters
 * are shown as '?'. Main thread. */
#ifndef TD_SERVER_CLI_TERMINAL_H
#define TD_SERVER_CLI_TERMINAL_H

#include <stdio.h>

#include "base/buffer.h"
#include "engine/graph/tensor.h"
#include "server/settings/command.h"

void td_put_plain(td_string text, FILE *out);

/* Prints a line on standard error. */
void td_print_error(const td_command *command, const char *message);
/* Prints the message of a failure, and gives the exit code for `status`. */
int td_exit_code(const td_command *command, td_status status, const td_error *error);

/* Prints the buffer and frees it. Fails if it ran out of memory. */
td_status td_print_buffer(td_buffer *text, td_error *error);

/* Three or four digits and a unit, by value: td_bytes_text(1500).text is "1.50 kB". */
typedef struct td_number_text {
    char text[32];
} td_number_text;
td_number_text td_bytes_text(size_t bytes);
td_number_text td_count_text(uint64_t count);
td_number_text td_time_text(double ns);

/* Cells are added row by row, and lined up when printed. */
typedef struct td_table {
    const char *columns; /* 'l' or 'r' for each: the side that it is set against. At most 16. */
    td_buffer cells;
} td_table;

void td_table_cell(td_table *table, const char *format, ...) TD_PRINTF(2, 3);
/* Adds a cell for each of the titles, which have bars between. */
void td_table_titles(td_table *table, const char *titles);
/* Prints it, indented, and leaves it empty. */
td_status td_table_print(td_table *table, td_error *error);

/* A bar on the last line of standard error, if that is a terminal. */
typedef struct td_progress {
    size_t total;
    uint64_t start_ns;
    bool is_enabled;
} td_progress;

td_progress td_progress_start(size_t total);
void td_progress_show(const td_progress *progress, size_t done);
/* Before anything else is printed. */
void td_progress_hide(const td_progress *progress);

#endif
