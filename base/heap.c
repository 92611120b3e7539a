#include "base/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#ifdef __GLIBC__
#include <malloc.h>
#else
#define mallopt(parameter, value) ((void)(value))
#define malloc_trim(pad) ((void)0)
#endif

enum {
    /* What a thread may take between two checks. */
    CREDIT_BYTES = 1 << 20,
    /* With a sixteenth of the limit: for code, sockets and the credit. */
    MARGIN_BYTES = 8 << 20,
    /* A shortage trims the heap at most this often. */
    TRIM_INTERVAL_NS = 10000000,
    /* glibc thinks of trimming only when it is given a block this large. */
    TRIMMING_BLOCK_BYTES = 64 << 10,
};

static pthread_mutex_t advice_lock = PTHREAD_MUTEX_INITIALIZER;
static bool favours_release;
static int kept_bytes = 128 << 20; /* Free, at the end of each thread's heap. */

static size_t limit, margin, page_bytes; /* A limit of 0 is none. */
static int statm = -1;
/* What has ever been promised or set aside, and how much of that is resident or called off. One
 * count of the difference would not show that a whole promise came and went while a thread was
 * reading the resident size, and that thread would be granted the same room. */
static atomic_size_t promised, settled;
static _Atomic uint64_t next_trim_ns;

td_meter td_heap_ceiling;

static _Thread_local td_meter *meter;
static _Thread_local size_t credit, uncommitted, being_copied;

static void advise(void) {
    mallopt(M_MMAP_THRESHOLD, favours_release ? 64 << 10 : TD_MIN(kept_bytes, 32 << 20));
    mallopt(M_TRIM_THRESHOLD, favours_release ? 128 << 10 : kept_bytes);
}

static void favour(bool release) {
    pthread_mutex_lock(&advice_lock);
    favours_release = release;
    advise();
    pthread_mutex_unlock(&advice_lock);
}

void td_heap_favour_reuse(void) {
    favour(false);
}

void td_heap_favour_release(void) {
    favour(true);
}

void td_heap_trim_own(void) {
    pthread_mutex_lock(&advice_lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    void *volatile block = malloc(TRIMMING_BLOCK_BYTES);
    free(block);
    advise();
    pthread_mutex_unlock(&advice_lock);
}

void td_heap_trim(void) {
    malloc_trim(0);
    td_heap_trim_own();
}

size_t td_whole_pages(const void *block, size_t bytes, char **first) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)block % page;
    size_t size = bytes > lead ? (bytes - lead) / page * page : 0;
    *first = size ? (char *)block + lead : NULL;
    return size;
}

size_t td_heap_drop_pages(const void *block, size_t bytes) {
    char *first;
    size_t size = td_whole_pages(block, bytes, &first);
    return size && madvise(first, size, MADV_DONTNEED) == 0 ? size : 0;
}

void td_heap_limit(size_t bytes, size_t threads) {
    if (bytes == SIZE_MAX)
        return;
    limit = bytes;
    margin = TD_MIN(bytes / 16 + MARGIN_BYTES, bytes / 4);
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    kept_bytes = (int)TD_CLAMP(bytes / 8 / threads, (size_t)CREDIT_BYTES, (size_t)kept_bytes);
}

/* Pages of files are left out, since the kernel can drop them. */
static size_t resident_bytes(void) {
    char text[160];
    ssize_t size = pread(statm, text, sizeof text, 0);
    td_string rest = {text, size > 0 ? (size_t)size : 0};
    uint64_t resident, of_files;
    td_text_take(&rest, ' ');
    td_text_to_unsigned(td_text_take(&rest, ' '), &resident);
    td_text_to_unsigned(td_text_take(&rest, ' '), &of_files);
    return (resident - of_files) * page_bytes;
}

static bool promise_under(size_t ceiling, size_t bytes) {
    for (;;) {
        /* In this order, what becomes resident meanwhile may count twice, but is never missed. */
        size_t done = settled;
        size_t all = promised;
        bool fits = bytes <= ceiling && all - done + resident_bytes() <= ceiling - bytes;
        if (!fits && settled - done < CREDIT_BYTES)
            return false;
        if (fits && atomic_compare_exchange_strong(&promised, &all, all + bytes))
            return true;
    }
}

/* Small blocks may use a quarter of the margin, so that large requests do not shut small ones out.
 */
static bool promise(size_t bytes) {
    size_t ceiling = limit - (bytes < CREDIT_BYTES ? margin - margin / 4 : margin);
    if (promise_under(ceiling, bytes))
        return true;
    if (td_now_ns() < next_trim_ns)
        return false;
    td_heap_trim();
    next_trim_ns = td_now_ns() + TRIM_INTERVAL_NS;
    return promise_under(ceiling, bytes);
}

static bool spend_credit(size_t bytes) {
    if (bytes >= credit)
        return false;
    credit -= bytes;
    return true;
}

bool td_heap_has_room(size_t bytes) {
    if (!limit || spend_credit(bytes))
        return true;
    if (!promise(bytes))
        return false;
    settled += bytes;
    credit = CREDIT_BYTES;
    return true;
}

bool td_heap_is_critical(void) {
    return limit && resident_bytes() > limit - margin / 2;
}

void td_heap_set_aside(ptrdiff_t bytes) {
    if (bytes > 0)
        promised += (size_t)bytes;
    else
        settled += (size_t)-bytes;
}

td_meter *td_heap_set_meter(td_meter *next) {
    td_meter *before = meter;
    meter = next;
    return before;
}

bool td_heap_reserve_growth(size_t size, size_t bytes) {
    bytes = meter ? bytes : 0;
    if (meter ? spend_credit(size + bytes) : size < CREDIT_BYTES)
        return true;
    if ((meter && meter->reserve && !meter->reserve(meter, bytes)) ||
        (limit && !promise(size + bytes)))
        return false;
    uncommitted = limit ? bytes : 0;
    being_copied = limit ? size : 0;
    credit = CREDIT_BYTES;
    return true;
}

bool td_heap_reserve(size_t bytes) {
    return td_heap_reserve_growth(0, bytes);
}

/* A piece at a time, so that little of it counts both as promised and as resident. */
void td_heap_commit(void *memory) {
    if (being_copied)
        settled += being_copied;
    being_copied = 0;
    for (size_t at = 0; uncommitted;) {
        size_t piece = TD_MIN(uncommitted, (size_t)CREDIT_BYTES);
        for (size_t end = at + piece; memory && at < end; at += page_bytes)
            ((volatile char *)memory)[at] = 0;
        settled += piece;
        uncommitted -= piece;
    }
}
