#include "engine/run/ports.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *a, const void *b) {
    return strcmp(**(const char **const *)a, **(const char **const *)b);
}

/* Sets to NULL every one of the names that is empty or has a twin. */
static void drop_ambiguous(const char ***names, size_t count) {
    qsort(names, count, sizeof *names, by_name);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && by_name(&names[first], &names[end]) == 0;)
            end++;
        if (end - first > 1 || !(*names[first])[0])
            for (size_t i = first; i < end; i++)
                *names[i] = NULL;
    }
}

/* Whether a file's name is one that another port might be given in place of its own. */
static bool is_positional(const char *name, const char *role, const td_port *ports, int count) {
    size_t length = strlen(role);
    if (strncmp(name, role, length) != 0 || name[length] != '_')
        return false;
    char *end;
    long index = strtol(name + length + 1, &end, 10);
    return !*end && index >= 0 && index < count && !ports[index].name;
}

static bool settle_names(td_pool *pool, td_port *ports, int count, const char *role) {
    const char ***names = td_pool_alloc(pool, 2 * (size_t)count, sizeof *names);
    if (!names)
        return false;
    size_t used = 0;
    for (int i = 0; i < count; i++)
        names[used++] = &ports[i].name;
    drop_ambiguous(names, used);
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < count; i++) {
            if (ports[i].name && is_positional(ports[i].name, role, ports, count)) {
                ports[i].name = NULL;
                changed = true;
            }
        }
    }
    /* An alias must differ from every name too, but a name does not give way to one. */
    const char **copies = td_pool_alloc(pool, (size_t)count, sizeof *copies);
    used = 0;
    for (int i = 0; copies && i < count; i++) {
        if (!ports[i].name && !(ports[i].name = td_pool_format(pool, "%s_%d", role, i)))
            return false;
        copies[i] = ports[i].name;
        names[used++] = &copies[i];
        names[used++] = &ports[i].alias;
    }
    drop_ambiguous(names, used);
    return copies != NULL;
}

td_port *td_ports_new(td_graph *graph, const td_subgraph *subgraph, const int *indices, int count,
                      const char *role, const char *const *names,
                      const td_port_metadata *metadata) {
    td_port *ports = TD_POOL_NEW(&graph->pool, td_port, (size_t)count);
    for (int i = 0; ports && i < count; i++) {
        const td_value *value = &subgraph->values[indices[i]];
        const td_tensor *tensor = &value->tensor;
        ports[i] = (td_port){
            .name = names && names[i] && names[i][0] ? names[i] : tensor->name,
            .alias = tensor->name,
            .type = tensor->type,
            .shape = value->has_any_rank ? TD_SHAPE(TD_ANY_SIZE) : td_value_declared_shape(value),
            .example = tensor->shape,
            .has_any_rank = value->has_any_rank,
            .quant = tensor->quant,
        };
        if (metadata)
            ports[i].metadata = metadata[i];
    }
    return ports && settle_names(&graph->pool, ports, count, role) ? ports : NULL;
}

td_status td_port_check(const td_port *port, td_type type, const td_shape *shape, td_error *error) {
    if (type != port->type)
        return td_fail(error, TD_INVALID, "input '%s' has datatype %s; expected %s", port->name,
                       td_types[type].name, td_types[port->type].name);
    bool fits = shape->rank == port->shape.rank;
    for (int axis = 0; fits && axis < shape->rank; axis++)
        fits = port->shape.dims[axis] == TD_ANY_SIZE || port->shape.dims[axis] == shape->dims[axis];
    if (!fits && !port->has_any_rank)
        return td_fail(error, TD_INVALID, "input '%s' has shape %s; expected %s", port->name,
                       td_shape_text(shape).text, td_shape_text(&port->shape).text);
    if (td_shape_check(shape, error) != TD_OK) {
        td_error_prefix(error, "input '%s'", port->name);
        return error->status;
    }
    return TD_OK;
}
