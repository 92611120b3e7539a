#include "server/settings/suggest.h"

#include <ctype.h>
#include <dirent.h>
#include <stdbool.h>
#include <string.h>

#include "base/numeric.h"
#include "base/text.h"

enum { LONGEST_WORD = 64, MOST_EDITS = 3 };

static bool alike(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    unsigned char cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t least = i + j;
            if (i && j) {
                least = TD_MIN(cost[i - 1][j], cost[i][j - 1]) + 1u;
                least = TD_MIN(least, cost[i - 1][j - 1] + (size_t)!alike(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                least = TD_MIN(least, cost[i - 2][j - 2] + 1u);
            cost[i][j] = (unsigned char)least;
        }
    }
    return cost[a_length][b_length];
}

void td_suggestion_consider(td_suggestion *suggestion, const char *word) {
    const char *typed = suggestion->typed;
    size_t typed_length = strlen(typed), length = strlen(word);
    size_t allowed = TD_CLAMP(typed_length / 3, 1, MOST_EDITS);
    size_t gap = TD_MAX(typed_length, length) - TD_MIN(typed_length, length);
    size_t distance = SIZE_MAX;
    if (gap <= allowed && TD_MAX(typed_length, length) <= LONGEST_WORD)
        distance = edit_distance(typed, typed_length, word, length);
    if (distance > allowed) {
        /* An abbreviation, or a name with its file's extension, ranks after any slip. */
        if (TD_MIN(typed_length, length) < 3 ||
            !(strcasestr(word, typed) || strcasestr(typed, word)))
            return;
        distance = MOST_EDITS + gap;
    }
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
}

td_string td_stem(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return dot && dot > name ? td_text_between(name, dot) : td_text(name);
}

void td_suggest_file(const char *path, td_pool *pool, td_error *error) {
    const char *slash = strrchr(path, '/'), *typed = slash ? slash + 1 : path, *best = NULL;
    const char *folder = td_pool_string(pool, path, (size_t)(typed - path));
    DIR *listing = folder ? opendir(*folder ? folder : ".") : NULL;
    if (!listing)
        return;
    td_suggestion suggestion = {.typed = typed};
    for (const struct dirent *item; (item = readdir(listing));) {
        td_string stem = td_stem(item->d_name);
        const char *name = td_pool_format(pool, "%s", item->d_name);
        const char *word = strchr(typed, '.') ? name : td_pool_string(pool, stem.data, stem.size);
        if (!name || !word || name[0] == '.' || strcmp(name, typed) == 0)
            continue;
        td_suggestion_consider(&suggestion, word);
        best = suggestion.best == word ? name : best;
    }
    closedir(listing);
    if (best)
        td_error_set(error, TD_NOT_FOUND, "there is no file %s; did you mean %s%s?", path, folder,
                     best);
}
