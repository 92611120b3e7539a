#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/heap.h"
#include "engine/run/parallel.h"

enum {
    /* Waking a thread takes tens of microseconds, so each must bring several times that. */
    MACS_PER_THREAD = 4000000,
    /* Smaller chunks balance better, but each computes the rows at its edges again. */
    MIN_CHUNK_ROWS = 7,
    MAX_CHUNKS_EACH = 6,
    MAX_CHUNKS = 1 << 16,
    SPINS_BEFORE_YIELDING = 2000,
};

typedef struct arena {
    void *memory;
    size_t capacity, most_needed;
} arena;

struct td_workspace {
    arena *arenas; /* By depth. */
    size_t arena_count, arena_bytes;
    const atomic_bool *stop;
    size_t loop_limit; /* 0 for none of its own. */
    int threads, borrowed;
    td_borrow_fn *borrow;
    void *lender;
    td_observer_fn *observer;
    void *observer_context;

    /* The step in progress. The owner changes it only while no chunk is unclaimed or unfinished. */
    td_parallel_work work;
    int chunks;
    _Alignas(TD_ALIGNMENT) atomic_int unclaimed;
    atomic_int unfinished, last_chunk, next_thread;
    atomic_bool is_open;
};

td_workspace *td_workspace_new(void) {
    td_workspace *workspace = td_alloc_padded(sizeof *workspace);
    if (workspace)
        td_workspace_watch(memset(workspace, 0, sizeof *workspace), NULL);
    return workspace;
}

void td_workspace_free(td_workspace *workspace) {
    if (!workspace)
        return;
    for (size_t i = 0; i < workspace->arena_count; i++)
        free(workspace->arenas[i].memory);
    free(workspace->arenas);
    free(workspace);
}

static void give_back(td_workspace *workspace, arena *held) {
    /* free() alone would keep the pages resident in this thread's heap. */
    td_heap_drop_pages(held->memory, held->capacity);
    /* Otherwise any small block that is put there later would hold a whole huge page. */
    if (held->memory && (uintptr_t)held->memory % TD_HUGE_PAGE_BYTES == 0)
        madvise(held->memory, td_round_up(held->capacity + TD_SLACK, TD_HUGE_PAGE_BYTES),
                MADV_NOHUGEPAGE);
    free(held->memory);
    workspace->arena_bytes -= held->capacity;
    *held = (arena){0};
}

void td_workspace_trim(td_workspace *workspace) {
    for (size_t i = 0; i < workspace->arena_count; i++)
        give_back(workspace, &workspace->arenas[i]);
}

void td_workspace_shrink(td_workspace *workspace) {
    for (size_t i = 0; i < workspace->arena_count; i++) {
        arena *held = &workspace->arenas[i];
        if (held->most_needed < held->capacity / 2)
            give_back(workspace, held);
        held->most_needed = 0;
    }
}

size_t td_workspace_bytes(const td_workspace *workspace) {
    return workspace->arena_bytes;
}

void *td_workspace_arena(td_workspace *workspace, size_t depth, size_t bytes) {
    if (depth >= workspace->arena_count) {
        arena *arenas = realloc(workspace->arenas, (depth + 1) * sizeof *arenas);
        if (!arenas)
            return NULL;
        workspace->arenas = arenas;
        while (workspace->arena_count <= depth)
            arenas[workspace->arena_count++] = (arena){0};
    }
    arena *held = &workspace->arenas[depth];
    if (!held->memory || bytes > held->capacity) {
        give_back(workspace, held);
        held->memory = depth ? td_alloc_padded(bytes) : td_alloc_swept(bytes);
        held->capacity = held->memory ? bytes : 0;
        workspace->arena_bytes += held->capacity;
    }
    held->most_needed = TD_MAX(held->most_needed, TD_MIN(bytes, held->capacity));
    return held->memory;
}

void td_workspace_watch(td_workspace *workspace, const atomic_bool *stop) {
    static const atomic_bool never;
    workspace->stop = stop ? stop : &never;
}

const atomic_bool *td_workspace_stop_flag(const td_workspace *workspace) {
    return workspace->stop;
}

void td_workspace_set_lender(td_workspace *workspace, int threads, td_borrow_fn *borrow,
                             void *context) {
    workspace->threads = threads;
    workspace->borrow = borrow;
    workspace->lender = context;
}

void td_workspace_observe(td_workspace *workspace, td_observer_fn *observer, void *context) {
    workspace->observer = observer;
    workspace->observer_context = context;
}

void td_workspace_limit_loops(td_workspace *workspace, size_t iterations) {
    workspace->loop_limit = iterations;
}

