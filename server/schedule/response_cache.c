#include "server/schedule/response_cache.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct answer {
    const struct td_runner *runner;
    int signature, input_count, output_count;
    const td_tensor *inputs;
    size_t bytes;
    TAILQ_ENTRY(answer) link;
    td_tensor *tensors; /* The inputs and then the outputs, behind this struct. */
} answer;

struct td_response_cache {
    pthread_mutex_t lock;
    void *by_inputs; /* A tsearch tree. */
    TAILQ_HEAD(, answer) by_use;
    size_t bytes, limit;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_bytes(td_string a, td_string b) {
    return a.size != b.size || !a.size ? COMPARE(a.size, b.size) : memcmp(a.data, b.data, a.size);
}

static int compare_tensors(const td_tensor *a, const td_tensor *b) {
    int order = a->type != b->type ? COMPARE(a->type, b->type) : a->shape.rank - b->shape.rank;
    for (int axis = 0; !order && axis < a->shape.rank; axis++)
        order = COMPARE(a->shape.dims[axis], b->shape.dims[axis]);
    if (order || a->type == TD_UNTYPED)
        return order;
    if (a->type != TD_STRING)
        return compare_bytes((td_string){a->data, td_tensor_bytes(a)},
                             (td_string){b->data, td_tensor_bytes(b)});
    for (size_t i = 0, count = td_tensor_count(a); !order && i < count; i++)
        order = compare_bytes(((const td_string *)a->data)[i], ((const td_string *)b->data)[i]);
    return order;
}

static int compare_answers(const void *a, const void *b) {
    const answer *left = a, *right = b;
    int order = COMPARE((uintptr_t)left->runner, (uintptr_t)right->runner);
    order = order ? order : left->signature - right->signature;
    for (int i = 0; !order && i < left->input_count; i++)
        order = compare_tensors(&left->inputs[i], &right->inputs[i]);
    return order;
}

static void free_answer(void *item) {
    answer *self = item;
    for (int i = 0; i < self->input_count + self->output_count; i++)
        free(self->tensors[i].data);
    free(self);
}

static answer key_of(const td_task *task) {
    return (answer){task->runner, task->signature, task->input_count, task->output_count,
                    .inputs = task->inputs};
}

/* On failure, none of the copies has data. */
static bool copy_tensors(const td_tensor *from, td_tensor *to, int count) {
    td_error ignored;
    for (int i = 0; i < count; i++) {
        if (from[i].type == TD_UNTYPED || td_tensor_clone(&from[i], &to[i], &ignored) == TD_OK)
            continue;
        for (to[i].data = NULL; i--; to[i].data = NULL)
            free(to[i].data);
        return false;
    }
    return true;
}

static size_t count_bytes(const td_tensor *tensors, int count) {
    size_t bytes = 0;
    for (const td_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        bytes += sizeof *tensor + TD_ALIGNMENT + TD_SLACK + td_tensor_bytes(tensor) +
                 td_tensor_text_bytes(tensor);
    return bytes;
}

td_response_cache *td_response_cache_new(size_t limit_bytes) {
    td_response_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    pthread_mutex_init(&cache->lock, NULL);
    TAILQ_INIT(&cache->by_use);
    cache->limit = limit_bytes;
    return cache;
}

void td_response_cache_free(td_response_cache *cache) {
    if (!cache)
        return;
    tdestroy(cache->by_inputs, free_answer);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

bool td_response_cache_find(td_response_cache *cache, td_task *task) {
    answer key = key_of(task);
    pthread_mutex_lock(&cache->lock);
    answer **node = tfind(&key, &cache->by_inputs, compare_answers), *found = node ? *node : NULL;
    bool is_hit = found && copy_tensors(found->tensors + found->input_count, task->outputs,
                                        task->output_count);
    if (is_hit) {
        TAILQ_REMOVE(&cache->by_use, found, link);
        TAILQ_INSERT_TAIL(&cache->by_use, found, link);
    }
    pthread_mutex_unlock(&cache->lock);
    return is_hit;
}

/* False if it holds the same already, or memory is short. */
static bool insert(td_response_cache *cache, answer *fresh) {
    answer **node = tsearch(fresh, &cache->by_inputs, compare_answers);
    if (!node || *node != fresh)
        return false;
    for (answer *oldest = TAILQ_FIRST(&cache->by_use), *next;
         fresh->bytes > cache->limit - cache->bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        TAILQ_REMOVE(&cache->by_use, oldest, link);
        tdelete(oldest, &cache->by_inputs, compare_answers);
        cache->bytes -= oldest->bytes;
        free_answer(oldest);
    }
    TAILQ_INSERT_TAIL(&cache->by_use, fresh, link);
    cache->bytes += fresh->bytes;
    return true;
}

void td_response_cache_store(td_response_cache *cache, const td_task *task) {
    size_t count = (size_t)task->input_count + (size_t)task->output_count;
    size_t bytes = sizeof(answer) + count_bytes(task->inputs, task->input_count) +
                   count_bytes(task->outputs, task->output_count);
    answer *fresh =
        bytes <= cache->limit ? calloc(1, sizeof *fresh + count * sizeof(td_tensor)) : NULL;
    if (!fresh)
        return;
    *fresh = key_of(task);
    fresh->inputs = fresh->tensors = (td_tensor *)(fresh + 1);
    fresh->bytes = bytes;
    bool is_kept =
        copy_tensors(task->inputs, fresh->tensors, task->input_count) &&
        copy_tensors(task->outputs, fresh->tensors + task->input_count, task->output_count);
    pthread_mutex_lock(&cache->lock);
    is_kept = is_kept && insert(cache, fresh);
    pthread_mutex_unlock(&cache->lock);
    if (!is_kept)
        free_answer(fresh);
}
