#include "server/hub/job.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

enum { LONGEST_NAME = 96 };

void td_hub_say(const td_hub_job *job, td_hub_event_kind kind, const char *format, ...) {
    td_error text;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&text, TD_OK, format, arguments);
    va_end(arguments);
    td_hub_event event = {.kind = kind};
    snprintf(event.text, sizeof event.text, "%s", text.message);
    job->options.report(job->options.context, &event);
}

const char *td_hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *user_home(void) {
    const char *home = td_hub_variable("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return user ? user->pw_dir : home;
}

const char *td_hub_expand(const char *path, td_pool *pool) {
    const char *home = path[0] == '~' && (path[1] == '/' || !path[1]) ? user_home() : NULL;
    return home ? td_pool_format(pool, "%s%s", home, path + 1) : path;
}

bool td_hub_is_hash(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

bool td_hub_is_safe_path(const char *path) {
    if (!path || strlen(path) >= TD_HUB_PATH_BYTES)
        return false;
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\177' || *at == '\\')
            return false;
    for (const char *at = path;; at++) {
        td_string part = {at, strcspn(at, "/")};
        if (!part.size || td_text_is(part, ".") || td_text_is(part, ".."))
            return false;
        at += part.size;
        if (!*at)
            return true;
    }
}

/* The hub's rule, under which no two models share a folder of the cache. */
static bool is_name(td_string name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    return name.size && name.size <= LONGEST_NAME && strspn(name.data, allowed) >= name.size &&
           !strchr(".-", name.data[0]) && !memmem(name.data, name.size, "--", 2) &&
           !memmem(name.data, name.size, "..", 2);
}

static td_status find_cache(td_hub_job *job, const char **cache, td_error *error) {
    td_pool *pool = job->pool;
    const char *home = td_hub_variable("HF_HOME"), *caches = td_hub_variable("XDG_CACHE_HOME");
    if (!home && (caches || user_home())) {
        home = td_pool_format(pool, "%s/huggingface", caches ? caches : "~/.cache");
        if (!home)
            return td_fail_memory(error);
    }
    if (home && !(job->home = td_hub_expand(home, pool)))
        return td_fail_memory(error);
    const char *given = td_hub_variable("HF_HUB_CACHE");
    given = given ? given : td_hub_variable("HUGGINGFACE_HUB_CACHE");
    if (!given && !home)
        return td_fail(error, TD_INVALID, "this user has no home to hold the cache; set HF_HOME");
    *cache = given ? td_hub_expand(given, pool) : td_pool_format(pool, "%s/hub", job->home);
    return *cache ? TD_OK : td_fail_memory(error);
}

static bool is_true(const char *variable) {
    td_string value = td_text_trim(td_text(getenv(variable)));
    return td_text_is(value, "1") || td_text_is_like(value, "true") ||
           td_text_is_like(value, "yes") || td_text_is_like(value, "on");
}

td_status td_hub_job_init(td_hub_job *job, const char *argument, const td_hub_options *options,
                          td_pool *pool, td_error *error) {
    *job = (td_hub_job){.options = *options, .pool = pool, .is_offline = is_true("HF_HUB_OFFLINE")};
    if (td_text_starts(td_text(argument), TD_HUB_PREFIX))
        argument += strlen(TD_HUB_PREFIX);
    const char *at = strchr(argument, '@');
    td_string name = at ? td_text_between(argument, at) : td_text(argument);
    td_string owner = td_text_take(&name, '/');
    job->revision = at ? at + 1 : "main";
    if (!is_name(owner) || !is_name(name) || !td_hub_is_safe_path(job->revision))
        return td_fail(error, TD_INVALID,
                       "expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in "
                       "hf:sentence-transformers/all-MiniLM-L6-v2");
    const char *cache;
    TD_TRY(find_cache(job, &cache, error));
    job->name = td_pool_string(pool, name.data, name.size);
    job->repository = td_pool_format(pool, "%.*s/%.*s", TD_QUOTE(owner), TD_QUOTE(name));
    job->folder =
        td_pool_format(pool, "%s/models--%.*s--%.*s", cache, TD_QUOTE(owner), TD_QUOTE(name));
    if (job->folder)
        job->locks = td_pool_format(pool, "%s/.locks%s", cache, strrchr(job->folder, '/'));
    return job->name && job->repository && job->locks ? TD_OK : td_fail_memory(error);
}
