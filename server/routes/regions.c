/* The list of regions, and the routes of Triton's shared memory extension. */
#include "server/routes/regions.h"

#include "api/v2/regions.h"
#include "server/routes/routes.h"

static size_t position_of(const td_regions *self, td_string name) {
    size_t position = 0;
    while (position < self->count && !td_text_is(name, self->list[position]->name))
        position++;
    return position;
}

static td_region *find(td_region_source *source, td_string name) {
    td_regions *self = TD_CONTAINER(source, td_regions, source);
    pthread_mutex_lock(&self->lock);
    size_t position = position_of(self, name);
    td_region *found = position < self->count ? self->list[position] : NULL;
    if (found)
        found->references++;
    pthread_mutex_unlock(&self->lock);
    return found;
}

void td_regions_init(td_regions *self) {
    self->source.find = find;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->count = 0;
}

void td_regions_remove(td_regions *self, const char *name) {
    for (size_t i = self->count; i--;) {
        td_region *region = self->list[i];
        if (*name && strcmp(name, region->name) != 0)
            continue;
        pthread_mutex_lock(&self->lock);
        self->list[i] = self->list[--self->count];
        pthread_mutex_unlock(&self->lock);
        td_region_release(region);
    }
}

static td_status add(td_regions *self, const char *name, const td_call *call, td_error *error) {
    if (self->count == TD_MAX_REGIONS)
        return td_fail(error, TD_OVER_LIMIT, "%d regions are registered, which is the limit",
                       TD_MAX_REGIONS);
    td_region *region;
    TD_TRY(td_read_region(name, (td_string){call->body.data, call->body.size}, &td_control_limits,
                          &region, error));
    pthread_mutex_lock(&self->lock);
    self->list[self->count++] = region;
    pthread_mutex_unlock(&self->lock);
    return TD_OK;
}

void td_route_register_region(td_server *server, td_call *call, const td_target *target) {
    td_regions *regions = &server->regions;
    td_error error;
    if (!server->settings.shared_memory)
        td_reply_error(&call->reply, 501, TD_NO_SHARED_MEMORY);
    else if (!*target->name)
        td_reply_error(&call->reply, 400, "a region needs a name");
    else if (position_of(regions, td_text(target->name)) < regions->count)
        td_reply_error(&call->reply, 409, "shared memory region '%s' is registered already",
                       target->name);
    else if (add(regions, target->name, call, &error) != TD_OK)
        td_reply_failure(&call->reply, &error);
    else
        call->reply.status = 200;
}

void td_route_unregister_region(td_server *server, td_call *call, const td_target *target) {
    td_regions_remove(&server->regions, target->name);
    call->reply.status = 200;
}

void td_route_regions(td_server *server, td_call *call, const td_target *target) {
    td_regions *regions = &server->regions;
    size_t position = position_of(regions, td_text(target->name));
    if (!*target->name)
        td_describe_regions(regions->list, regions->count, &call->reply);
    else if (position < regions->count)
        td_describe_regions(regions->list + position, 1, &call->reply);
    else
        td_reply_error(&call->reply, 404, "no shared memory region '%s' is registered",
                       target->name);
}

/* There are never any, but clients look for them and clear them before they use the others. */

void td_route_cuda_regions(td_server *server, td_call *call, const td_target *target) {
    (void)server, (void)target;
    td_describe_regions(NULL, 0, &call->reply);
}

void td_route_unregister_cuda_region(td_server *server, td_call *call, const td_target *target) {
    (void)server, (void)target;
    call->reply.status = 200;
}
