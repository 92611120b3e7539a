/* The process's memory: advice to the C library's allocator, whose defaults suit neither requests
 * nor models, and a ceiling that is checked before memory is taken. Any thread. */
#ifndef TD_BASE_HEAP_H
#define TD_BASE_HEAP_H

#include <stdbool.h>
#include <stddef.h>

/* Memory for bodies and tensors is reused, not mapped and faulted in for each request. */
void td_heap_favour_reuse(void);
/* While a model loads: its large blocks get mappings of their own, which go back when freed. */
void td_heap_favour_release(void);

/* Gives free memory back to the system. The end of a thread's own heap is given back only when
 * that thread asks, which the second does alone. */
void td_heap_trim(void);
void td_heap_trim_own(void);

/* The whole pages that lie inside a block: sets their start and gives their size, which may be 0.
 */
size_t td_whole_pages(const void *block, size_t bytes, char **first);
/* Gives those back to the system, and their contents up. Says how many bytes went. */
size_t td_heap_drop_pages(const void *block, size_t bytes);

/* Sets the ceiling a margin below `bytes`, past which the process would be killed. SIZE_MAX sets
 * none. Call it once, before starting the `threads` that will allocate for requests. */
void td_heap_limit(size_t bytes, size_t threads);

/* Whether `bytes` more would stay under the ceiling. It goes by resident memory, so models,
 * libraries and waste all count. A thread is asked in earnest only once for each MiB, or
 * more often if there are many threads. */
bool td_heap_has_room(size_t bytes);

/* Whether what is resident or promised has used up half of the margin. Until then, what should not
 * be refused may go ahead without room. */
bool td_heap_is_critical(void);

/* Counts memory that is allocated but not resident, and may become so without asking. */
void td_heap_set_aside(ptrdiff_t bytes);

/* While a thread has a meter, its pools, buffers and padded blocks ask before they grow, and fail
 * as if memory were short unless both the meter and the ceiling agree. */
typedef struct td_meter {
    bool (*reserve)(struct td_meter *meter, size_t bytes); /* NULL leaves it to the ceiling. */
} td_meter;

extern td_meter td_heap_ceiling; /* The one that asks nobody else. */

/* Gives the one before. NULL is none: such a thread asks td_heap_has_room before it writes much,
 * and only the copy of a large block that grows is reserved for it. */
td_meter *td_heap_set_meter(td_meter *meter);

/* For allocators. If the first agrees, allocate, and give the last the new bytes or NULL. It may
 * overwrite them, to make them resident. */
bool td_heap_reserve(size_t bytes);
/* The same, to grow a block of `size` bytes, which may be copied on the way. */
bool td_heap_reserve_growth(size_t size, size_t bytes);
void td_heap_commit(void *memory);
/* Reserves, calls malloc and commits. The caller frees the result, which may be NULL. */
void *td_heap_malloc(size_t bytes);

#endif
