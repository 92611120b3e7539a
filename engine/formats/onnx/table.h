/* Tables keyed by the names in a file. They are balanced trees, so no choice of names makes them
 * slow. One thread at a time. */
#ifndef TD_ENGINE_FORMATS_ONNX_TABLE_H
#define TD_ENGINE_FORMATS_ONNX_TABLE_H

#include "base/memory.h"
#include "base/protobuf.h"

typedef struct td_onnx_entry {
    td_string name, domain; /* The key, whose bytes must outlast the table. */
    int number;
    td_proto message;
} td_onnx_entry;

/* A zeroed struct is an empty table. */
typedef struct td_onnx_table {
    void *root;
    td_pool pool;
} td_onnx_table;

/* NULL if there is none. */
td_onnx_entry *td_onnx_table_find(const td_onnx_table *table, td_onnx_entry key);
/* Gives the entry that has the key already, or else a copy of `added`. NULL when memory is
 * short. */
td_onnx_entry *td_onnx_table_add(td_onnx_table *table, td_onnx_entry added);
/* Leaves the table empty and usable. */
void td_onnx_table_clear(td_onnx_table *table);

#endif
