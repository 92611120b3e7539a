#include "server/hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <uv.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

enum {
    MOST_TRIES = 5,
    MOST_REDIRECTS = 10,
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_SECONDS = 60,
    USUAL_STALL_SECONDS = 10,
    IMPATIENT_MS = 2000,
    LONGEST_TOKEN = 8192,
};

#define CURL_FUNCTIONS(X)                                                                          \
    X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror)

struct td_hub_client {
#define DECLARE(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    CURL_FUNCTIONS(DECLARE)
    CURL *curl;
    const td_hub_job *job;
    const char *endpoint, *token;
    td_string origin, host; /* Parts of the endpoint. */
    uint64_t stall_seconds;
    bool has_answered;
};

/* One request and its reply. */
typedef struct exchange {
    td_hub_client *client;
    td_hub_transfer *transfer;
    td_error *error;
    td_status write_status;
    uint64_t last_heard_ns;
    long code;
    char error_code[32];
    bool has_body, has_token;
    bool may_pass; /* The failure is worth another try. */
    uint64_t pause_ms;
} exchange;

static bool starts_like(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_web_url(const char *url) {
    return starts_like(url, "https://") || starts_like(url, "http://");
}

static td_status read_endpoint(td_hub_client *self, td_error *error) {
    const char *given = td_hub_variable("HF_ENDPOINT");
    td_string text = td_text_trim(td_text(given ? given : "https://huggingface.co"));
    while (text.size && text.data[text.size - 1] == '/')
        text.size--;
    if (!(self->endpoint = td_pool_string(self->job->pool, text.data, text.size)))
        return td_fail_memory(error);
    if (!is_web_url(self->endpoint))
        return td_fail(error, TD_INVALID, "HF_ENDPOINT must start with https:// or http://");
    const char *start = strchr(self->endpoint, '/') + 2, *end = strchrnul(start, '/');
    const char *password_end = memrchr(start, '@', (size_t)(end - start));
    self->origin = td_text_between(self->endpoint, end);
    self->host = td_text_between(password_end ? password_end + 1 : start, end);
    return TD_OK;
}

static td_status read_token(td_hub_client *self, td_error *error) {
    const td_hub_job *job = self->job;
    td_string token = td_text_trim(td_text(td_hub_variable("HF_TOKEN")));
    const char *path = td_hub_variable("HF_TOKEN_PATH");
    path = path        ? td_hub_expand(path, job->pool)
           : job->home ? td_pool_format(job->pool, "%s/token", job->home)
                       : NULL;
    char *text;
    size_t size;
    if (!token.size && path &&
        td_file_read(path, LONGEST_TOKEN, job->pool, &text, &size, error) == TD_OK)
        token = td_text_trim(td_text_without_bom((td_string){text, size}));
    for (size_t i = 0; i < token.size; i++)
        if (!isgraph((unsigned char)token.data[i]))
            return td_fail(error, TD_INVALID,
                           "the token, from HF_TOKEN or its file, is not one word of ASCII");
    if (token.size && !(self->token = td_pool_string(job->pool, token.data, token.size)))
        return td_fail_memory(error);
    return TD_OK;
}

static td_status load_libcurl(td_hub_client *self, td_error *error) {
    void *library = dlopen("libcurl.so.4", RTLD_LAZY);
    bool is_loaded = library != NULL;
#define LOAD(name) is_loaded = is_loaded && (self->name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(LOAD)
    if (!is_loaded)
        return td_fail(error, TD_SYSTEM, "downloads need libcurl: %s", dlerror());
    return (self->curl = self->easy_init()) ? TD_OK : td_fail_memory(error);
}

static void read_links(exchange *self, td_string links) {
    while (links.size) {
        td_text_take(&links, '<');
        td_string url = td_text_take(&links, '>'), about = td_text_take(&links, ',');
        if (!memmem(about.data, about.size, "next", 4))
            continue;
        self->transfer->next_page = td_pool_string(self->client->job->pool, url.data, url.size);
        if (!self->transfer->next_page)
            self->write_status = td_fail_memory(self->error);
    }
}

static size_t on_header(char *line, size_t one, size_t size, void *context) {
    exchange *self = context;
    td_string value = {line, size}, name = td_text_take(&value, ':');
    value = td_text_trim(value);
    uint64_t seconds;
    self->last_heard_ns = td_now_ns();
    if (td_text_is_like(name, "x-error-code"))
        snprintf(self->error_code, sizeof self->error_code, "%.*s", TD_QUOTE(value));
    else if (td_text_is_like(name, "retry-after") && td_text_to_unsigned(value, &seconds))
        self->pause_ms = TD_MIN(seconds, LONGEST_PAUSE_SECONDS) * 1000;
    else if (td_text_is_like(name, "link"))
        read_links(self, value);
    return one * size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    exchange *self = context;
    td_hub_transfer *transfer = self->transfer;
    if (!self->has_body) {
        self->client->easy_getinfo(self->client->curl, CURLINFO_RESPONSE_CODE, &self->code);
        if (self->code == 200) /* A server may ignore a range. */
            transfer->offset = 0;
        self->has_body = true;
    }
    /* Any other body is no sign of life, so that one without an end is given up. */
    if (self->code != 200 && self->code != 206)
        return one * size;
    if (self->write_status == TD_OK)
        self->write_status =
            transfer->write(transfer->context, transfer->offset, bytes, size, self->error);
    if (self->write_status != TD_OK)
        return 0;
    transfer->offset += size;
    self->last_heard_ns = td_now_ns();
    return one * size;
}

/* libcurl's own limit averages over several seconds, and so notices a stall late. */
static int on_tick(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    const exchange *self = context;
    return (td_now_ns() - self->last_heard_ns) / 1000000000 >= self->client->stall_seconds;
}

#define SET(self, option, value) ((self)->easy_setopt((self)->curl, CURLOPT_##option, value) == 0)

td_status td_hub_client_open(const td_hub_job *job, td_hub_client **client, td_error *error) {
    td_hub_client *self = *client = TD_POOL_NEW(job->pool, td_hub_client, 1);
    if (!self)
        return td_fail_memory(error);
    self->job = job;
    self->stall_seconds = USUAL_STALL_SECONDS;
    const char *timeout = td_hub_variable("HF_HUB_DOWNLOAD_TIMEOUT");
    if (timeout && (!td_text_to_unsigned(td_text_trim(td_text(timeout)), &self->stall_seconds) ||
                    !self->stall_seconds))
        return td_fail(error, TD_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT must be 1 or more seconds");
    TD_TRY(read_endpoint(self, error));
    TD_TRY(read_token(self, error));
    TD_TRY(load_libcurl(self, error));
    const char *authorities = td_hub_variable("CURL_CA_BUNDLE");
    authorities = authorities ? authorities : td_hub_variable("SSL_CERT_FILE");
    if (SET(self, USERAGENT, "tensord/" PACKAGE_VERSION) && SET(self, HEADERFUNCTION, on_header) &&
        SET(self, WRITEFUNCTION, on_body) && SET(self, XFERINFOFUNCTION, on_tick) &&
        SET(self, NOPROGRESS, 0L) && SET(self, BUFFERSIZE, 1L << 18) &&
        (!authorities || SET(self, CAINFO, authorities)))
        return TD_OK;
    td_hub_client_close(self);
    return td_fail_memory(error);
}

void td_hub_client_close(td_hub_client *self) {
    self->easy_cleanup(self->curl);
}

const char *td_hub_url(const td_hub_client *self, const char *route, const char *name,
                       bool is_path) {
    td_buffer url = {.failed = !route};
    td_buffer_format(&url, "%s%s", self->endpoint, route ? route : "");
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        td_buffer_format(
            &url, isalnum(*at) || strchr(is_path ? "-._/" : "-._", *at) ? "%c" : "%%%02X", *at);
    const char *result = url.failed ? NULL : td_pool_string(self->job->pool, url.data, url.size);
    td_buffer_free(&url);
    return result;
}

/* The same scheme, host and port. Another spelling of them only goes without the token. */
static bool is_at_endpoint(const td_hub_client *self, const char *url) {
    return strncasecmp(url, self->origin.data, self->origin.size) == 0 &&
           url[self->origin.size] == '/';
}

static bool is_impatient(const td_hub_client *self) {
    return self->job->is_impatient && !self->has_answered;
}

/* No message quotes the server or a URL, either of which may hold a secret. */
static td_status explain_refusal(exchange *self, bool is_from_hub) {
    const td_hub_job *job = self->client->job;
    td_error *error = self->error;
    long code = self->code;
    self->may_pass = code == 408 || code == 429 || code >= 500;
    if (!is_from_hub)
        return td_fail(error, TD_SYSTEM, "the server that the hub redirected to answered %ld",
                       code);
    if (strcmp(self->error_code, "GatedRepo") == 0)
        return td_fail(
            error, TD_INVALID, "the model is gated (%ld): accept its terms on its page at %.*s, %s",
            code, TD_QUOTE(self->client->host),
            self->has_token ? "with the account that the token belongs to" : "and set HF_TOKEN");
    if (strcmp(self->error_code, "RevisionNotFound") == 0)
        return td_fail(error, TD_NOT_FOUND, "the model has no branch, tag or commit '%s'",
                       job->revision);
    if (code == 401 && self->has_token)
        return td_fail(error, TD_INVALID,
                       "the hub refused the token (401): check HF_TOKEN, or the token's file");
    if (code == 401)
        return td_fail(error, TD_NOT_FOUND,
                       "there is no such model, or it is private (401): check the name, or set "
                       "HF_TOKEN");
    if (code == 403)
        return td_fail(error, TD_INVALID, "the hub forbids it (403): %s",
                       self->has_token ? "the token may lack the right to read it"
                                       : "it may need HF_TOKEN");
    if (code == 404)
        return td_fail(error, TD_NOT_FOUND, "the hub has no such %s (404)",
                       self->transfer->size ? "file"
                       : *self->error_code  ? "model"
                                            : "model or revision");
    return td_fail(error, TD_SYSTEM, "the hub answered %ld", code);
}

static td_status perform(exchange *self, const char *url) {
    td_hub_client *client = self->client;
    char range[32], authorization[LONGEST_TOKEN + 32];
    snprintf(range, sizeof range, "%" PRIu64 "-", self->transfer->offset);
    snprintf(authorization, sizeof authorization, "Authorization: Bearer %s",
             self->has_token ? client->token : "");
    struct curl_slist headers = {authorization, NULL};
    self->last_heard_ns = td_now_ns();
    self->has_body = false;
    self->transfer->next_page = NULL;
    if (!SET(client, URL, url) || !SET(client, RANGE, self->transfer->offset ? range : NULL) ||
        !SET(client, HTTPHEADER, self->has_token ? &headers : NULL) ||
        !SET(client, TIMEOUT_MS, is_impatient(client) ? (long)IMPATIENT_MS : 0L) ||
        !SET(client, HEADERDATA, self) || !SET(client, WRITEDATA, self) ||
        !SET(client, XFERINFODATA, self))
        return td_fail_memory(self->error);
    CURLcode result = client->easy_perform(client->curl);
    client->easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &self->code);
    TD_TRY(self->write_status);
    if (result == CURLE_OK)
        return TD_OK;
    bool is_distrusted =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    self->may_pass = !is_distrusted && result != CURLE_URL_MALFORMAT;
    td_string host = is_at_endpoint(client, url) ? client->host : td_text("the hub's storage");
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return td_fail(self->error, TD_SYSTEM,
                       "%.*s sent nothing for %" PRIu64 " s (HF_HUB_DOWNLOAD_TIMEOUT)",
                       TD_QUOTE(host), client->stall_seconds);
    return td_fail(self->error, TD_SYSTEM, "cannot fetch from %.*s: %s%s", TD_QUOTE(host),
                   client->easy_strerror(result),
                   is_distrusted ? "; SSL_CERT_FILE names the authorities to trust" : "");
}

/* Redirects are followed here, since where libcurl takes a header depends on its version. */
static td_status follow(exchange *self) {
    td_hub_client *client = self->client;
    const td_hub_transfer *transfer = self->transfer;
    const char *url = transfer->url;
    bool is_at_hub = true;
    for (int redirects = 0;; redirects++) {
        if (!url)
            return td_fail_memory(self->error);
        if (starts_like(client->endpoint, "https:") ? !starts_like(url, "https://")
                                                    : !is_web_url(url))
            return td_fail(self->error, TD_INVALID, "the hub redirected to an unsafe protocol");
        is_at_hub = is_at_hub && is_at_endpoint(client, url);
        self->has_token = is_at_hub && client->token;
        TD_TRY(perform(self, url));
        char *next = NULL;
        client->easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            break;
        if (redirects == MOST_REDIRECTS)
            return td_fail(self->error, TD_INVALID, "the hub redirected too many times");
        url = td_pool_string(client->job->pool, next, strlen(next));
    }
    if (self->code != 200 && self->code != 206)
        return explain_refusal(self, is_at_hub);
    self->may_pass = transfer->offset < transfer->size;
    return self->may_pass ? td_fail(self->error, TD_SYSTEM, "the hub sent too few bytes") : TD_OK;
}

td_status td_hub_client_get(td_hub_client *self, td_hub_transfer *transfer, td_error *error) {
    uint64_t furthest = transfer->offset;
    for (int failures = 0;; failures++) {
        exchange attempt = {self, transfer, error, .pause_ms = UINT64_MAX};
        td_status status = follow(&attempt);
        self->has_answered |= status == TD_OK;
        if (!transfer->size)
            transfer->offset = 0;
        if (transfer->offset > furthest) { /* A poor line gets there in the end. */
            furthest = transfer->offset;
            failures = 0;
        }
        if (attempt.may_pass && transfer->size && transfer->offset == transfer->size)
            return TD_OK;
        if (status == TD_OK || !attempt.may_pass || is_impatient(self) ||
            failures + 1 == MOST_TRIES)
            return status;
        td_hub_say(self->job, TD_HUB_WARNING, "%s; trying again", error->message);
        uv_sleep(attempt.pause_ms == UINT64_MAX ? (unsigned)FIRST_PAUSE_MS << failures
                                                : (unsigned)attempt.pause_ms);
    }
}
