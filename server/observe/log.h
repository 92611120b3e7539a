/* The log, on standard error: one line for each event, as text or as JSON. Control characters in a
 * message are escaped, so that no client or file can forge a line. Any thread, once configured. */
#ifndef TD_SERVER_OBSERVE_LOG_H
#define TD_SERVER_OBSERVE_LOG_H

#include "base/error.h"
#include "base/text.h"
#include "base/timing.h"

typedef enum td_log_format { TD_LOG_TEXT, TD_LOG_JSON } td_log_format;
typedef enum td_log_level { TD_LOG_INFO, TD_LOG_WARNING, TD_LOG_ERROR } td_log_level;

void td_log_configure(td_log_format format, td_log_level least);

void td_log(td_log_level level, const char *format, ...) TD_PRINTF(2, 3);

/* How many lines have found no room; see log_writer.h. */
uint64_t td_log_dropped_lines(void);

typedef struct td_access_record {
    const char *client, *method, *path;
    td_string id;
    int status;
    size_t bytes_in, bytes_out;
    uint64_t total_ns;
    const td_timing *timing; /* NULL unless a model ran. */
} td_access_record;

/* Is written at any level. */
void td_log_access(const td_access_record *record);

#endif
