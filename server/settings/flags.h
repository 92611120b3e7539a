/* Command lines from tables. Each flag also has a variable, --max-batch for instance
 * TENSORD_MAX_BATCH, and the flag wins. Main thread, before any other starts. */
#ifndef TD_SERVER_SETTINGS_FLAGS_H
#define TD_SERVER_SETTINGS_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/text.h"
#include "server/settings/command.h"

enum { TD_MAX_REPEATS = 64 };

/* The values of a flag that may be repeated. Its variable gives one. */
typedef struct td_text_list {
    const char *items[TD_MAX_REPEATS];
    size_t count;
} td_text_list;

typedef enum td_flag_kind {
    TD_FLAG_SWITCH,   /* bool */
    TD_FLAG_TEXT,     /* const char * */
    TD_FLAG_TEXTS,    /* td_text_list */
    TD_FLAG_CHOICE,   /* int: an index into the placeholder, which reads "text|json". */
    TD_FLAG_COUNT,    /* size_t */
    TD_FLAG_BYTES,    /* size_t, perhaps given with K, M or G. */
    TD_FLAG_SECONDS,  /* double, perhaps given with ms, s or m. */
    TD_FLAG_DECLARED, /* td_declared, whose setting of the flag's name it sets. */
} td_flag_kind;

/* A table of these ends with a zeroed entry. */
typedef struct td_flag {
    const char *name; /* Without the dashes. */
    td_flag_kind kind;
    size_t offset;           /* Of its value, in the group's struct. */
    const char *placeholder; /* Stands for the value in the help. */
    const char *help;
    size_t least, most; /* For a count or bytes. A `most` of 0 sets no bound. */
} td_flag;

/* A list of these ends with a zeroed entry. */
typedef struct td_flag_group {
    const char *title;
    const td_flag *flags;
    void *values; /* Holds the defaults beforehand; the help shows those that are not zero. */
} td_flag_group;

/* Fills the groups' values, moves the operands to the front of `argv` and returns their number.
 * Ends the process after --help or a mistake. */
int td_parse_flags(const td_command *command, const td_flag_group *groups, int argc, char **argv);

/* Prints the message with a pointer to the help, and exits with TD_EXIT_USAGE. */
_Noreturn void td_usage_error(const td_command *command, const char *format, ...) TD_PRINTF(2, 3);

/* Reads a time as a flag takes it. False if it is not one. */
bool td_parse_seconds(td_string text, double *seconds);

#endif
