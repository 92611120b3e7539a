#include "api/json/reader.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "api/json/bytes.h"
#include "api/json/writer.h"
#include "base/heap.h"

td_status td_json_unexpected(const char *expected, const char *at, const char *end,
                             td_error *error) {
    if (at >= end)
        return td_fail(error, TD_INVALID, "expected %s, but the text ended", expected);
    int length = 0;
    while (length < 24 && at + length < end && (uint8_t)(at[length] - ' ') < 0x5f)
        length++;
    if (length == 0)
        return td_fail(error, TD_INVALID, "expected %s, but found byte 0x%02x", expected,
                       (uint8_t)*at);
    return td_fail(error, TD_INVALID, "expected %s, but found `%.*s`", expected, length, at);
}

/* Past the closing quote of the string that opens at `at`, or NULL. */
static const char *skip_string(const char *at, const char *end) {
    for (at++; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        const char *escapes = at;
        while (escapes[-1] == '\\')
            escapes--;
        if ((at - escapes) % 2 == 0)
            return at + 1;
    }
    return NULL;
}

/* The next quote or bracket, or `end`. Text that ends before the body does, such as one line of a
 * stream, must not be searched past its end: that would make many bad lines cost their square. */
static const char *next_structure(const char *at, const char *end) {
    for (; at < end; at += sizeof(td_bytes)) {
        /* Bit 5 alone tells a square bracket from a curly one. */
        td_bytes text = td_load_bytes(at), folded = text | 0x20;
        td_words found = (td_words)((folded == '{') | (folded == '}') | (text == '"'));
        if (found[0] | found[1]) {
            at += found[0] ? __builtin_ctzll(found[0]) / 8 : 8 + __builtin_ctzll(found[1]) / 8;
            break;
        }
    }
    return TD_MIN(at, end);
}

const char *td_json_skip_value(const char *at, const char *end, size_t depth, bool *too_deep) {
    if (at < end && *at != '"' && *at != '[' && *at != '{') {
        const char *start = at;
        while (at < end && (uint8_t)*at > ' ' && !strchr(",:[]{}\"", *at))
            at++;
        return at > start ? at : NULL;
    }
    size_t open = 0;
    while (at && (at = next_structure(at, end)) < end) {
        if (*at == '"') {
            at = skip_string(at, end);
        } else if ((*at++ | 0x20) == '}') {
            open--;
        } else if (++open > depth) {
            if (too_deep)
                *too_deep = true;
            return NULL;
        }
        if (open == 0)
            return at;
    }
    return NULL;
}

/* The four hexadecimal digits of a \u escape at `at`, or -1. */
static int32_t escaped_unit(const char *at) {
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int letter = (at[i] | 0x20) - 'a';
        if (!td_is_digit(at[i]) && (letter < 0 || letter > 5))
            return -1;
        unit = unit * 16 + (td_is_digit(at[i]) ? at[i] - '0' : letter + 10);
    }
    return unit;
}

/* Writes the character that the escape at `at` stands for. Returns the escape's length, or 0. */
static size_t unescape(const char *at, int32_t lone_surrogate, char **out) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, at[1], sizeof names - 1);
    if (name) {
        *(*out)++ = meanings[name - names];
        return 2;
    }
    int32_t code = escaped_unit(at);
    if (code >= 0xd800 && code < 0xe000) {
        int32_t low = escaped_unit(at + 6);
        bool is_pair = code < 0xdc00 && low >= 0xdc00 && low < 0xe000;
        code = is_pair ? 0x10000 + (code - 0xd800) * 0x400 + (low - 0xdc00) : lone_surrogate;
    }
    if (code < 0)
        return 0;
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *(*out)++ = (char)((trailing ? 0xff80 >> trailing : 0) | code >> 6 * trailing);
    while (trailing--)
        *(*out)++ = (char)(0x80 | (code >> 6 * trailing & 0x3f));
    return code >= 0x10000 ? 12 : 6;
}

static td_status read_string(const char **at, const char *end, int32_t lone_surrogate,
                             td_pool *pool, td_string *string, td_error *error) {
    const char *after = *at < end && **at == '"' ? skip_string(*at, end) : NULL;
    if (!after)
        return td_json_unexpected("a string", *at, end, error);
    td_string text = *string = td_text_between(*at + 1, after - 1);
    *at = after;
    if (!memchr(text.data, '\\', text.size))
        return TD_OK;
    char *start = td_pool_alloc(pool, text.size, 1), *out = start;
    if (!start)
        return td_fail_memory(error);
    for (size_t i = 0, length; i < text.size; i += length) {
        length = 1;
        if (text.data[i] != '\\')
            *out++ = text.data[i];
        else if ((length = unescape(text.data + i, lone_surrogate, &out)) == 0)
            return td_json_unexpected("the escape of a whole character", text.data + i, end, error);
    }
    *string = td_text_between(start, out);
    return TD_OK;
}

