/* Memory that kernels may read, and pools that free many small things at once. */
#ifndef TD_BASE_MEMORY_H
#define TD_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

enum {
    TD_ALIGNMENT = 64,
    TD_HUGE_PAGE_BYTES = 2 << 20,
    /* Kernels may read, never write, this far past the end of a buffer, which spares them a
     * masked load in every tail. All memory from this header has that slack. */
    TD_SLACK = 64,
};

/* Uninitialised, aligned to TD_ALIGNMENT and released with free(). NULL when memory is short. */
void *td_alloc_padded(size_t bytes);

/* The same for memory that every run sweeps. If it is large, it is asked for in huge pages, which
 * spare the sweep its misses in the TLB, and may take up to one of them more than it needs. */
void *td_alloc_swept(size_t bytes);

/* A zeroed struct is an empty pool. One thread at a time. */
typedef struct td_pool {
    struct td_pool_block *blocks;
    char *next, *end;
    size_t bytes;  /* Taken from the system. */
    bool is_swept; /* Once large, it grows as by td_alloc_swept; `bytes` is what was asked for. */
} td_pool;

/* Zeroed memory for `count` things of `size` bytes, aligned to 16 bytes, or to TD_ALIGNMENT if it
 * is at least that large. NULL on overflow or when memory is short; a count of 0 succeeds. */
void *td_pool_alloc(td_pool *pool, size_t count, size_t size);
void *td_pool_copy(td_pool *pool, const void *source, size_t count, size_t size);
/* A terminated copy of `length` bytes. */
char *td_pool_string(td_pool *pool, const char *text, size_t length);
char *td_pool_format(td_pool *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Frees everything and leaves the pool empty and usable. */
void td_pool_clear(td_pool *pool);

#define TD_POOL_NEW(pool, type, count) ((type *)td_pool_alloc(pool, count, sizeof(type)))

#endif
