#include "server/settings/flags.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "media/declared/declared.h"
#include "server/settings/suggest.h"

enum { HELP_COLUMN = 30, HELP_WIDTH = 100, LONGEST_NAME = 64 };

#define LONGEST_SECONDS 1e7

typedef struct unit {
    const char *suffix;
    double factor;
} unit;

static const unit byte_units[] = {
    {"G", 0x1p30},  {"M", 0x1p20},   {"K", 0x1p10},   {"GB", 0x1p30},  {"MB", 0x1p20},
    {"KB", 0x1p10}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"KiB", 0x1p10}, {"Gi", 0x1p30},
    {"Mi", 0x1p20}, {"Ki", 0x1p10},  {"B", 1},        {"", 1},         {0},
};
static const unit time_units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"", 1}, {0}};

void td_usage_error(const td_command *command, const char *format, ...) {
    td_error error;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&error, TD_INVALID, format, arguments);
    va_end(arguments);
    fprintf(stderr, "tensord %s: %s\nTry 'tensord %s --help'.\n", command->name, error.message,
            command->name);
    exit(TD_EXIT_USAGE);
}

static bool parse_quantity(td_string text, const unit *units, double *value) {
    char *end;
    *value = strtod(text.data, &end);
    if (end == text.data || !(*value >= 0))
        return false;
    td_string suffix = td_text_trim(td_text_between(end, text.data + text.size));
    while (units->suffix && !td_text_is_like(suffix, units->suffix))
        units++;
    *value *= units->factor;
    return units->suffix != NULL;
}

static td_status store_size(const td_flag *flag, uint64_t size, size_t *value, td_error *error) {
    if (size < flag->least)
        return td_fail(error, TD_INVALID, "expected at least %zu", flag->least);
    if (flag->most && size > flag->most)
        return td_fail(error, TD_INVALID, "expected at most %zu", flag->most);
    *value = size;
    return TD_OK;
}

static td_status store(const td_flag *flag, const char *given, const char *source, void *value,
                       td_error *error) {
    td_string text = td_text_trim(td_text(given));
    uint64_t count;
    double quantity;
    int choice;
    switch (flag->kind) {
    case TD_FLAG_SWITCH:
        if ((choice = td_text_choice("0|1|false|true|no|yes|off|on", text)) < 0)
            return td_fail(error, TD_INVALID, "expected true or false");
        *(bool *)value = choice % 2;
        break;
    case TD_FLAG_TEXT:
        if (!text.size)
            return td_fail(error, TD_INVALID, "expected %s", flag->placeholder);
        *(const char **)value = given;
        break;
    case TD_FLAG_TEXTS: {
        td_text_list *list = value;
        if (list->count == TD_MAX_REPEATS)
            return td_fail(error, TD_INVALID, "expected at most %d of these", TD_MAX_REPEATS);
        list->items[list->count++] = given;
        break;
    }
    case TD_FLAG_CHOICE:
        if ((*(int *)value = td_text_choice(flag->placeholder, text)) < 0)
            return td_fail(error, TD_INVALID, "expected one of %s", flag->placeholder);
        break;
    case TD_FLAG_COUNT:
        if (!td_text_to_unsigned(text, &count))
            return td_fail(error, TD_INVALID, "expected a whole number");
        return store_size(flag, count, value, error);
    case TD_FLAG_BYTES:
        if (!parse_quantity(text, byte_units, &quantity) || quantity > 0x1p60)
            return td_fail(error, TD_INVALID, "expected a size such as 4096, 512K, 64M or 2G");
        return store_size(flag, (uint64_t)quantity, value, error);
    case TD_FLAG_SECONDS:
        if (!td_parse_seconds(text, &quantity))
            return td_fail(error, TD_INVALID, "expected a time such as 30, 0.5, 200ms or 5m");
        *(double *)value = quantity;
        break;
    case TD_FLAG_DECLARED:
        return td_declared_set(value, td_setting_named(td_text(flag->name)), given, source, error);
    }
    return TD_OK;
}

static void *value_of(const td_flag_group *group, const td_flag *flag) {
    return (char *)group->values + flag->offset;
}

/* Leaves `text` alone if the value is zero, or the SIZE_MAX that stands for none. */
static void format_value(const td_flag *flag, const void *value, char *text, size_t room) {
    if (flag->kind == TD_FLAG_TEXT && *(const char *const *)value) {
        snprintf(text, room, "%s", *(const char *const *)value);
    } else if (flag->kind == TD_FLAG_SECONDS && *(const double *)value > 0) {
        snprintf(text, room, "%g", *(const double *)value);
    } else if (flag->kind == TD_FLAG_CHOICE) {
        td_string rest = td_text(flag->placeholder);
        for (int index = 0; index <= *(const int *)value; index++) {
            td_string choice = td_text_take(&rest, '|');
            snprintf(text, room, "%.*s", TD_QUOTE(choice));
        }
    } else if ((flag->kind == TD_FLAG_COUNT || flag->kind == TD_FLAG_BYTES) &&
               *(const size_t *)value && *(const size_t *)value != SIZE_MAX) {
        size_t size = *(const size_t *)value;
        const unit *scale = byte_units;
        while (flag->kind == TD_FLAG_BYTES ? size % (size_t)scale->factor : *scale->suffix != 0)
            scale++;
        snprintf(text, room, "%zu%s", size / (size_t)scale->factor, scale->suffix);
    }
}