td_status td_json_read_string(const char **at, const char *end, td_pool *pool, td_string *string,
                              td_error *error) {
    return read_string(at, end, -1, pool, string, error);
}

td_status td_json_read_prose(const char **at, const char *end, td_pool *pool, td_string *string,
                             td_error *error) {
    return read_string(at, end, 0xfffd, pool, string, error);
}

/* Lifted values are numbered downwards from here: no member that we read may be negative. */
enum { FIRST_PLACEHOLDER = -100 };

/* Copies a request's JSON with each lifted value replaced by its number. */
typedef struct lifter {
    const char *at, *end;
    const char *copied; /* What lies before this is in `rest`, or left out of it. */
    size_t depth;
    td_buffer rest, *lifted;
    const td_json_limits *limits;
} lifter;

static td_status copy_pending(lifter *scan, td_error *error) {
    size_t size = (size_t)(scan->at - scan->copied);
    if (scan->rest.size + size > scan->limits->envelope_bytes)
        return td_fail(error, TD_OVER_LIMIT,
                       "the JSON around the tensor data is over the limit of %zu bytes "
                       "(--max-envelope)",
                       scan->limits->envelope_bytes);
    td_buffer_append(&scan->rest, scan->copied, size);
    scan->copied = scan->at;
    return TD_OK;
}

static td_status fail_too_deep(const lifter *scan, td_error *error) {
    return td_fail(error, TD_INVALID,
                   "the JSON nests deeper than the limit of %zu (--max-json-depth)",
                   scan->limits->depth);
}

/* Called just after a key. Leaves whatever is not a member for cJSON to judge. */
static td_status lift_value(lifter *scan, td_string key, td_error *error) {
    const char *colon = td_json_skip_space(scan->at);
    if (colon >= scan->end || *colon != ':')
        return TD_OK;
    bool too_deep = false;
    const char *start = td_json_skip_space(colon + 1);
    const char *end =
        td_json_skip_value(start, scan->end, scan->limits->depth - scan->depth, &too_deep);
    if (too_deep)
        return fail_too_deep(scan, error);
    if (!end)
        return td_fail(error, TD_INVALID,
                       "the request is not valid JSON: the value of \"%.*s\" is missing or is "
                       "never closed",
                       TD_QUOTE(key));
    TD_TRY(copy_pending(scan, error));
    td_string value = td_text_between(start, end);
    TD_WRITE(&scan->rest, ":");
    td_json_integer(&scan->rest, FIRST_PLACEHOLDER - (int64_t)(scan->lifted->size / sizeof value));
    TD_WRITE(&scan->rest, " ");
    td_buffer_append(scan->lifted, &value, sizeof value);
    scan->at = scan->copied = end;
    return TD_OK;
}

static td_status lift_all(lifter *scan, const td_lifted_key *keys, td_error *error) {
    while ((scan->at = next_structure(scan->at, scan->end)) < scan->end) {
        const char *start = scan->at++;
        if ((*start | 0x20) == '{' && ++scan->depth > scan->limits->depth)
            return fail_too_deep(scan, error);
        if ((*start | 0x20) == '}' && scan->depth)
            scan->depth--;
        if (*start != '"')
            continue;
        if (!(scan->at = skip_string(start, scan->end)))
            return td_fail(error, TD_INVALID,
                           "the request is not valid JSON: a string is never closed");
        td_string text = td_text_between(start + 1, scan->at - 1);
        for (const td_lifted_key *key = keys; key->name; key++)
            if (key->depth == scan->depth && td_text_is(text, key->name))
                TD_TRY(lift_value(scan, text, error));
    }
    TD_TRY(copy_pending(scan, error));
    return scan->rest.failed || scan->lifted->failed ? td_fail_memory(error) : TD_OK;
}

/* cJSON allocates twice for each member, which would be most of a small request's allocations. Its
 * hooks are the whole process's, so they use a pool only while this thread parses an envelope. */
static _Thread_local td_pool *tree_pool;

/* It reserves even outside a pool: the tree of a model's file may be many times its size. */
static void *allocate_for_tree(size_t bytes) {
    void *memory = tree_pool ? td_pool_alloc(tree_pool, 1, bytes) : td_heap_malloc(bytes);
    if (!memory)
        errno = ENOMEM;
    return memory;
}

static void free_for_tree(void *memory) {
    if (!tree_pool)
        free(memory);
}

__attribute__((constructor)) static void install_tree_hooks(void) {
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_tree, free_for_tree});
}

