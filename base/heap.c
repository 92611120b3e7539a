#include "base/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#ifdef __GLIBC__
#include <malloc.h>
#else
#define mallopt(parameter, value) ((void)(value))
#define malloc_trim(pad) ((void)0)
#endif

enum {
    /* A smaller block counts as small, and no thread takes more between two checks. */
    LARGE_BYTES = 1 << 20,
    /* With a sixteenth of the limit. A quarter of it is for small blocks, a quarter for what must
     * not be refused, an eighth for the threads' credit, and the rest for code and sockets. */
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
static size_t full_credit = LARGE_BYTES; /* What a thread may take between two checks. */
static int statm = -1;
/* What has ever been promised or set aside, and how much of that is resident or called off. One
 * count of the difference would not show that a whole promise came and went while a thread was
 * reading the resident size, and that thread would be granted the same room. */
static atomic_size_t promised, settled;
static _Atomic uint64_t next_trim_ns;

td_meter td_heap_ceiling;

static _Thread_local td_meter *meter;
static _Thread_local size_t credit, uncommitted, being_copied, unwritten;

static void advise(void) {
    /* Fast bins would keep the offcuts of aligned blocks from merging, and a model's loop would
     * then take more of the heap at each turn. */
    mallopt(M_MXFAST, 0);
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
    full_credit = TD_MIN(margin / 8 / threads, (size_t)LARGE_BYTES);
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    kept_bytes = (int)TD_CLAMP(bytes / 8 / threads, (size_t)LARGE_BYTES, (size_t)kept_bytes);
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
        if (!fits && settled - done < LARGE_BYTES)
            return false;
        if (fits && atomic_compare_exchange_strong(&promised, &all, all + bytes))
            return true;
    }
}

/* Small blocks may use a quarter of the margin, so that large requests do not shut small ones out.
 */
static bool promise(size_t bytes) {
    size_t ceiling = limit - (bytes < LARGE_BYTES ? margin - margin / 4 : margin);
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
    credit = full_credit;
    return true;
}

bool td_heap_is_critical(void) {
    return limit && !promise_under(limit - margin / 2, 0);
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

/* For a thread with no meter. What it takes unasked brings its next check nearer. */
static bool reserve_copy(size_t size, size_t bytes) {
    if (!limit)
        return true;
    if (size >= LARGE_BYTES && !promise(size))
        return false;
    being_copied = size >= LARGE_BYTES ? size : 0;
    unwritten = bytes;
    credit -= TD_MIN(bytes, credit);
    return true;
}

bool td_heap_reserve_growth(size_t size, size_t bytes) {
    if (!meter)
        return reserve_copy(size, bytes);
    if (spend_credit(size + bytes))
        return true;
    if ((meter->reserve && !meter->reserve(meter, bytes)) || (limit && !promise(size + bytes)))
        return false;
    uncommitted = limit ? bytes : 0;
    being_copied = limit ? size : 0;
    credit = full_credit;
    return true;
}

bool td_heap_reserve(size_t bytes) {
    return td_heap_reserve_growth(0, bytes);
}

/* Where the system gives huge pages unasked, a write of one byte could take 2 MiB. */
static void keep_pages_small(const void *block, size_t bytes) {
    char *first;
    size_t size = td_whole_pages(block, bytes, &first);
    madvise(first, size, MADV_NOHUGEPAGE);
}

/* A piece at a time, so that little of it counts both as promised and as resident. */
void td_heap_commit(void *memory) {
    if (memory && unwritten >= TD_HUGE_PAGE_BYTES)
        keep_pages_small(memory, unwritten);
    unwritten = 0;
    if (being_copied)
        settled += being_copied;
    being_copied = 0;
    for (size_t at = 0; uncommitted;) {
        size_t piece = TD_MIN(uncommitted, (size_t)LARGE_BYTES);
        for (size_t end = at + piece; memory && at < end; at += page_bytes)
            ((volatile char *)memory)[at] = 0;
        settled += piece;
        uncommitted -= piece;
    }
}

void *td_heap_malloc(size_t bytes) {
    if (!td_heap_reserve(bytes))
        return NULL;
    void *memory = malloc(bytes);
    td_heap_commit(memory);
    return memory;
}
