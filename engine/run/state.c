#include "engine/run/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numeric.h"

typedef struct td_state_block {
    size_t size, name_size;
    _Alignas(TD_ALIGNMENT) char bytes[]; /* The contents, then the name. */
} block;

static int compare(const block *candidate, td_string name) {
    if (candidate->name_size != name.size)
        return candidate->name_size < name.size ? -1 : 1;
    return name.size ? memcmp(candidate->bytes + candidate->size, name.data, name.size) : 0;
}

/* Sets where the name is, or would go. */
static bool find(const td_state *state, td_string name, size_t *at) {
    size_t end = state->count;
    for (*at = 0; *at < end;) {
        size_t middle = (*at + end) / 2;
        if (compare(state->blocks[middle], name) < 0)
            *at = middle + 1;
        else
            end = middle;
    }
    return *at < state->count && compare(state->blocks[*at], name) == 0;
}

const void *td_state_load(const td_state *state, td_string name, size_t *size) {
    for (size_t at; state; state = state->parent) {
        if (find(state, name, &at)) {
            *size = state->blocks[at]->size;
            return state->blocks[at]->bytes;
        }
    }
    return NULL;
}

static bool make_room(td_state *state, size_t more) {
    if (state->count + more <= state->capacity)
        return true;
    size_t capacity = 2 * (state->count + more) + 2;
    block **blocks = realloc(state->blocks, capacity * sizeof(block *));
    if (!blocks)
        return false;
    state->blocks = blocks;
    state->capacity = capacity;
    return true;
}

/* Takes a block into room that has been made, in place of any of the same name. */
static void put(td_state *state, block *fresh) {
    size_t at;
    if (find(state, (td_string){fresh->bytes + fresh->size, fresh->name_size}, &at)) {
        state->bytes -= state->blocks[at]->size;
        free(state->blocks[at]);
    } else {
        memmove(&state->blocks[at + 1], &state->blocks[at],
                (state->count++ - at) * sizeof(block *));
    }
    state->blocks[at] = fresh;
    state->bytes += fresh->size;
}

void *td_state_store(td_state *state, td_string name, size_t size) {
    size_t at, total;
    if (find(state, name, &at) && state->blocks[at]->size == size)
        return state->blocks[at]->bytes;
    if (!td_size_add(sizeof(block) + name.size, size, &total) || !make_room(state, 1))
        return NULL;
    block *fresh = td_alloc_padded(total);
    if (!fresh)
        return NULL;
    fresh->size = size;
    fresh->name_size = name.size;
    if (name.size)
        memcpy(fresh->bytes + size, name.data, name.size);
    put(state, fresh);
    return fresh->bytes;
}

td_state *td_state_fork(const td_state *state) {
    td_state *fork = calloc(1, sizeof *fork);
    if (fork)
        fork->parent = state;
    return fork;
}

bool td_state_commit(td_state *state, td_state *fork) {
    assert(fork->parent == state);
    if (!make_room(state, fork->count))
        return false;
    for (size_t i = 0; i < fork->count; i++)
        put(state, fork->blocks[i]);
    fork->count = fork->bytes = 0;
    return true;
}

size_t td_state_bytes(const td_state *state, const td_state *fork) {
    size_t bytes = state->bytes;
    for (size_t i = 0, at; fork && i < fork->count; i++) {
        const block *fresh = fork->blocks[i];
        bytes += fresh->size;
        if (find(state, (td_string){fresh->bytes + fresh->size, fresh->name_size}, &at))
            bytes -= state->blocks[at]->size;
    }
    return bytes;
}

void td_state_clear(td_state *state) {
    for (size_t i = 0; i < state->count; i++)
        free(state->blocks[i]);
    free(state->blocks);
    *state = (td_state){.parent = state->parent};
}

void td_state_free(td_state *state) {
    if (state)
        td_state_clear(state);
    free(state);
}
