/* How every fallible function reports: a status to branch on and a message for the user. */
#ifndef TD_BASE_ERROR_H
#define TD_BASE_ERROR_H

#include <stdarg.h>

typedef enum td_status {
    TD_OK,
    TD_INVALID,     /* The request or file is wrong. */
    TD_UNSUPPORTED, /* It is well formed, but asks for something that we do not implement. */
    TD_NOT_FOUND,
    TD_OVER_LIMIT, /* It passes a stated limit. */
    TD_NO_MEMORY,
    TD_SYSTEM,      /* The operating system refused. */
    TD_UNAVAILABLE, /* There is no room for it now, but there may be later. */
    TD_DEADLINE,    /* Its time ran out. */
    TD_CANCELLED,   /* Whoever asked no longer waits. */
} td_status;

enum { TD_MESSAGE_BYTES = 1024 };

/* Owned by the caller, usually on its stack. Long messages are cut, perhaps inside a character. */
typedef struct td_error {
    td_status status;
    char message[TD_MESSAGE_BYTES];
} td_error;

#define TD_PRINTF(format_index, first_argument)                                                    \
    __attribute__((format(printf, format_index, first_argument)))

void td_error_set(td_error *error, td_status status, const char *format, ...) TD_PRINTF(3, 4);
void td_error_set_list(td_error *error, td_status status, const char *format, va_list arguments)
    TD_PRINTF(3, 0);

/* Puts "CONTEXT: " before the message. */
void td_error_prefix(td_error *error, const char *format, ...) TD_PRINTF(2, 3);

/* Fills `error` and yields `status`. A macro, so that analysers see what is returned. */
#define td_fail(error, status, ...) (td_error_set(error, status, __VA_ARGS__), (td_status)(status))
#define td_fail_memory(error) td_fail(error, TD_NO_MEMORY, "out of memory")

/* Returns from the calling function if `call` fails. */
#define TD_TRY(call)                                                                               \
    do {                                                                                           \
        td_status try_status = (call);                                                             \
        if (try_status != TD_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

#endif
