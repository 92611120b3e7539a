#include "server/repository/repository.h"

#include <inttypes.h>
#include <string.h>

#include "base/heap.h"
#include "server/observe/log.h"

enum { RETIREMENT_CHECK_MS = 500 };

static void start_work(td_repository *self);

void td_repository_init(td_repository *self, uv_loop_t *loop, const td_settings *settings,
                        td_scheduler *scheduler) {
    *self = (td_repository){.loop = loop, .settings = settings, .scheduler = scheduler};
    TAILQ_INIT(&self->requests);
    uv_timer_init(loop, &self->retirement_timer);
    self->retirement_timer.data = self;
}

/* Steps can reach it only while some version of its name is served. */
static bool awaits_steps(td_repository *self, td_servable *servable) {
    const td_catalogue_model *model =
        td_catalogue_find(&self->catalogue, servable->presentation.name);
    return !self->is_closing && td_catalogue_find_version(model, -1) &&
           td_scheduler_load(self->scheduler, &servable->queue).sequences;
}

static void check_retired(uv_timer_t *timer);

/* For a servable with no references. False if it has to stay for now. */
static bool retire(td_repository *self, td_servable *servable) {
    if (servable->queue.settings.is_stateful) {
        if (awaits_steps(self, servable)) {
            if (!uv_is_active((uv_handle_t *)&self->retirement_timer))
                uv_timer_start(&self->retirement_timer, check_retired, RETIREMENT_CHECK_MS, 0);
            return false;
        }
        LIST_REMOVE(servable, stateful_link);
    }
    for (int i = 0; servable->ensemble && i < servable->ensemble->step_count; i++)
        td_repository_release(self, servable->ensemble->steps[i].member);
    servable->next_unused = self->unused;
    self->unused = servable;
    if (!self->is_closing)
        td_scheduler_trim(self->scheduler);
    start_work(self);
    return true;
}

static void check_retired(uv_timer_t *timer) {
    td_repository *self = timer->data;
    for (td_servable *servable = LIST_FIRST(&self->stateful), *next; servable; servable = next) {
        next = LIST_NEXT(servable, stateful_link);
        bool is_ensemble = servable->ensemble != NULL;
        /* An ensemble may take any others with it. */
        if (!servable->references && retire(self, servable) && is_ensemble)
            next = LIST_FIRST(&self->stateful);
    }
}

void td_repository_release(td_repository *self, td_servable *servable) {
    if (!--servable->references)
        retire(self, servable);
}

td_servable *td_repository_follow_sequence(td_repository *self, const td_servable *addressed,
                                           int64_t version, const td_sequence_step *step) {
    if (!step->id || step->starts)
        return NULL;
    td_servable *holder = NULL, *next;
    LIST_FOREACH(next, &self->stateful, stateful_link) {
        if (strcmp(next->presentation.name, addressed->presentation.name) != 0 ||
            (version >= 0 && next->presentation.version != version) ||
            !td_scheduler_has_sequence(self->scheduler, &next->queue, step))
            continue;
        if (next == addressed)
            return NULL;
        holder = holder ? holder : next;
    }
    return holder;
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
    bool has_freed = self->being_freed != NULL;
    while (self->being_freed) {
        td_servable *servable = self->being_freed;
        self->being_freed = servable->next_unused;
        td_servable_free(servable);
    }
    if (self->request)
        self->error.status = td_catalogue_refresh(&self->refresh, &self->next, &self->error);
    if (has_freed || self->refresh.loaded)
        td_heap_trim();
}

/* Whether a request for one model had the effect that was asked for. */
static td_status check_effect(const td_repository *self, const td_refresh_request *request,
                              td_error *error) {
    const td_catalogue_model *model = td_catalogue_find(&self->catalogue, request->name);
    if (!model)
        return td_catalogue_unknown(&self->catalogue, request->name, error);
    const td_catalogue_version *failed = td_catalogue_failure(model);
    if (failed)
        return td_fail(error, TD_INVALID, "failed to load '%s': %s", model->name, failed->reason);
    return TD_OK;
}

static void finish_request(td_repository *self, td_refresh_request *request) {
    for (td_servable *servable = self->refresh.loaded; servable; servable = servable->next_unused) {
        td_repository_retain(servable);
        for (int i = 0; servable->ensemble && i < servable->ensemble->step_count; i++)
            td_repository_retain(servable->ensemble->steps[i].member);
    }
    if (self->error.status == TD_OK && !self->is_closing)
        replace_catalogue(self, &self->next);
    check_retired(&self->retirement_timer);
    self->refresh.begun = NULL;
    td_catalogue_free(&self->next);
    while (self->refresh.loaded) { /* Frees those that no catalogue came to list. */
        td_servable *servable = self->refresh.loaded;
        self->refresh.loaded = servable->next_unused;
        if (servable->queue.settings.is_stateful)
            LIST_INSERT_HEAD(&self->stateful, servable, stateful_link);
        td_repository_release(self, servable);
    }
    request->error = self->error;
    if (request->error.status == TD_OK && request->name)
        request->error.status = check_effect(self, request, &request->error);
    if (request->done)
        request->done(request);
}

static void finish_work(uv_work_t *work, int status) {
    (void)status;
    td_repository *self = work->data;
    if (self->request)
        finish_request(self, self->request);
    self->is_working = false;
    if (self->is_closing && self->catalogue.models)
        td_repository_close(self);
    start_work(self);
}

static void start_work(td_repository *self) {
    if (self->is_working || (!self->unused && TAILQ_EMPTY(&self->requests)))
        return;
    self->is_working = true;
    self->being_freed = self->unused;
    self->unused = NULL;
    td_refresh_request *request = self->request = TAILQ_FIRST(&self->requests);
    if (request) {
        TAILQ_REMOVE(&self->requests, request, link);
        request->is_waiting = false;
        self->refresh = (td_refresh){.kind = request->kind,
                                     .name = request->name,
                                     .config = request->config,
                                     .settings = self->settings,
                                     .current = &self->catalogue,
                                     .is_cancelled = &self->is_closing};
    }
    self->work.data = self;
    uv_queue_work(self->loop, &self->work, work_off_loop, finish_work);
}

void td_repository_refresh(td_repository *self, td_refresh_request *request) {
    if (request->is_waiting)
        return;
    request->is_waiting = true;
    TAILQ_INSERT_TAIL(&self->requests, request, link);
    start_work(self);
}

void td_repository_close(td_repository *self) {
    if (!self->is_closing)
        uv_close((uv_handle_t *)&self->retirement_timer, NULL);
    self->is_closing = true;
    check_retired(&self->retirement_timer);
    if (!self->is_working) /* Otherwise the catalogue is being read, and goes when that ends. */
        replace_catalogue(self, &(td_catalogue){0});
}
