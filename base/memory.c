/* tests/fuzz/allocator.c stands in for this file, and so needs a form of each function here. */
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/heap.h"
#include "base/numeric.h"

enum { FIRST_BLOCK_BYTES = 2048, LARGEST_SHARED_BLOCK_BYTES = 32768, SMALL_ALIGNMENT = 16 };
enum { OVERHEAD = TD_ALIGNMENT + TD_SLACK };

/* Each block of a swept pool may waste most of a huge page, so they are large. What lies beyond
 * that page is never touched, and takes no memory. */
enum { SWEPT_BLOCK_BYTES = 16 * TD_HUGE_PAGE_BYTES };

/* The block's memory starts at the next multiple of TD_ALIGNMENT after this header. */
struct td_pool_block {
    struct td_pool_block *previous;
};

/* Only the first `used` bytes count as taken. */
static void *allocate(size_t alignment, size_t bytes, size_t used) {
    void *memory = NULL;
    if (!td_heap_reserve(used))
        return NULL;
    if (posix_memalign(&memory, alignment, bytes) != 0)
        memory = NULL;
    else if (alignment == TD_HUGE_PAGE_BYTES)
        madvise(memory, bytes, MADV_HUGEPAGE); /* Only advice, so a refusal changes nothing. */
    td_heap_commit(memory);
    return memory;
}

void *td_alloc_padded(size_t bytes) {
    return bytes > PTRDIFF_MAX - TD_SLACK
               ? NULL
               : allocate(TD_ALIGNMENT, bytes + TD_SLACK, bytes + TD_SLACK);
}

static void *allocate_swept(size_t bytes, bool is_taken) {
    if (bytes < TD_HUGE_PAGE_BYTES / 4 || bytes > PTRDIFF_MAX / 2)
        return td_alloc_padded(bytes);
    size_t whole = td_round_up(bytes + TD_SLACK, TD_HUGE_PAGE_BYTES);
    return allocate(TD_HUGE_PAGE_BYTES, whole, is_taken ? whole : 0);
}

void *td_alloc_swept(size_t bytes) {
    return allocate_swept(bytes, true);
}

static char *add_block(td_pool *pool, size_t bytes) {
    size_t total;
    if (!td_size_add(bytes, TD_ALIGNMENT, &total) || total > PTRDIFF_MAX - TD_SLACK)
        return NULL;
    /* Not posix_memalign, which is several times as slow, and each request has pools. */
    struct td_pool_block *block =
        pool->is_swept ? allocate_swept(total, false) : td_heap_malloc(total + TD_SLACK);
    if (!block)
        return NULL;
    block->previous = pool->blocks;
    pool->blocks = block;
    pool->bytes += pool->is_swept ? 0 : total;
    return (char *)block + TD_ALIGNMENT - (uintptr_t)block % TD_ALIGNMENT;
}

static char *take_bytes(td_pool *pool, size_t bytes) {
    pool->bytes += pool->is_swept && bytes < PTRDIFF_MAX / 2 ? bytes : 0;
    size_t block_bytes = TD_CLAMP(pool->bytes, FIRST_BLOCK_BYTES, LARGEST_SHARED_BLOCK_BYTES);
    size_t alignment = bytes < TD_ALIGNMENT ? SMALL_ALIGNMENT : TD_ALIGNMENT;
    size_t gap = -(uintptr_t)pool->next & (alignment - 1);
    size_t room = (uintptr_t)pool->end - (uintptr_t)pool->next;
    if (!pool->next || gap > room || bytes > room - gap) {
        if (pool->is_swept && bytes < PTRDIFF_MAX / 2 && pool->bytes >= TD_HUGE_PAGE_BYTES / 4)
            block_bytes = td_round_up(bytes + OVERHEAD, SWEPT_BLOCK_BYTES) - OVERHEAD;
        else if (bytes > block_bytes / 2)
            return add_block(pool, bytes);
        char *block = add_block(pool, block_bytes);
        if (!block)
            return NULL;
        pool->next = block;
        pool->end = block + block_bytes;
        gap = 0;
    }
    char *memory = pool->next + gap;
    pool->next = memory + bytes;
    return memory;
}

/* The blocks of a swept pool become resident only as they are handed out. */
static char *take(td_pool *pool, size_t count, size_t size) {
    size_t bytes;
    if (!td_size_mul(count, size, &bytes))
        return NULL;
    char *memory = take_bytes(pool, bytes);
    if (!memory || !pool->is_swept)
        return memory;
    if (!td_heap_reserve(bytes)) {
        pool->next = pool->next == memory + bytes ? memory : pool->next;
        pool->bytes -= bytes;
        return NULL;
    }
    td_heap_commit(memory);
    return memory;
}

void *td_pool_alloc(td_pool *pool, size_t count, size_t size) {
    char *memory = take(pool, count, size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *td_pool_copy(td_pool *pool, const void *source, size_t count, size_t size) {
    char *memory = take(pool, count, size);
    return memory && count ? memcpy(memory, source, count * size) : memory;
}

char *td_pool_string(td_pool *pool, const char *text, size_t length) {
    char *copy = length < SIZE_MAX ? td_pool_alloc(pool, length + 1, 1) : NULL;
    return copy && length ? memcpy(copy, text, length) : copy;
}

char *td_pool_format(td_pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length >= 0 ? take(pool, (size_t)length + 1, 1) : NULL;
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void td_pool_clear(td_pool *pool) {
    while (pool->blocks) {
        struct td_pool_block *previous = pool->blocks->previous;
        free(pool->blocks);
        pool->blocks = previous;
    }
    *pool = (td_pool){0};
}
