/* Tells graph files from other JSON without parsing, which a broken graph file would not survive.
 */
#include <ctype.h>

#include "base/text.h"
#include "engine/formats/json/graph_file.h"

/* How much is read after a member that no graph file has. A tokenizer's file can be megabytes, and
 * a watched folder is looked at every second. */
enum { FOREIGN_BYTES = 64 << 10, MOST_BYTES = 16 << 20 };

typedef struct scanner {
    char word[16]; /* The last string or bare word, in lower case and cut to fit. */
    size_t length;
    int quote, depth;
    bool is_escaped, has_begun, is_foreign, has_version, has_nodes, has_outputs;
} scanner;

static bool word_is(const scanner *self, const char *name) {
    return td_text_is((td_string){self->word, self->length}, name);
}

static bool word_is_member(const scanner *self) {
    static const char *const members[] = {"description", "inputs",  "constants", "variables",
                                          "nodes",       "outputs", "subgraphs"};
    for (size_t i = 0; i < TD_COUNT_OF(members); i++)
        if (word_is(self, members[i]))
            return true;
    return false;
}

static void extend_word(scanner *self, int c) {
    if (self->length < sizeof self->word)
        self->word[self->length++] = (char)tolower(c);
}

static void scan_string(scanner *self, int c) {
    if ((c == self->quote && !self->is_escaped) || c == '\n')
        self->quote = 0;
    else
        extend_word(self, c);
    self->is_escaped = c == '\\' && !self->is_escaped;
}

static void scan_structure(scanner *self, int c) {
    if (c == '"' || c == '\'') {
        self->quote = c;
        self->length = 0;
    } else if (isalnum(c) || c == '_') {
        extend_word(self, c);
    } else if (c == ':') {
        self->has_version |= word_is(self, "tensord_graph");
        self->is_foreign |= self->depth == 1 && !word_is_member(self);
    } else if (c == '{' || c == '[') {
        self->is_foreign |= self->depth == 0 && c == '[';
        self->has_nodes |= self->depth == 1 && c == '[' && word_is(self, "nodes");
        self->has_outputs |= self->depth == 1 && c == '[' && word_is(self, "outputs");
        self->depth++;
        self->length = 0;
    } else if (c == '}' || c == ']' || c == ',') {
        self->depth -= c != ',';
        self->length = 0;
    }
    self->has_begun |= isgraph(c) != 0;
}

bool td_graph_file_detect(FILE *file) {
    scanner self = {0};
    size_t foreign_bytes = 0;
    for (size_t at = 0; at < MOST_BYTES && foreign_bytes < FOREIGN_BYTES; at++) {
        int c = getc_unlocked(file);
        if (c == EOF)
            return !self.is_foreign && (self.depth > 0 || !self.has_begun);
        if (c && self.quote) /* Without its zeros, UTF-16 reads as ASCII. */
            scan_string(&self, c);
        else if (c)
            scan_structure(&self, c);
        if (self.has_version || (self.has_nodes && self.has_outputs))
            return true;
        foreign_bytes += self.is_foreign;
    }
    return !self.is_foreign;
}
