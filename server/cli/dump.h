/* Saves every tensor of one run as an NPY file, and lists them in index.jsonl. Main thread. */
#ifndef TD_SERVER_CLI_DUMP_H
#define TD_SERVER_CLI_DUMP_H

#include "engine/run/model.h"
#include "server/cli/folder.h"

/* Set `folder.path` and zero the rest. */
typedef struct td_dump {
    td_folder folder;
    td_buffer index;
    size_t count;
    td_error error; /* The first failure, after which no more is saved. */
} td_dump;

/* Saves the inputs, and observes the workspace's next run. */
void td_dump_start(td_dump *dump, const td_signature *signature, const td_tensor *inputs,
                   td_workspace *workspace);
/* Writes the index, even of a run that failed, and frees all but `count`. */
td_status td_dump_finish(td_dump *dump, td_workspace *workspace, td_error *error);

#endif
