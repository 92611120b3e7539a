#include "api/http/negotiation.h"

#include "base/text.h"

td_string td_header_parameter(td_string header, const char *name) {
    td_text_take(&header, ';');
    while (header.size) {
        td_string key = td_text_take(&header, '='), value;
        header = td_text_trim(header);
        if (td_text_starts(header, "\"")) {
            header = td_text_after(header, 1);
            value = td_text_take(&header, '"');
            td_text_take(&header, ';');
        } else {
            value = td_text_take(&header, ';');
        }
        if (td_text_is_like(key, name))
            return value;
    }
    return (td_string){0};
}

/* In thousandths; 0 for what the header does not name. */
static int quality(const char *header, const char *name) {
    for (td_string rest = td_text(header); rest.size;) {
        td_string entry = td_text_take(&rest, ','), parameters = entry;
        if (!td_text_is_like(td_text_take(&parameters, ';'), name))
            continue;
        td_string q = td_header_parameter(entry, "q");
        if (!td_text_starts(q, "0"))
            return 1000;
        int thousandths = 0;
        for (size_t i = 2; i < 5; i++)
            thousandths =
                10 * thousandths + (i < q.size && td_is_digit(q.data[i]) ? q.data[i] - '0' : 0);
        return thousandths;
    }
    return 0;
}

bool td_prefers(const char *header, const char *choice, const char *rival) {
    int rating = quality(header, choice);
    return rating > 0 && rating >= quality(header, rival);
}

bool td_accepts(const char *header, const char *choice) {
    return quality(header, choice) > 0;
}
