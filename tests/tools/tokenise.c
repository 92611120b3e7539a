/* usage: tokenise FILE [OPTION=VALUE...]
 *
 * Loads a tokeniser and prints a line of JSON about it. It then answers each request on its input
 * with another. A request is a line of five numbers, and then the bytes of its texts:
 *
 *     FLAGS MAX_TOKENS REPEATS FIRST_BYTES SECOND_BYTES
 *
 * With REPEATS above 0, the first text is many, ended by NULs, and the answer is only the time that
 * it takes to encode each of them that often. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "media/text/tokeniser/tokeniser.h"

enum { IS_PAIR = 1, CUTS_LEFT = 2, CUTS_ONLY_SECOND = 4, OMITS_SPECIALS = 8, WANTS_DETAILS = 16 };

static void print_string(td_string text) {
    putchar('"');
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            printf("\\u%04x", byte);
        else
            putchar(byte);
    }
    putchar('"');
}

static void print_error(const td_error *error) {
    printf("{\"status\":%d,\"error\":", (int)error->status);
    print_string(td_text(error->message));
    puts("}");
}

static void print_numbers(const char *name, const int32_t *numbers, size_t count) {
    printf(",\"%s\":[", name);
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i ? "," : "", numbers[i]);
    putchar(']');
}

static void print_encoding(const td_encoding *encoding, size_t first_count) {
    printf("{\"count\":%zu,\"cut\":%d", first_count, encoding->is_truncated);
    print_numbers("ids", encoding->ids, encoding->count);
    print_numbers("type_ids", encoding->type_ids, encoding->count);
    printf(",\"details\":[");
    for (size_t i = 0; encoding->details && i < encoding->count; i++) {
        const td_token_detail *detail = &encoding->details[i];
        printf("%s[%u,%u,%d,%d,%d,", i ? "," : "", detail->start, detail->end, detail->word,
               detail->sequence, detail->is_special);
        print_string(detail->token);
        putchar(']');
    }
    puts("]}");
}

static td_status time_texts(const td_tokeniser *tokeniser, td_string texts, size_t repeats,
                            const td_encode_options *options, td_error *error) {
    uint64_t start = td_now_ns();
    size_t tokens = 0;
    for (size_t i = 0; i < repeats; i++) {
        for (size_t at = 0; at < texts.size;) {
            td_string text = td_text(texts.data + at);
            td_pool pool = {0};
            td_encoding encoding;
            td_status status =
                td_tokeniser_encode(tokeniser, text, NULL, options, &pool, &encoding, error);
            td_pool_clear(&pool);
            TD_TRY(status);
            tokens += encoding.count;
            at += text.size + 1;
        }
    }
    printf("{\"seconds\":%.9f,\"tokens\":%zu}\n", (double)(td_now_ns() - start) / 1e9, tokens);
    return TD_OK;
}

static td_status read_text(size_t size, td_pool *pool, td_string *text, td_error *error) {
    char *data = td_pool_alloc(pool, size + 1, 1);
    if (!data || fread(data, 1, size, stdin) != size)
        return td_fail(error, TD_INVALID, "the request is cut short");
    *text = (td_string){data, size};
    return TD_OK;
}

static td_status answer(const td_tokeniser *tokeniser, char *line, td_pool *pool, td_error *error) {
    size_t flags = strtoul(line, &line, 10), max_tokens = strtoul(line, &line, 10);
    size_t repeats = strtoul(line, &line, 10), count = 0;
    td_string first, second;
    TD_TRY(read_text(strtoul(line, &line, 10), pool, &first, error));
    TD_TRY(read_text(strtoul(line, &line, 10), pool, &second, error));
    td_encode_options options = {max_tokens, flags & CUTS_LEFT, flags & CUTS_ONLY_SECOND,
                                 flags & OMITS_SPECIALS, flags & WANTS_DETAILS};
    if (repeats)
        return time_texts(tokeniser, first, repeats, &options, error);
    td_encoding encoding;
    TD_TRY(td_tokeniser_encode(tokeniser, first, flags & IS_PAIR ? &second : NULL, &options, pool,
                               &encoding, error));
    if (!max_tokens)
        TD_TRY(td_tokeniser_count(tokeniser, first, &count, error));
    print_encoding(&encoding, count);
    return TD_OK;
}

static const char *option(char **arguments, const char *name) {
    for (; *arguments; arguments++)
        if (td_text_starts(td_text(*arguments), name) && (*arguments)[strlen(name)] == '=')
            return *arguments + strlen(name) + 1;
    return NULL;
}

static td_override override(char **arguments, const char *name) {
    const char *value = option(arguments, name);
    return !value ? TD_OVERRIDE_NONE : *value == 'T' ? TD_OVERRIDE_TRUE : TD_OVERRIDE_FALSE;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    td_tokeniser_options options = {
        .lowercases_first = td_overridden(false, override(argv, "lowercases_first")),
        .lowercase = override(argv, "lowercase"),
        .strip_accents = override(argv, "strip_accents"),
        .splits_chinese = override(argv, "splits_chinese"),
        .adds_prefix_space = override(argv, "adds_prefix_space"),
        .unk_token = option(argv, "unk_token"),
    };
    td_tokeniser *tokeniser;
    td_error error;
    uint64_t start = td_now_ns();
    if (td_tokeniser_load(argv[1], &options, &tokeniser, &error) != TD_OK) {
        print_error(&error);
        return 0;
    }
    printf("{\"seconds\":%.9f,\"bytes\":%zu,\"size\":%zu,\"specials\":[%zu,%zu]}\n",
           (double)(td_now_ns() - start) / 1e9, td_tokeniser_bytes(tokeniser),
           td_tokeniser_vocabulary_size(tokeniser), td_tokeniser_special_count(tokeniser, false),
           td_tokeniser_special_count(tokeniser, true));
    for (char line[128]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        td_pool pool = {0};
        if (answer(tokeniser, line, &pool, &error) != TD_OK)
            print_error(&error);
        td_pool_clear(&pool);
    }
    td_tokeniser_free(tokeniser);
    return 0;
}
