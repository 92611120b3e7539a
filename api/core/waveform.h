/* An output that is a waveform, as a WAV file. Any thread. */
#ifndef TD_API_CORE_WAVEFORM_H
#define TD_API_CORE_WAVEFORM_H

#include "api/core/request.h"

/* Whether the output of that index may be one, as far as is known before the run. */
bool td_gives_waveform(const td_request *request, int output);

/* After the run: appends the file, in which the windows of a long sound are joined again. */
td_status td_waveform_write(const td_request *request, int output, td_buffer *out, td_error *error);

#endif
