/* One file of a commit, into its blob. One thread. */
#ifndef TD_SERVER_HUB_DOWNLOAD_H
#define TD_SERVER_HUB_DOWNLOAD_H

#include "server/hub/choice.h"
#include "server/hub/client.h"

/* Sets `file->local`. A blob gets its name only once it has the right checksum; one that is there
 * already is checked, and replaced if it is damaged. */
td_status td_hub_download(const td_hub_job *job, td_hub_client *client, const char *commit,
                          td_hub_file *file, td_error *error);

#endif
