#include "media/text/tokeniser/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_HEAP_KIB = 32 << 10, MESSAGE_BYTES = 200 };

td_status td_pattern_load(td_pattern *self, const td_setting *component, td_pool *pool,
                          td_error *error) {
    const td_setting *pattern, *source;
    TD_TRY(td_setting_require(component, "pattern", TD_SETTING_OBJECT, &pattern, error));
    bool is_literal = td_setting_member(pattern, "String");
    TD_TRY(td_setting_require(pattern, is_literal ? "String" : "Regex", TD_SETTING_STRING, &source,
                              error));
    td_string text = source->text;
    if (is_literal) {
        self->literal = (td_string){td_pool_string(pool, text.data, text.size), text.size};
        return self->literal.data ? TD_OK : td_fail_memory(error);
    }
    /* These are written for Oniguruma, where ^ and $ always match at lines. PCRE2's own match limit
     * starts afresh at each position, so callouts count the steps instead. */
    uint32_t flags =
        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
    int code;
    size_t offset;
    self->code = pcre2_compile((PCRE2_SPTR)text.data, text.size, flags, &code, &offset, NULL);
    if (!self->code) {
        PCRE2_UCHAR message[MESSAGE_BYTES];
        pcre2_get_error_message(code, message, sizeof message);
        return td_fail(error, TD_UNSUPPORTED, "the pattern '%.*s' is not supported: %s",
                       TD_QUOTE(text), (const char *)message);
    }
    pcre2_jit_compile(self->code, PCRE2_JIT_COMPLETE); /* Where it cannot, PCRE2 interprets. */
    return TD_OK;
}

void td_pattern_free(td_pattern *self) {
    pcre2_code_free(self->code);
}

size_t td_pattern_bytes(const td_pattern *self) {
    size_t compiled = 0, native = 0;
    if (self->code) {
        pcre2_pattern_info(self->code, PCRE2_INFO_SIZE, &compiled);
        pcre2_pattern_info(self->code, PCRE2_INFO_JITSIZE, &native);
    }
    return compiled + native;
}

typedef struct step_meter {
    td_token_job *job;
    size_t position;
} step_meter;

static int count_steps(pcre2_callout_block *block, void *context) {
    step_meter *meter = context;
    size_t from = meter->position, to = meter->position = block->current_position;
    return td_token_job_spend(meter->job, 1 + (to > from ? to - from : 0)) == TD_OK
               ? 0
               : PCRE2_ERROR_CALLOUT;
}

static td_status search_regex(const td_pattern *self, td_string text, size_t from,
                              td_pattern_match *match, td_token_job *job) {
    if (!job->match) {
        job->match = pcre2_match_data_create(1, NULL);
        job->match_context = pcre2_match_context_create(NULL);
        if (!job->match || !job->match_context)
            return td_fail_memory(job->error);
        pcre2_set_heap_limit(job->match_context, MAX_HEAP_KIB);
    }
    step_meter meter = {job, from};
    pcre2_set_callout(job->match_context, count_steps, &meter);
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int result = pcre2_match(self->code, subject, text.size, from, PCRE2_NO_UTF_CHECK, job->match,
                             job->match_context);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(self->code, subject, text.size, from,
                             PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, job->match, job->match_context);
    if (result >= 0) {
        const size_t *ends = pcre2_get_ovector_pointer(job->match);
        *match = (td_pattern_match){ends[0], ends[1], true};
    }
    if (result >= PCRE2_ERROR_NOMATCH)
        return TD_OK;
    if (result == PCRE2_ERROR_CALLOUT)
        return TD_OVER_LIMIT;
    if (result == PCRE2_ERROR_NOMEMORY)
        return td_fail_memory(job->error);
    PCRE2_UCHAR message[MESSAGE_BYTES];
    pcre2_get_error_message(result, message, sizeof message);
    return td_fail(job->error, TD_OVER_LIMIT, "the tokeniser's pattern gave up on this text: %s",
                   (const char *)message);
}

static td_status search(const td_pattern *self, td_string text, size_t from,
                        td_pattern_match *match, td_token_job *job) {
    match->is_found = false;
    if (self->code)
        return search_regex(self, text, from, match, job);
    const char *found =
        memmem(text.data + from, text.size - from, self->literal.data, self->literal.size);
    if (found) {
        size_t start = (size_t)(found - text.data);
        *match = (td_pattern_match){start, start + self->literal.size, true};
    }
    return TD_OK;
}

td_status td_pattern_next(const td_pattern *self, td_string text, td_pattern_match *match,
                          td_token_job *job) {
    td_pattern_match previous = *match;
    TD_TRY(search(self, text, previous.end, match, job));
    if (!previous.is_found || !match->is_found || match->end != previous.end)
        return TD_OK;
    match->is_found = false;
    if (previous.end == text.size)
        return TD_OK;
    return search(self, text, previous.end + td_utf8_size(text.data[previous.end]), match, job);
}
