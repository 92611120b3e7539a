#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "engine/run/model.h"
#include "server/settings/command.h"
#include "server/settings/suggest.h"

static const td_command *const commands[] = {
    &td_serve_command,   &td_inspect_command, &td_run_command,    &td_bench_command,
    &td_example_command, &td_pull_command,    &td_health_command,
};

static void print_help(FILE *out) {
    fputs("Usage: tensord COMMAND [ARGUMENT...]\n\n"
          "Serves TFLite, Circle and ONNX models over HTTP, on the CPU.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < TD_COUNT_OF(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'tensord COMMAND --help' lists a command's flags. 'tensord --version' shows the\n"
          "kernel tiers, and TENSORD_CPU=TIER caps the one in use.\n"
          "The exit code is 0 on success, 1 on failure and 2 for a wrong command line.\n",
          out);
}

static int run_command(const char *name, int argc, char **argv) {
    td_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < TD_COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i]->run(argc, argv);
        td_suggestion_consider(&suggestion, commands[i]->name);
    }
    td_suggestion_consider(&suggestion, "--help");
    td_suggestion_consider(&suggestion, "--version");
    fprintf(stderr, "tensord: unknown command '%s'", name);
    if (suggestion.best)
        fprintf(stderr, "; did you mean '%s'?", suggestion.best);
    else if (strpbrk(name, "./"))
        fprintf(stderr, "; did you mean 'tensord serve %s'?", name);
    fputs("\nTry 'tensord --help'.\n", stderr);
    return TD_EXIT_USAGE;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return TD_EXIT_USAGE;
    }
    const char *word = argv[1];
    if (strcmp(word, "--version") == 0) {
        printf("tensord %s\nkernel tiers: %s\nin use: %s\n", PACKAGE_VERSION, td_engine_tiers(),
               td_engine_tier());
        return TD_EXIT_OK;
    }
    if (strcmp(word, "help") == 0 && argc > 2)
        return run_command(argv[2], 1, (char *[]){"--help", NULL});
    if (strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        print_help(stdout);
        return TD_EXIT_OK;
    }
    return run_command(word, argc - 2, argv + 2);
}

int main(int argc, char **argv) {
    td_error error;
    if (td_engine_select_tier(getenv("TENSORD_CPU"), &error) != TD_OK) {
        fprintf(stderr, "tensord: TENSORD_CPU: %s\n", error.message);
        return TD_EXIT_USAGE;
    }
    int code = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == TD_EXIT_OK) {
        perror("tensord: cannot write the output");
        return TD_EXIT_FAILURE;
    }
    return code;
}
