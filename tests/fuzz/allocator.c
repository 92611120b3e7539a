#include "tests/fuzz/allocator.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/numeric.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t bytes);
char *__real_strdup(const char *text);
void __real_free(void *memory);

uint8_t allocator_garbage;
allocator_faults *allocator = &(allocator_faults){0};

static bool fails(void) {
    uint64_t number = allocator->count++;
    if (number < allocator->first || number >= allocator->end)
        return false;
    errno = ENOMEM;
    return true;
}

/* The last bytes of a padded block, which tell it from the others that free() is given. */
typedef struct seal {
    uintptr_t inverted_address;
    size_t bytes;
    uint8_t garbage;
} seal;

static char *seal_of(void *memory) {
    return (char *)memory + malloc_usable_size(memory) - sizeof(seal);
}

void *__wrap_malloc(size_t bytes) {
    return fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t size) {
    return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t bytes) {
    return fails() ? NULL : __real_realloc(memory, bytes);
}

char *__wrap_strdup(const char *text) {
    return fails() ? NULL : __real_strdup(text);
}

void __wrap_free(void *memory) {
    seal found = {0};
    if (memory && malloc_usable_size(memory) >= sizeof found)
        memcpy(&found, seal_of(memory), sizeof found);
    if (found.inverted_address == ~(uintptr_t)memory) {
        uint8_t slack[TD_SLACK];
        memset(slack, found.garbage, TD_SLACK);
        if (memcmp((char *)memory + found.bytes, slack, TD_SLACK) != 0) {
            fprintf(stderr, "something wrote past the end of %zu bytes\n", found.bytes);
            abort();
        }
        explicit_bzero(seal_of(memory), sizeof found);
    }
    __real_free(memory);
}

/* Operators without a seed must repeat too. */
int __wrap_getentropy(void *bytes, size_t size) {
    memset(bytes, 1, size);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("TENSORD_FAULTS");
    if (!path)
        return;
    allocator = mmap(NULL, sizeof *allocator, PROT_READ | PROT_WRITE, MAP_SHARED,
                     open(path, O_RDWR | O_CLOEXEC), 0);
    if (allocator == MAP_FAILED)
        abort();
}

void *td_alloc_padded(size_t bytes) {
    void *memory;
    if (fails() || bytes > PTRDIFF_MAX / 2 ||
        posix_memalign(&memory, TD_ALIGNMENT, bytes + TD_SLACK + sizeof(seal)) != 0)
        return NULL;
    memcpy(seal_of(memory), &(seal){~(uintptr_t)memory, bytes, allocator_garbage}, sizeof(seal));
    return memset(memory, allocator_garbage, bytes + TD_SLACK);
}

void *td_alloc_swept(size_t bytes) {
    return td_alloc_padded(bytes);
}

struct td_pool_block {
    struct td_pool_block *previous;
    void *memory;
};

void *td_pool_alloc(td_pool *pool, size_t count, size_t size) {
    size_t bytes;
    struct td_pool_block *block = __real_malloc(sizeof *block);
    if (!block || !td_size_mul(count, size, &bytes) || !(block->memory = td_alloc_padded(bytes))) {
        __real_free(block);
        return NULL;
    }
    block->previous = pool->blocks;
    pool->blocks = block;
    pool->bytes += bytes + sizeof *block;
    return memset(block->memory, 0, bytes);
}

void *td_pool_copy(td_pool *pool, const void *source, size_t count, size_t size) {
    void *copy = td_pool_alloc(pool, count, size);
    return copy && count ? memcpy(copy, source, count * size) : copy;
}

char *td_pool_string(td_pool *pool, const char *text, size_t length) {
    char *copy = td_pool_alloc(pool, length + 1, 1);
    return copy && length ? memcpy(copy, text, length) : copy;
}

char *td_pool_format(td_pool *pool, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = td_pool_string(pool, text, (size_t)length);
    __real_free(text);
    return copy;
}

void td_pool_clear(td_pool *pool) {
    while (pool->blocks) {
        struct td_pool_block *block = pool->blocks;
        pool->blocks = block->previous;
        free(block->memory);
        __real_free(block);
    }
    *pool = (td_pool){0};
}
