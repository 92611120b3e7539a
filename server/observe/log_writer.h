/* Takes the log's lines to standard error, without ever waiting for its reader. Any thread. */
#ifndef TD_SERVER_OBSERVE_LOG_WRITER_H
#define TD_SERVER_OBSERVE_LOG_WRITER_H

#include "base/text.h"

/* Until this is called, and where standard error is a file, each line is written at once.
 * Otherwise a thread writes them from a bounded buffer. Call it once, before other threads log. */
void td_log_writer_start(void);

/* False if the line was dropped, for want of room. */
bool td_log_writer_put(td_string line);

/* Waits a moment for what is buffered to be written, as before the process ends. */
void td_log_writer_flush(void);

#endif
