#include "server/cli/upkeep.h"

enum {
    ROUND_MS = 4000,
    /* An arena goes in the first round after one without use, and the heap follows. */
    LAST_QUIET_ROUND = 3,
    /* A round itself takes turns of the loop. */
    QUIET_TURNS = 2,
};

/* True if any is still open. */
static bool expire_sequences(td_server *server) {
    size_t open = 0;
    td_servable *servable;
    LIST_FOREACH(servable, &server->repository.stateful, stateful_link)
    open += td_scheduler_load(server->scheduler, &servable->queue).sequences;
    return open > 0;
}

static void trim_models(const td_catalogue *catalogue) {
    uv_timeval64_t now = {0};
    uv_gettimeofday(&now);
    for (size_t m = 0; m < catalogue->count; m++) {
        for (size_t v = 0; v < catalogue->models[m].version_count; v++) {
            td_servable *servable = catalogue->models[m].versions[v].servable;
            if (!servable)
                continue;
            uint64_t idle_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_usec / 1000 -
                               servable->statistics.last_request_ms;
            if (idle_ms >= ROUND_MS)
                td_model_trim(servable->model);
        }
    }
}

static void do_round(uv_timer_t *timer) {
    td_upkeep *self = timer->data;
    bool has_sequences = expire_sequences(self->server);
    trim_models(&self->server->repository.catalogue);
    td_scheduler_shrink(self->server->scheduler);
    bool is_quiet = self->turns <= QUIET_TURNS && !has_sequences &&
                    td_scheduler_is_idle(self->server->scheduler);
    self->quiet_rounds = is_quiet ? self->quiet_rounds + 1 : 0;
    self->turns = 0;
    if (self->quiet_rounds == LAST_QUIET_ROUND)
        uv_timer_stop(timer);
}

/* The first turn after a round is that round's own. */
static void count_turn(uv_check_t *check) {
    td_upkeep *self = check->data;
    if (++self->turns > 1 && !uv_is_active((uv_handle_t *)&self->timer)) {
        self->quiet_rounds = 0;
        uv_timer_start(&self->timer, do_round, ROUND_MS, ROUND_MS);
    }
}

void td_upkeep_start(td_upkeep *self, uv_loop_t *loop, td_server *server) {
    *self = (td_upkeep){.server = server};
    uv_check_init(loop, &self->after_poll);
    uv_timer_init(loop, &self->timer);
    self->after_poll.data = self->timer.data = self;
    uv_check_start(&self->after_poll, count_turn);
}

void td_upkeep_close(td_upkeep *self) {
    uv_close((uv_handle_t *)&self->after_poll, NULL);
    uv_close((uv_handle_t *)&self->timer, NULL);
}
