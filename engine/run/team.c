#include "engine/run/team.h"

#include <sched.h>

#include "engine/run/parallel.h"

/* Units are handed out in grains, of which a step has so few that two counts fit in a word beside
 * the step's number. */
enum { COUNT_BITS = 12, MAX_GRAINS = (1 << COUNT_BITS) - 1, SPINS_BEFORE_YIELDING = 2000 };

static uint64_t pack(uint64_t step, size_t high, size_t low) {
    return (step << COUNT_BITS | high) << COUNT_BITS | low;
}

static uint64_t step_of(uint64_t word) {
    return word >> 2 * COUNT_BITS;
}

static size_t high_of(uint64_t word) {
    return word >> COUNT_BITS & MAX_GRAINS;
}

static size_t low_of(uint64_t word) {
    return word & MAX_GRAINS;
}

/* One thread's part in one step. */
typedef struct turn {
    td_team *team;
    uint64_t posted; /* The step's number, its grains and its threads. */
    size_t thread;
    size_t finished;      /* Grains. */
    size_t resumes_after; /* Where its last piece ended; 0 before the first. */
} turn;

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

/* Half of what is left, so that the last pieces are small enough to even the threads out. */
static size_t size_piece(const td_team *team, size_t left) {
    size_t least = atomic_load_explicit(&team->least, memory_order_relaxed);
    size_t most = atomic_load_explicit(&team->most, memory_order_relaxed);
    return TD_MIN(left < 2 * least ? left : left - left / 2, most);
}

/* Gives the size of a piece of a thread's share, and sets its start. 0 if there is none. */
static size_t claim(const turn *self, size_t thread, size_t *first) {
    _Atomic uint64_t *unclaimed = &self->team->shares[thread].unclaimed;
    size_t grains = high_of(self->posted), threads = low_of(self->posted);
    /* While the step is still posted, a word about another is an old one: the share is whole. */
    for (uint64_t word = *unclaimed; self->team->posted == self->posted;) {
        bool is_whole = step_of(word) != step_of(self->posted);
        size_t begin = is_whole ? td_divide_up(grains * thread, threads) : high_of(word);
        size_t end = is_whole ? td_divide_up(grains * (thread + 1), threads) : low_of(word);
        if (begin == end)
            break;
        size_t size = size_piece(self->team, end - begin);
        *first = thread == self->thread ? begin : end - size;
        uint64_t rest = thread == self->thread ? pack(step_of(self->posted), begin + size, end)
                                               : pack(step_of(self->posted), begin, end - size);
        if (atomic_compare_exchange_strong(unclaimed, &word, rest))
            return size;
    }
    return 0;
}

static void compute_piece(turn *self, size_t first, size_t size) {
    const td_team_work *work = &self->team->work;
    td_part part = work->whole;
    size_t units = part.end, grains = high_of(self->posted);
    part.begin = td_divide_up(units * first, grains);
    part.end = td_divide_up(units * (first + size), grains);
    part.scratch = (char *)part.scratch + self->thread * work->scratch_stride;
    td_step_stop_flag = self->team->stop;
    if (!atomic_load_explicit(td_step_stop_flag, memory_order_relaxed))
        (first && first == self->resumes_after ? work->resume : work->compute)(work->params, &part);
    self->resumes_after = first + size;
    self->finished += size;
}

static size_t count_finished(const td_team_share *share, uint64_t posted) {
    uint64_t word = atomic_load_explicit(&share->finished, memory_order_acquire);
    return step_of(word) == step_of(posted) ? low_of(word) : 0;
}

void td_team_compute(td_team *team, const td_team_work *work, td_division division, int threads) {
    size_t units = work->whole.end, grains = TD_MIN(units, (size_t)MAX_GRAINS);
    size_t count = TD_MIN((size_t)threads, grains);
    uint64_t last = atomic_load_explicit(&team->posted, memory_order_relaxed);
    turn self = {.team = team, .posted = pack(step_of(last) + 1, grains, count)};
    size_t least = count > 1 ? td_divide_up(grains, division.most_pieces) : grains;
    team->work = *work;
    atomic_store_explicit(&team->least, (uint32_t)least, memory_order_relaxed);
    atomic_store_explicit(&team->most, (uint32_t)td_divide_up(grains, division.bands),
                          memory_order_relaxed);
    atomic_store_explicit(&team->posted, self.posted, memory_order_release);
    for (size_t thread = 0, first, size; thread < count; thread++)
        while ((size = claim(&self, thread, &first)))
            compute_piece(&self, first, size);
    for (unsigned spins = 0;; spin_wait(&spins)) {
        size_t finished = self.finished;
        for (size_t thread = 1; thread < count; thread++)
            finished += count_finished(&team->shares[thread], self.posted);
        if (finished == grains)
            return;
    }
}

/* It looks into the others' shares only if they come in pieces, and so may have some left. */
static void assist_step(turn *self, const atomic_int *recalled) {
    td_team *team = self->team;
    td_team_share *own = &team->shares[self->thread];
    size_t grains = high_of(self->posted), threads = low_of(self->posted), first, size;
    size_t widest = td_divide_up(grains, threads);
    size_t shares = size_piece(team, widest) < widest ? threads : 1;
    self->finished = count_finished(own, self->posted); /* Of a helper that has left. */
    for (size_t i = 0; i < shares; i++) {
        while (!*recalled && (size = claim(self, (self->thread + i) % threads, &first))) {
            compute_piece(self, first, size);
            atomic_store_explicit(&own->finished, pack(step_of(self->posted), 0, self->finished),
                                  memory_order_release);
        }
    }
}

void td_team_assist(td_team *team, const atomic_int *recalled) {
    size_t thread = 1;
    while (thread < TD_MAX_TEAM && atomic_exchange(&team->shares[thread].has_thread, true))
        thread++;
    if (thread == TD_MAX_TEAM)
        return;
    uint64_t seen = 0;
    for (unsigned spins = 0; team->is_open && !*recalled;) {
        uint64_t posted = atomic_load_explicit(&team->posted, memory_order_acquire);
        if (posted == seen || thread >= low_of(posted)) {
            spin_wait(&spins);
            continue;
        }
        __builtin_prefetch(&team->work);
        seen = posted;
        assist_step(&(turn){.team = team, .posted = posted, .thread = thread}, recalled);
    }
    td_step_stop_flag = NULL;
    team->shares[thread].has_thread = false;
}
