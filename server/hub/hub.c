#include "server/hub/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "server/hub/fetch.h"

/* From the child: any number of events, then the outcome. */
typedef struct message {
    bool is_outcome;
    td_hub_event event;
    td_error error;
    td_hub_snapshot snapshot;
} message;

_Static_assert(sizeof(message) <= PIPE_BUF, "a message crosses the pipe whole");

static void send_message(int channel, const message *sent) {
    if (write(channel, sent, sizeof *sent) < 0)
        _exit(1);
}

static void send_event(void *channel, const td_hub_event *event) {
    send_message(*(int *)channel, &(message){.event = *event});
}

static _Noreturn void be_child(td_hub_job job, pid_t parent, int channel) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    signal(SIGXFSZ, SIG_IGN);
    job.options.report = send_event;
    job.options.context = &channel;
    message outcome = {.is_outcome = true};
    outcome.error.status = td_hub_fetch(&job, &outcome.snapshot, &outcome.error);
    send_message(channel, &outcome);
    _exit(0);
}

/* A signal is left pending. */
static td_status await_outcome(const td_hub_job *job, int channel, int signals,
                               td_hub_snapshot *snapshot, td_error *error) {
    for (;;) {
        struct pollfd sources[] = {{signals, .events = POLLIN}, {channel, .events = POLLIN}};
        if (poll(sources, TD_COUNT_OF(sources), -1) < 0 && errno == EINTR)
            continue;
        if (sources[0].revents)
            return td_fail(error, TD_SYSTEM, "interrupted; the next download will resume");
        message received;
        if (read(channel, &received, sizeof received) != (ssize_t)sizeof received)
            return td_fail(error, TD_SYSTEM, "the process that downloads it was killed");
        if (received.is_outcome) {
            *snapshot = received.snapshot;
            *error = received.error;
            return error->status;
        }
        job->options.report(job->options.context, &received.event);
    }
}

static td_status fail_to_start(td_error *error) {
    return td_fail(error, TD_SYSTEM, "cannot start the download: %s", strerror(errno));
}

static td_status fetch_in_child(const td_hub_job *job, td_hub_snapshot *snapshot, td_error *error) {
    int channel[2];
    if (pipe2(channel, O_CLOEXEC) != 0)
        return fail_to_start(error);
    /* Awaited, because the first process of a container is deaf to a signal with no handler. */
    sigset_t stopping, before;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stopping, &before);
    int signals = signalfd(-1, &stopping, SFD_CLOEXEC);
    pid_t parent = getpid(), child = signals < 0 ? -1 : fork();
    if (child == 0)
        be_child(*job, parent, channel[1]);
    td_status status = child < 0 ? fail_to_start(error) : TD_OK;
    close(channel[1]);
    if (child > 0) {
        status = await_outcome(job, channel[0], signals, snapshot, error);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    close(channel[0]);
    if (signals >= 0)
        close(signals);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

/* Completes the commit that is cached, if the hub is at hand. */
static td_status settle_doubt(td_hub_job job, const char *doubt, td_hub_snapshot *snapshot,
                              td_error *error) {
    if (!job.is_offline) {
        job.revision = snapshot->commit;
        job.is_impatient = true;
        /* Only the child clears the commit, so an interruption is not taken for silence. */
        td_hub_snapshot fetched = *snapshot;
        td_status status = fetch_in_child(&job, &fetched, error);
        if (*fetched.commit) {
            *snapshot = fetched;
            return status;
        }
    }
    td_hub_say(&job, TD_HUB_WARNING,
               "using the cached copy, which lacks %s; 'tensord pull' finds out whether the hub "
               "has one",
               doubt);
    return TD_OK;
}

static td_status find_snapshot(const td_hub_job *job, td_hub_snapshot *snapshot, td_error *error) {
    if (job->options.refreshes && !job->is_offline)
        return fetch_in_child(job, snapshot, error);
    const char *doubt;
    if (td_hub_cache_find(job, snapshot, &doubt, error) == TD_OK)
        return doubt ? settle_doubt(*job, doubt, snapshot, error) : TD_OK;
    if (!job->is_offline)
        return fetch_in_child(job, snapshot, error);
    td_error_prefix(error, "HF_HUB_OFFLINE is set");
    return error->status;
}

bool td_is_hub_name(const char *argument) {
    return td_text_starts(td_text(argument), TD_HUB_PREFIX) && access(argument, F_OK) != 0;
}

td_status td_hub_get(const char *argument, const td_hub_options *options, td_pool *pool,
                     td_hub_model *model, td_error *error) {
    td_hub_job job;
    td_hub_snapshot snapshot;
    if (td_hub_job_init(&job, argument, options, pool, error) != TD_OK ||
        find_snapshot(&job, &snapshot, error) != TD_OK) {
        td_error_prefix(error, "%s", argument);
        return error->status;
    }
    model->name = job.name;
    model->path = model->folder =
        td_pool_format(pool, "%s/snapshots/%s", job.folder, snapshot.commit);
    if (model->folder && *snapshot.model)
        model->path = td_pool_format(pool, "%s/%s", model->folder, snapshot.model);
    return model->path ? TD_OK : td_fail_memory(error);
}
