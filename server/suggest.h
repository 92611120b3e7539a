/* "Did you mean": finds the known word nearest to a mistyped one. Any thread. */
#ifndef TD_SERVER_SUGGEST_H
#define TD_SERVER_SUGGEST_H

#include <stddef.h>

/* Set `typed`, zero the rest, and offer each known word. */
typedef struct td_suggestion {
    const char *typed;
    const char *best; /* NULL while no word has come near. */
    size_t distance;
} td_suggestion;

void td_suggestion_offer(td_suggestion *suggestion, const char *word);

#endif
