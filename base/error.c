#include "base/error.h"

#include <stdio.h>
#include <string.h>

void td_error_set_list(td_error *error, td_status status, const char *format, va_list arguments) {
    error->status = status;
    vsnprintf(error->message, sizeof error->message, format, arguments);
}

void td_error_set(td_error *error, td_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(error, status, format, arguments);
    va_end(arguments);
}

void td_error_prefix(td_error *error, const char *format, ...) {
    char context[TD_MESSAGE_BYTES / 2];
    char cause[TD_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    memcpy(cause, error->message, sizeof cause);
    td_error_set(error, error->status, "%s: %s", context, cause);
}
