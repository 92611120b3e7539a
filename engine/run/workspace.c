#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/heap.h"
#include "engine/run/parallel.h"

typedef struct arena {
    void *memory;
    size_t capacity, most_needed;
} arena;

struct td_workspace {
    arena *arenas; /* By depth. */
    size_t arena_count, arena_bytes;
    size_t loop_limit; /* 0 for none of its own. */
    int threads, borrowed;
    td_borrow_fn *borrow;
    void *lender;
    td_observer_fn *observer;
    void *observer_context;
    td_team team;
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
    workspace->team.stop = stop ? stop : &never;
}

const atomic_bool *td_workspace_stop_flag(const td_workspace *workspace) {
    return workspace->team.stop;
}

void td_workspace_set_lender(td_workspace *workspace, int threads, td_borrow_fn *borrow,
                             void *context) {
    workspace->threads = TD_MIN(threads, TD_MAX_TEAM);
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

void td_workspace_assist(td_workspace *owner, const atomic_int *recalled) {
    td_team_assist(&owner->team, recalled);
}

int td_parallel_begin(td_workspace *workspace, uint64_t macs) {
    int threads = (int)TD_MIN((uint64_t)workspace->threads, macs / TD_MACS_PER_THREAD);
    if (threads < 2)
        return 1;
    if (!atomic_exchange(&workspace->team.is_open, true))
        workspace->borrowed = workspace->borrow(workspace->lender, workspace, threads - 1);
    return TD_MIN(threads, 1 + workspace->borrowed);
}

void td_parallel_end(td_workspace *workspace) {
    atomic_store_explicit(&workspace->team.is_open, false, memory_order_release);
}

td_team *td_workspace_team(td_workspace *workspace) {
    return &workspace->team;
}
