#include "server/cli/thread_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct td_crew {
    td_workspace *owner;
    pthread_mutex_t lock;
    pthread_cond_t call;
    int wanted; /* Under the lock. */
    atomic_int is_dismissed;
    bool was_asked;
    size_t count;
    pthread_t members[];
};

static bool await_call(td_crew *crew) {
    pthread_mutex_lock(&crew->lock);
    while (!crew->wanted && !crew->is_dismissed)
        pthread_cond_wait(&crew->call, &crew->lock);
    crew->wanted -= crew->wanted > 0;
    pthread_mutex_unlock(&crew->lock);
    return !crew->is_dismissed;
}

static void *assist(void *context) {
    td_crew *crew = context;
    while (await_call(crew))
        td_workspace_assist(crew->owner, &crew->is_dismissed);
    return NULL;
}

static int lend(void *context, td_workspace *owner, int wanted) {
    (void)owner;
    td_crew *crew = context;
    crew->was_asked = true;
    pthread_mutex_lock(&crew->lock);
    crew->wanted = wanted;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->call);
    return wanted;
}

td_status td_crew_start(td_workspace *owner, size_t threads, td_crew **result, td_error *error) {
    td_crew *crew = *result = calloc(1, sizeof *crew + threads * sizeof(pthread_t));
    if (!crew)
        return td_fail_memory(error);
    crew->owner = owner;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->call, NULL);
    for (; crew->count + 1 < threads; crew->count++) {
        int code = pthread_create(&crew->members[crew->count], NULL, assist, crew);
        if (code != 0)
            return td_fail(error, TD_SYSTEM, "cannot start a thread: %s", strerror(code));
    }
    td_workspace_set_lender(owner, (int)threads, lend, crew);
    return TD_OK;
}

void td_crew_stop(td_crew *crew) {
    if (!crew)
        return;
    td_workspace_set_lender(crew->owner, 1, NULL, NULL);
    pthread_mutex_lock(&crew->lock);
    crew->is_dismissed = 1;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->call);
    for (size_t i = 0; i < crew->count; i++)
        pthread_join(crew->members[i], NULL);
    pthread_cond_destroy(&crew->call);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

bool td_crew_was_asked(const td_crew *crew) {
    return crew->was_asked;
}
