/* Plans hold folded constants, which can grow with the shapes that clients choose. */
#include "engine/run/loaded.h"

/* The plans that a session keeps through a trim may hold this much, or a share of its weights. */
enum { KEPT_BYTES = 1 << 20, WEIGHT_SHARE = 16 };

/* Keeps the newest that fit. */
static void trim_plans(td_plan_cache *cache, size_t room) {
    int kept = 0;
    for (int i = 0; i < cache->count; i++) {
        td_plan *plan = cache->plans[i];
        if (plan->pool.bytes > room) {
            td_plan_free(plan);
            continue;
        }
        room -= plan->pool.bytes;
        cache->plans[kept++] = plan;
    }
    cache->count = kept;
}

void td_model_trim(td_model *model) {
    size_t room = TD_MAX((size_t)KEPT_BYTES, model->info.weight_bytes / WEIGHT_SHARE);
    pthread_mutex_lock(&model->session_lock);
    for (td_session *session = model->idle_sessions; session; session = session->next)
        trim_plans(&session->plans, room);
    pthread_mutex_unlock(&model->session_lock);
}
