/* Advice to the C library's allocator, whose defaults suit neither requests nor models. The
 * settings are the whole process's. Any thread. */
#ifndef TD_SERVER_SETTINGS_HEAP_H
#define TD_SERVER_SETTINGS_HEAP_H

#include <stdlib.h>

#ifdef __GLIBC__
#include <malloc.h>

/* Memory for bodies and tensors is reused, not mapped and faulted in for each request. */
static inline void td_heap_favour_reuse(void) {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

/* While a model loads: its large blocks get mappings of their own, which go back when freed. */
static inline void td_heap_favour_release(void) {
    mallopt(M_MMAP_THRESHOLD, 64 << 10);
    mallopt(M_TRIM_THRESHOLD, 128 << 10);
}

static inline void td_heap_trim(void) {
    malloc_trim(0);
}
#else
static inline void td_heap_favour_reuse(void) {}
static inline void td_heap_favour_release(void) {}
static inline void td_heap_trim(void) {}
#endif

#endif