/* It lies in its own pool. */
typedef struct td_json_tree {
    td_pool pool;
    const cJSON *root;
    td_string text; /* What it was parsed from, if it is fit to be used again. */
} td_json_tree;

/* Once its data and id are lifted, a client's request is mostly the same text as its last. So a few
 * small trees are kept, by the length of their text. Each is here or has one user, never both. */
enum { SPARE_TREES = 8, LONGEST_SPARE_TEXT = 1024 };
static td_json_tree *_Atomic spare_trees[SPARE_TREES];

static void free_tree(td_json_tree *tree) {
    if (!tree)
        return;
    td_pool pool = tree->pool;
    td_pool_clear(&pool);
}

static td_json_tree *take_spare_tree(td_string text) {
    td_json_tree *tree = atomic_exchange(&spare_trees[text.size % SPARE_TREES], NULL);
    if (tree && tree->text.size == text.size && memcmp(tree->text.data, text.data, text.size) == 0)
        return tree;
    free_tree(tree);
    return NULL;
}

static td_status parse_rest(const lifter *scan, td_envelope *envelope, td_error *error) {
    size_t size = scan->rest.size;
    const char *text = scan->rest.data, *end = text + size, *stop = text;
    if ((envelope->tree = take_spare_tree((td_string){text, size}))) {
        envelope->root = envelope->tree->root;
        return TD_OK;
    }
    td_pool pool = {0};
    td_json_tree *tree = envelope->tree = TD_POOL_NEW(&pool, td_json_tree, 1);
    if (!tree)
        return td_fail_memory(error);
    tree->pool = pool;
    errno = 0;
    tree_pool = &tree->pool;
    envelope->root = tree->root = cJSON_ParseWithLengthOpts(text, size + 1, &stop, false);
    tree_pool = NULL;
    if (envelope->root && stop == end) {
        if (size <= LONGEST_SPARE_TEXT)
            tree->text = (td_string){td_pool_copy(&tree->pool, text, size, 1), size};
        return TD_OK;
    }
    if (!envelope->root && errno == ENOMEM)
        return td_fail_memory(error);
    if (envelope->root)
        return td_json_unexpected("one JSON object and no more (infer_stream takes several, and "
                                  "binary data needs Inference-Header-Content-Length)",
                                  td_json_skip_space(stop), end, error);
    if (scan->depth)
        return td_fail(error, TD_INVALID,
                       "the request is not valid JSON: a bracket is never closed");
    return td_fail(error, TD_INVALID, "the request is not valid JSON near `%.24s`",
                   stop - TD_MIN(stop - text, 4));
}

td_status td_envelope_parse(td_envelope *envelope, td_string text, const td_lifted_key *keys,
                            const td_json_limits *limits, td_error *error) {
    *envelope = (td_envelope){0};
    text = td_text_trim(td_text_without_bom(text));
    lifter scan = {text.data, text.data + text.size, text.data, 0, {0}, &envelope->lifted, limits};
    if (!td_text_starts(text, "{"))
        return td_json_unexpected("a JSON object in UTF-8", scan.at, scan.end, error);
    td_status status = lift_all(&scan, keys, error);
    if (status == TD_OK)
        status = parse_rest(&scan, envelope, error);
    td_buffer_free(&scan.rest);
    if (status != TD_OK)
        td_envelope_free(envelope);
    return status;
}

void td_envelope_free(td_envelope *envelope) {
    td_json_tree *tree = envelope->tree;
    if (tree && tree->text.data)
        tree = atomic_exchange(&spare_trees[tree->text.size % SPARE_TREES], tree);
    free_tree(tree);
    envelope->tree = NULL;
    td_buffer_free(&envelope->lifted);
}

const cJSON *td_json_member(const cJSON *object, const char *name) {
    /* Not cJSON's search, which calls strcmp for every member. */
    for (const cJSON *member = object ? object->child : NULL; member && member->string;
         member = member->next)
        if (member->string[0] == name[0] && strcmp(member->string, name) == 0)
            return member->type == cJSON_NULL ? NULL : member;
    return NULL;
}

td_string td_envelope_text(const td_envelope *envelope, const cJSON *member) {
    /* A member that was not lifted, perhaps since its key has escapes, may hold anything. */
    size_t index =
        cJSON_IsNumber(member) ? (size_t)(FIRST_PLACEHOLDER - (int64_t)member->valueint) : SIZE_MAX;
    if (index >= envelope->lifted.size / sizeof(td_string))
        return (td_string){0};
    return ((const td_string *)envelope->lifted.data)[index];
}

td_string td_envelope_lifted(const td_envelope *envelope, const cJSON *object, const char *name) {
    td_string value = td_envelope_text(envelope, td_json_member(object, name));
    return td_text_is(value, "null") ? (td_string){0} : value;
}
