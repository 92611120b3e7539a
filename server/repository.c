#include "server/repository.h"

#include <inttypes.h>

#include "server/heap.h"
#include "server/log.h"

static void start_work(td_repository *self);

void td_repository_init(td_repository *self, uv_loop_t *loop, const td_settings *settings,
                        td_scheduler *scheduler) {
    *self = (td_repository){.loop = loop, .settings = settings, .scheduler = scheduler};
    TAILQ_INIT(&self->orders);
}

void td_repository_release(td_repository *self, td_servable *servable) {
    if (--servable->references)
        return;
    servable->next_unused = self->unused;
    self->unused = servable;
    if (!self->is_closing)
        td_scheduler_trim(self->scheduler);
    start_work(self);
}

/* Leaves `next` empty. */
static void replace_catalogue(td_repository *self, td_catalogue *next) {
    td_catalogue old = self->catalogue;
    self->catalogue = *next;
    *next = (td_catalogue){0};
    for (size_t m = 0; m < self->catalogue.count; m++) {
        const td_catalogue_model *model = &self->catalogue.models[m];
        for (size_t v = 0; v < model->version_count; v++)
            if (model->versions[v].servable)
                td_repository_retain(model->versions[v].servable);
    }
    for (size_t m = 0; m < old.count; m++) {
        const td_catalogue_model *model = &old.models[m];
        const td_catalogue_model *successor = td_catalogue_find(&self->catalogue, model->name);
        for (size_t v = 0; v < model->version_count; v++) {
            const td_catalogue_version *was = &model->versions[v];
            if (!was->servable)
                continue;
            const td_catalogue_version *is = td_catalogue_find_version(successor, was->number);
            if (!(is && is->servable) && !self->is_closing)
                td_log(TD_LOG_INFO, "unloaded %s version %" PRId64, model->name, was->number);
            td_repository_release(self, was->servable);
        }
    }
    td_catalogue_free(&old);
}

static void work_off_loop(uv_work_t *work) {
    td_repository *self = work->data;
    bool has_freed = self->doomed != NULL;
    while (self->doomed) {
        td_servable *servable = self->doomed;
        self->doomed = servable->next_unused;
        td_servable_free(servable);
    }
    if (self->order)
        self->error.status = td_catalogue_refresh(&self->refresh, &self->next, &self->error);
    if (has_freed || self->refresh.loaded)
        td_heap_trim();
}

/* Whether an order for one model had the effect that was asked for. */
static td_status judge(const td_repository *self, const td_order *order, td_error *error) {
    const td_catalogue_model *model = td_catalogue_find(&self->catalogue, order->name);
    if (!model)
        return td_catalogue_unknown(&self->catalogue, order->name, error);
    const td_catalogue_version *failed = td_catalogue_failure(model);
    if (failed)
        return td_fail(error, TD_INVALID, "failed to load '%s': %s", model->name, failed->reason);
    return TD_OK;
}

static void finish_order(td_repository *self, td_order *order) {
    if (self->error.status == TD_OK && !self->is_closing)
        replace_catalogue(self, &self->next);
    td_catalogue_free(&self->next);
    while (self->refresh.loaded) { /* Frees those that no catalogue came to list. */
        td_servable *servable = self->refresh.loaded;
        self->refresh.loaded = servable->next_unused;
        td_repository_retain(servable);
        td_repository_release(self, servable);
    }
    order->error = self->error;
    if (order->error.status == TD_OK && order->name)
        order->error.status = judge(self, order, &order->error);
    if (order->done)
        order->done(order);
}

static void finish_work(uv_work_t *work, int status) {
    (void)status;
    td_repository *self = work->data;
    if (self->order)
        finish_order(self, self->order);
    self->is_working = false;
    if (self->is_closing && self->catalogue.models)
        td_repository_close(self);
    start_work(self);
}

static void start_work(td_repository *self) {
    if (self->is_working || (!self->unused && TAILQ_EMPTY(&self->orders)))
        return;
    self->is_working = true;
    self->doomed = self->unused;
    self->unused = NULL;
    td_order *order = self->order = TAILQ_FIRST(&self->orders);
    if (order) {
        TAILQ_REMOVE(&self->orders, order, link);
        order->is_waiting = false;
        self->refresh = (td_refresh){order->kind,      order->name,       self->settings,
                                     &self->catalogue, &self->is_closing, NULL};
    }
    self->work.data = self;
    uv_queue_work(self->loop, &self->work, work_off_loop, finish_work);
}

void td_repository_order(td_repository *self, td_order *order) {
    if (order->is_waiting)
        return;
    order->is_waiting = true;
    TAILQ_INSERT_TAIL(&self->orders, order, link);
    start_work(self);
}

void td_repository_close(td_repository *self) {
    self->is_closing = true;
    if (!self->is_working) /* Otherwise the catalogue is being read, and goes when that ends. */
        replace_catalogue(self, &(td_catalogue){0});
}
