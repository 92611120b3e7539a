/* The bytes that all requests in flight may hold together. Any thread. */
#ifndef TD_SERVER_SCHEDULE_BUDGET_H
#define TD_SERVER_SCHEDULE_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct td_budget {
    atomic_size_t used;
    size_t limit;
} td_budget;

#define TD_BUDGET_MESSAGE "requests in flight fill the %zu bytes of --max-in-flight; try again"

/* Changes one holder's share, `*held`, to `bytes`. Growth fails if it would pass the limit. */
static inline bool td_budget_hold(td_budget *budget, size_t *held, size_t bytes) {
    if (bytes < *held) {
        atomic_fetch_sub(&budget->used, *held - bytes);
    } else if (bytes > *held) {
        size_t more = bytes - *held, used = atomic_load(&budget->used);
        do {
            if (more > budget->limit - used)
                return false;
        } while (!atomic_compare_exchange_weak(&budget->used, &used, used + more));
    }
    *held = bytes;
    return true;
}

#endif
