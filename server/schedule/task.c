#include "server/schedule/task.h"

#include <string.h>

#include "base/clock.h"

void td_task_init(td_task *task, const td_task_kind *kind, struct td_servable *servable,
                  uint64_t arrival_ns) {
    memset(task, 0, offsetof(td_task, error.message) + 1);
    task->kind = kind;
    task->servable = servable;
    task->arrival_ns = arrival_ns;
    task->deadline_ns = TD_NEVER;
}

static bool decode_with(td_task *task, td_status (*decode)(td_request *, td_error *)) {
    uint64_t start = td_now_ns();
    td_status status = decode(&task->request, &task->error);
    task->timing.decode += td_now_ns() - start;
    if (status != TD_OK)
        td_task_adopt_error(task, TD_OTHER);
    return status == TD_OK;
}

bool td_task_decode_quickly(td_task *task) {
    return decode_with(task, td_request_decode_quickly);
}

bool td_task_decode(td_task *task) {
    return task->request.stage == TD_STAGE_DECODED || decode_with(task, td_request_decode);
}

void td_task_fail(td_task *task, td_outcome outcome, int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&task->error, TD_INVALID, format, arguments);
    va_end(arguments);
    task->outcome = outcome;
    task->status = status;
}

void td_task_adopt_error(td_task *task, td_outcome outcome) {
    task->outcome = outcome;
    task->status = td_http_status(task->error.status);
}