static void print_flag(const td_flag *flag, const void *value) {
    char fallback[64] = "", text[512];
    format_value(flag, value, fallback, sizeof fallback);
    snprintf(text, sizeof text, *fallback ? "%s [%s]" : "%s", flag->help, fallback);
    int column = printf("  --%s %s", flag->name, flag->placeholder ? flag->placeholder : "");
    for (td_string rest = td_text(text); rest.size;) {
        td_string word = td_text_take(&rest, ' ');
        bool is_first = word.data == text;
        if (is_first ? column >= HELP_COLUMN : column + 1 + (int)word.size > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", TD_MAX(HELP_COLUMN - column, 1), "", TD_QUOTE(word));
    }
    putchar('\n');
}

static void print_help(const td_command *command, const td_flag_group *groups) {
    printf("Usage: tensord %s [FLAG...]%s%s\n\n%s", command->name, *command->operands ? " " : "",
           command->operands, command->description);
    for (const td_flag_group *group = groups; group->flags; group++) {
        printf("\n%s:\n", group->title);
        for (const td_flag *flag = group->flags; flag->name; flag++)
            print_flag(flag, value_of(group, flag));
    }
    puts("\nDefaults are in brackets. A flag --some-name can also be set as TENSORD_SOME_NAME.");
}

/* What Kubernetes puts in TENSORD_PORT for a Service named tensord. */
static bool is_service_link(td_string value) {
    return td_text_starts(value, "tcp://") || td_text_starts(value, "udp://") ||
           td_text_starts(value, "sctp://");
}

/* Returns the word of `argv` that was last used. */
static char **take_flag(const td_command *command, const td_flag_group *groups, char **word,
                        const td_flag **taken) {
    const char *start = *word + strspn(*word, "-"), *equals = strchr(start, '=');
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    td_suggestion suggestion = {.typed = name};
    td_suggestion_consider(&suggestion, "help");
    for (const td_flag_group *group = groups; group->flags; group++) {
        for (const td_flag *flag = group->flags; flag->name; flag++) {
            td_suggestion_consider(&suggestion, flag->name);
            if (start != *word + 2 || strcmp(name, flag->name) != 0)
                continue;
            const char *given = equals ? equals + 1 : flag->kind == TD_FLAG_SWITCH ? "1" : *++word;
            if (!given || (!equals && strncmp(given, "--", 2) == 0))
                td_usage_error(command, "--%s needs a value: %s", name, flag->placeholder);
            td_error error;
            if (store(flag, given, "command line", value_of(group, flag), &error) != TD_OK)
                td_usage_error(command, "--%s: %s, but got '%s'", name, error.message, given);
            *taken = flag;
            return word;
        }
    }
    int length = (int)strcspn(*word, "=");
    if (suggestion.best)
        td_usage_error(command, "unknown flag %.*s; did you mean --%s?", length, *word,
                       suggestion.best);
    td_usage_error(command, "unknown flag %.*s", length, *word);
}

static void take_variable(const td_command *command, const td_flag *flag, void *value) {
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "TENSORD_%s", flag->name);
    for (char *at = name; *at; at++)
        *at = *at == '-' ? '_' : (char)toupper((unsigned char)*at);
    const char *given = getenv(name);
    td_error error;
    if (given && *given && !is_service_link(td_text(given)) &&
        store(flag, given, "environment", value, &error) != TD_OK)
        td_usage_error(command, "%s: %s, but got '%s'", name, error.message, given);
}

static bool is_among(const td_flag *flag, const td_flag *const *flags, int count) {
    while (count--)
        if (flags[count] == flag)
            return true;
    return false;
}

int td_parse_flags(const td_command *command, const td_flag_group *groups, int argc, char **argv) {
    for (int i = 0; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help(command, groups);
            exit(fflush(stdout) == 0 ? TD_EXIT_OK : TD_EXIT_FAILURE);
        }
    }
    /* A variable that a flag overrides is not even checked. */
    const td_flag *given[128], *taken;
    int operand_count = 0, given_count = 0;
    bool flags_ended = false;
    for (char **word = argv; word < argv + argc; word++) {
        if (flags_ended || (*word)[0] != '-' || !(*word)[1]) {
            argv[operand_count++] = *word;
        } else if (!(flags_ended = strcmp(*word, "--") == 0)) {
            word = take_flag(command, groups, word, &taken);
            if (!is_among(taken, given, given_count) && given_count < (int)TD_COUNT_OF(given))
                given[given_count++] = taken;
        }
    }
    for (const td_flag_group *group = groups; group->flags; group++)
        for (const td_flag *flag = group->flags; flag->name; flag++)
            if (!is_among(flag, given, given_count))
                take_variable(command, flag, value_of(group, flag));
    return operand_count;
}

bool td_parse_seconds(td_string text, double *seconds) {
    return parse_quantity(text, time_units, seconds) && *seconds <= LONGEST_SECONDS;
}
