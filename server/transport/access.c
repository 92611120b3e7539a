#include "server/transport/access.h"

#include "base/file.h"
#include "base/text.h"

enum { MAX_KEY_FILE_BYTES = 1 << 20 };

static td_status add_key(td_access *self, td_string key, const char *source, td_error *error) {
    for (size_t i = 0; i < key.size; i++)
        if ((unsigned char)key.data[i] <= ' ' || (unsigned char)key.data[i] > '~')
            return td_fail(error, TD_INVALID,
                           "%s has a key with a space or a character that is not ASCII", source);
    td_buffer_append(&self->keys, &key, sizeof key);
    return self->keys.failed ? td_fail_memory(error) : TD_OK;
}

/* A source that was given yet holds no key must not leave the server open. */
static td_status add_keys(td_access *self, td_string text, bool is_file, const char *source,
                          td_error *error) {
    size_t before = self->keys.size;
    while (text.size) {
        td_string line = td_text_take(&text, '\n');
        while (line.size) {
            td_string key = td_text_take(&line, is_file ? '\r' : ',');
            if (key.size && !(is_file && key.data[0] == '#'))
                TD_TRY(add_key(self, key, source, error));
        }
    }
    return self->keys.size > before ? TD_OK : td_fail(error, TD_INVALID, "%s has no key", source);
}

static bool is_loopback(td_string host) {
    bool is_address = td_text_starts(host, "127.") && strspn(host.data, "0123456789.") >= host.size;
    return is_address || td_text_is_like(host, "localhost") || td_text_is(host, "[::1]") ||
           td_text_is(host, "::1");
}

td_status td_access_init(td_access *self, const td_settings *settings, td_error *error) {
    *self = (td_access){.origins = settings->allow_origin,
                        .is_loopback = is_loopback(td_text(settings->host))};
    if (settings->api_keys)
        TD_TRY(add_keys(self, td_text(settings->api_keys), false, "--api-keys", error));
    if (!settings->api_key_file)
        return TD_OK;
    char *text;
    size_t size;
    TD_TRY(
        td_file_read(settings->api_key_file, MAX_KEY_FILE_BYTES, &self->pool, &text, &size, error));
    return add_keys(self, td_text_without_bom((td_string){text, size}), true,
                    settings->api_key_file, error);
}

td_status td_access_reload(td_access *self, const td_settings *settings, td_error *error) {
    td_access fresh;
    td_status status = td_access_init(&fresh, settings, error);
    td_access_free(status == TD_OK ? self : &fresh);
    if (status == TD_OK)
        *self = fresh;
    return status;
}

void td_access_free(td_access *self) {
    td_buffer_free(&self->keys);
    td_pool_clear(&self->pool);
}

static bool is_listed(const char *origins, const char *origin) {
    for (td_string rest = td_text(origins); rest.size;) {
        td_string listed = td_text_take(&rest, ',');
        listed.size -= listed.size && listed.data[listed.size - 1] == '/';
        if (td_text_is(listed, "*") || (listed.size && td_text_is_like(listed, origin)))
            return true;
    }
    return false;
}

/* A page that has pointed its own name at 127.0.0.1 has a matching Host too, so a server on
 * loopback believes only the names of loopback. */
static bool is_own_page(const td_access *self, const td_headers *headers) {
    const char *scheme_end = strstr(headers->origin, "://");
    if (!scheme_end || !headers->host || strcasecmp(scheme_end + 3, headers->host) != 0)
        return false;
    const char *host = headers->host, *colon = strrchr(host, ':');
    bool has_port = colon && !strchr(colon, ']');
    return !self->is_loopback ||
           is_loopback(has_port ? td_text_between(host, colon) : td_text(host));
}

bool td_access_check_origin(const td_access *self, td_call *call) {
    const td_headers *headers = &call->headers;
    if (!headers->origin || is_own_page(self, headers))
        return true;
    if (!is_listed(self->origins, headers->origin)) {
        td_reply_error(&call->reply, 403,
                       "pages from %.200s may not call this server; see --allow-origin",
                       headers->origin);
        return false;
    }
    call->allowed_origin = headers->origin;
    if (strcmp(call->method, "OPTIONS") != 0)
        return true;
    call->reply.status = 204;
    td_reply_header(&call->reply, "Access-Control-Allow-Methods", "GET, POST");
    td_reply_header(&call->reply, "Access-Control-Max-Age", "600");
    if (headers->requested_headers && *headers->requested_headers)
        td_reply_header(&call->reply, "Access-Control-Allow-Headers", headers->requested_headers);
    return false;
}

/* Takes a time that depends on the length of `given` alone. */
static bool matches(td_string given, td_string key) {
    volatile size_t difference = given.size ^ key.size;
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

bool td_access_check_key(const td_access *self, td_call *call) {
    if (!self->keys.size)
        return true;
    td_string given = td_text_trim(td_text(call->headers.authorization));
    bool is_bearer = td_text_is_like(td_text_take(&given, ' '), "Bearer"), is_known = false;
    given = td_text_trim(given);
    const td_string *keys = (const td_string *)self->keys.data;
    for (size_t i = 0; i < self->keys.size / sizeof *keys; i++)
        is_known |= matches(given, keys[i]);
    if (is_bearer && is_known)
        return true;
    td_reply_error(&call->reply, 401, "%s",
                   is_bearer ? "that key is not known"
                             : "a key is needed: send the header 'Authorization: Bearer KEY'");
    td_reply_header(&call->reply, "WWW-Authenticate", "Bearer");
    return false;
}
