/* The subcommands of tensord. To add one, define it in a file of its own, declare it here and list
 * it in main.c. */
#ifndef TD_SERVER_SETTINGS_COMMAND_H
#define TD_SERVER_SETTINGS_COMMAND_H

enum { TD_EXIT_OK = 0, TD_EXIT_FAILURE = 1, TD_EXIT_USAGE = 2 };

typedef struct td_command {
    const char *name;
    const char *operands;    /* For the usage line: "MODEL INPUT...". */
    const char *summary;     /* One line, for the list of commands. */
    const char *description; /* Whole lines, for the command's own help. */
    /* Gets the words after the command's name, and returns the exit code. The kernel tier has been
     * chosen by then. */
    int (*run)(int argc, char **argv);
} td_command;

extern const td_command td_serve_command, td_health_command, td_inspect_command, td_run_command,
    td_bench_command, td_example_command, td_pull_command;

#endif
