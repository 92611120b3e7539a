#include "server/cli/thread_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct td_thread_pool {
    td_workspace *owner;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    int wanted; /* Under the lock. */
    atomic_int is_stopping;
    bool was_used;
    size_t count;
    pthread_t threads[];
};

static bool wait_for_work(td_thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    while (!pool->wanted && !pool->is_stopping)
        pthread_cond_wait(&pool->has_work, &pool->lock);
    pool->wanted -= pool->wanted > 0;
    pthread_mutex_unlock(&pool->lock);
    return !pool->is_stopping;
}

static void *thread_main(void *context) {
    td_thread_pool *pool = context;
    while (wait_for_work(pool))
        td_workspace_assist(pool->owner, &pool->is_stopping);
    return NULL;
}

static int lend(void *context, td_workspace *owner, int wanted) {
    (void)owner;
    td_thread_pool *pool = context;
    pool->was_used = true;
    pthread_mutex_lock(&pool->lock);
    pool->wanted = wanted;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->has_work);
    return wanted;
}

td_status td_thread_pool_start(td_workspace *owner, size_t threads, td_thread_pool **result,
                               td_error *error) {
    td_thread_pool *pool = *result = calloc(1, sizeof *pool + threads * sizeof(pthread_t));
    if (!pool)
        return td_fail_memory(error);
    pool->owner = owner;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    for (; pool->count + 1 < threads; pool->count++) {
        int code = pthread_create(&pool->threads[pool->count], NULL, thread_main, pool);
        if (code != 0)
            return td_fail(error, TD_SYSTEM, "cannot start a thread: %s", strerror(code));
    }
    td_workspace_set_lender(owner, (int)threads, lend, pool);
    return TD_OK;
}

void td_thread_pool_stop(td_thread_pool *pool) {
    if (!pool)
        return;
    td_workspace_set_lender(pool->owner, 1, NULL, NULL);
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = 1;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->has_work);
    for (size_t i = 0; i < pool->count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

bool td_thread_pool_was_used(const td_thread_pool *pool) {
    return pool->was_used;
}