size_t td_workspace_loop_limit(const td_workspace *workspace, size_t model_limit) {
    return workspace->loop_limit ? TD_MIN(workspace->loop_limit, model_limit) : model_limit;
}

bool td_workspace_is_observed(const td_workspace *workspace) {
    return workspace->observer != NULL;
}

void td_workspace_report(const td_workspace *workspace, const td_step_report *report) {
    workspace->observer(workspace->observer_context, report);
}

/* Yields now and then, in case the thread that is awaited needs this very core. */
static void spin_wait(unsigned *spins) {
    if (++*spins % SPINS_BEFORE_YIELDING == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void compute_chunk(const td_workspace *owner, int chunk, int thread) {
    if (atomic_load_explicit(owner->stop, memory_order_relaxed))
        return;
    const td_parallel_work *work = &owner->work;
    td_part part = work->whole;
    size_t units = part.end, chunks = (size_t)owner->chunks;
    part.begin = td_divide_up(units * (size_t)chunk, chunks);
    part.end = td_divide_up(units * (size_t)(chunk + 1), chunks);
    part.scratch = (char *)part.scratch + (size_t)thread * work->scratch_stride;
    work->compute(work->params, &part);
}

static bool claim_chunk(td_workspace *owner) {
    int unclaimed = atomic_load(&owner->unclaimed);
    while (unclaimed > 0)
        if (atomic_compare_exchange_weak(&owner->unclaimed, &unclaimed, unclaimed - 1))
            return true;
    return false;
}

/* Given one claim, works on the step until it has no chunk left. The step stays in progress until
 * they are reported as finished. False if it has no scratch for one more thread. */
static bool assist_step(td_workspace *owner, const atomic_int *recalled) {
    int thread = atomic_fetch_add(&owner->next_thread, 1), finished = 0;
    if (thread >= owner->work.threads) {
        atomic_fetch_add(&owner->unclaimed, 1);
        return false;
    }
    do {
        compute_chunk(owner, atomic_fetch_sub(&owner->last_chunk, 1), thread);
        finished++;
    } while (!atomic_load(recalled) && claim_chunk(owner));
    atomic_fetch_sub(&owner->unfinished, finished);
    return true;
}

void td_workspace_assist(td_workspace *owner, const atomic_int *recalled) {
    for (unsigned spins = 0; atomic_load(&owner->is_open) && !atomic_load(recalled);) {
        if (!claim_chunk(owner))
            spin_wait(&spins);
        else if (!assist_step(owner, recalled))
            return;
    }
}

int td_parallel_begin(td_workspace *workspace, uint64_t macs) {
    int threads = (int)TD_MIN((uint64_t)workspace->threads, macs / MACS_PER_THREAD);
    if (threads < 2)
        return 1;
    if (!atomic_exchange(&workspace->is_open, true))
        workspace->borrowed = workspace->borrow(workspace->lender, workspace, threads - 1);
    return TD_MIN(threads, 1 + workspace->borrowed);
}

void td_parallel_end(td_workspace *workspace) {
    atomic_store_explicit(&workspace->is_open, false, memory_order_release);
}

void td_parallel_for(td_workspace *workspace, const td_parallel_work *work) {
    size_t units = work->whole.end, threads = (size_t)work->threads;
    size_t each =
        work->is_rows ? TD_CLAMP(units / threads / MIN_CHUNK_ROWS, 1, MAX_CHUNKS_EACH) : 1;
    each = TD_MAX(threads > 1 ? each : 1, td_divide_up(TD_MIN(work->bands, MAX_CHUNKS), threads));
    int chunks = (int)TD_MIN(threads * each, units);
    if (chunks < 2) {
        work->compute(work->params, &work->whole);
        return;
    }
    workspace->work = *work;
    workspace->chunks = chunks;
    atomic_store_explicit(&workspace->next_thread, 1, memory_order_relaxed);
    atomic_store_explicit(&workspace->last_chunk, chunks - 1, memory_order_relaxed);
    atomic_store_explicit(&workspace->unfinished, chunks - 1, memory_order_relaxed);
    atomic_store(&workspace->unclaimed, chunks - 1);
    /* The owner works from the top and the others from the bottom, so that from step to step a
     * thread tends to keep the same rows, and one that is late or slow does fewer. */
    int chunk = 0;
    compute_chunk(workspace, chunk, 0);
    for (unsigned spins = 0; atomic_load(&workspace->unfinished);) {
        if (claim_chunk(workspace)) {
            compute_chunk(workspace, ++chunk, 0);
            atomic_fetch_sub(&workspace->unfinished, 1);
        } else {
            spin_wait(&spins);
        }
    }
}
