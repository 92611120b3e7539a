/* One tree of values for both of XGBoost's encodings. For one thread.
 *
 * A model is nearly all lists of numbers, which stay in the file until they are asked for. cJSON
 * would take forty times the file's size for them, round each twice on its way to a float, and
 * refuse the NaN and Infinity that XGBoost writes. */
#ifndef TD_ENGINE_FORMATS_XGBOOST_DOCUMENT_H
#define TD_ENGINE_FORMATS_XGBOOST_DOCUMENT_H

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

typedef enum td_item_kind {
    TD_ITEM_SCALAR, /* A number, true, false or null. */
    TD_ITEM_TEXT,
    TD_ITEM_OBJECT,
    TD_ITEM_LIST,
} td_item_kind;

typedef struct td_item {
    td_item_kind kind;
    char packing;         /* For a list: 0 in JSON, and else UBJSON's one type or '*' for any. */
    td_string key, bytes; /* Views of the file: a text's with its escapes, a list's elements. */
    size_t count;         /* Of elements or members. */
    const struct td_item *first, *next; /* Those of them that are not scalars. */
} td_item;

/* `file` is followed by a NUL. Items are in `pool`, which may grow to `limit`. */
td_status td_document_read(td_string file, td_pool *pool, size_t limit, const td_item **root,
                           td_error *error);

/* Follows names with dots between. NULL if there is no such member, or `object` is NULL. */
const td_item *td_item_at(const td_item *object, const char *path);

/* Fills `count` numbers, with reals as the nearest float. False unless the list has only those. */
bool td_item_numbers(const td_item *list, double *numbers);

#endif
