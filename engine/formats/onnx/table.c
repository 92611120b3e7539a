#include "engine/formats/onnx/table.h"

#include <search.h>
#include <string.h>

static int compare_strings(td_string a, td_string b) {
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static int compare_entries(const void *a, const void *b) {
    const td_onnx_entry *first = a, *second = b;
    int order = compare_strings(first->name, second->name);
    return order ? order : compare_strings(first->domain, second->domain);
}

td_onnx_entry *td_onnx_table_find(const td_onnx_table *table, td_onnx_entry key) {
    td_onnx_entry *const *found = tfind(&key, &table->root, compare_entries);
    return found ? *found : NULL;
}

td_onnx_entry *td_onnx_table_add(td_onnx_table *table, td_onnx_entry added) {
    td_onnx_entry *found = td_onnx_table_find(table, added);
    if (found)
        return found;
    td_onnx_entry *copy = td_pool_copy(&table->pool, &added, 1, sizeof added);
    return copy && tsearch(copy, &table->root, compare_entries) ? copy : NULL;
}

void td_onnx_table_clear(td_onnx_table *table) {
    while (table->root)
        tdelete(*(td_onnx_entry **)table->root, &table->root, compare_entries);
    td_pool_clear(&table->pool);
}
