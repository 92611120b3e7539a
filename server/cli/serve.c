/* tensord serve: start-up, signals and the stages of stopping. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numeric.h"
#include "server/cli/pull.h"
#include "server/cli/upkeep.h"
#include "server/demo/demo.h"
#include "server/grpc/grpc.h"
#include "server/observe/log.h"
#include "server/observe/log_writer.h"
#include "server/routes/routes.h"
#include "server/settings/resources.h"

enum {
    /* Arenas that wait for a run may keep this share of the memory. */
    KEPT_ARENA_SHARE = 4,
    STOP_CHECK_MS = 2,
    START_EXTENSION_MS = 5000,
    /* After the grace period, for the refusals of what was still waiting to be sent. */
    LAST_REPLIES_NS = 500000000,
};

static const int handled_signals[] = {SIGINT, SIGTERM, SIGHUP};

typedef struct daemon_state {
    td_server server;
    td_grpc *grpc; /* Or NULL. */
    td_pool hub_paths;
    size_t memory; /* What the process may take, or SIZE_MAX. */
    td_upkeep upkeep;
    uv_loop_t loop;
    uv_signal_t signals[TD_COUNT_OF(handled_signals)];
    uv_timer_t start_timer, watch_timer, stop_timer;
    td_refresh_request first_load, reload, watch;
    bool watch_is_failing, has_refused;
    uint64_t grace_ends_ns;
    int exit_code;
} daemon_state;

/* systemd's protocol is one datagram, to the socket that it names. */
static void notify_supervisor(const char *message) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    strcpy(address.sun_path, path); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sender < 0)
        return;
    sendto(sender, message, strlen(message), MSG_DONTWAIT, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
    close(sender);
}

/* Large models may take longer to load than a supervisor waits by itself. */
static void ask_for_more_time(uv_timer_t *timer) {
    (void)timer;
    notify_supervisor("EXTEND_TIMEOUT_USEC=60000000");
}

static _Noreturn void exit_at_once(int code) {
    td_log_writer_flush();
    _exit(code);
}

static void close_all(daemon_state *self) {
    td_upkeep_close(&self->upkeep);
    td_http_close(self->server.http);
    td_grpc_close(self->grpc);
    td_repository_close(&self->server.repository);
    td_scheduler_stop(self->server.scheduler);
    uv_close((uv_handle_t *)&self->start_timer, NULL);
    uv_close((uv_handle_t *)&self->watch_timer, NULL);
    uv_close((uv_handle_t *)&self->stop_timer, NULL);
    /* A second signal must still be heard while a model that was loading holds the loop open. */
    for (size_t i = 0; i < TD_COUNT_OF(self->signals); i++)
        uv_unref((uv_handle_t *)&self->signals[i]);
}

static void await_quiet(uv_timer_t *timer) {
    daemon_state *self = timer->data;
    uint64_t now_ns = td_now_ns();
    if (td_http_is_quiet(self->server.http) && td_grpc_is_quiet(self->grpc) &&
        td_scheduler_is_idle(self->server.scheduler)) {
        close_all(self);
    } else if (now_ns >= self->grace_ends_ns + LAST_REPLIES_NS) {
        td_log(TD_LOG_WARNING, "stopping with requests unfinished");
        exit_at_once(self->exit_code);
    } else if (now_ns >= self->grace_ends_ns && !self->has_refused) {
        td_log(TD_LOG_WARNING, "the grace period is over: stopping the requests that are left");
        self->has_refused = true;
        td_scheduler_refuse_all(self->server.scheduler);
        td_grpc_refuse_all(self->grpc);
    }
}

static void stop_accepting(uv_timer_t *timer) {
    daemon_state *self = timer->data;
    self->grace_ends_ns = td_now_ns() + (uint64_t)(self->server.settings.grace_period * 1e9);
    td_http_stop_accepting(self->server.http);
    td_grpc_stop_accepting(self->grpc);
    uv_timer_start(timer, await_quiet, 0, STOP_CHECK_MS);
}

static void begin_stopping(daemon_state *self, double delay) {
    self->server.is_draining = true;
    notify_supervisor("STOPPING=1");
    td_http_end_keep_alive(self->server.http);
    uv_timer_stop(&self->start_timer);
    td_grpc_go_away(self->grpc);
    uv_timer_stop(&self->watch_timer);
    uv_timer_start(&self->stop_timer, stop_accepting, (uint64_t)(delay * 1e3), 0);
}

static void reload_credentials(td_server *server) {
    const td_settings *settings = &server->settings;
    td_error error;
    if (settings->api_key_file) {
        if (td_access_reload(&server->access, settings, &error) == TD_OK)
            td_log(TD_LOG_INFO, "reloaded the API keys");
        else
            td_log(TD_LOG_ERROR, "keeping the old API keys: %s", error.message);
    }
    if (settings->tls_cert) {
        if (td_http_reload_certificate(server->http, &error) == TD_OK)
            td_log(TD_LOG_INFO, "reloaded the TLS certificate");
        else
            td_log(TD_LOG_ERROR, "keeping the old TLS certificate: %s", error.message);
    }
}

static void on_signal(uv_signal_t *handle, int number) {
    daemon_state *self = handle->data;
    double delay = number == SIGTERM ? self->server.settings.drain_delay : 0;
    if (number == SIGHUP) {
        if (!self->server.is_draining) {
            reload_credentials(&self->server);
            td_log(TD_LOG_INFO, "SIGHUP: looking for changed models");
            td_repository_refresh(&self->server.repository, &self->reload);
        }
    } else if (self->server.is_draining) {
        td_log(TD_LOG_WARNING, "second signal: stopping at once");
        exit_at_once(TD_EXIT_FAILURE);
    } else {
        if (delay > 0)
            td_log(TD_LOG_INFO, "no longer ready; stopping in %g s", delay);
        else
            td_log(TD_LOG_INFO, "stopping");
        begin_stopping(self, delay);
    }
}

static void report_reload(td_refresh_request *request) {
    if (request->error.status != TD_OK)
        td_log(TD_LOG_ERROR, "nothing was reloaded: %s", request->error.message);
}

static void look_again(uv_timer_t *timer) {
    daemon_state *self = timer->data;
    td_repository_refresh(&self->server.repository, &self->watch);
}

/* Polling, unlike inotify, sees changes on network volumes and behind swapped links. */
static void keep_watching(daemon_state *self) {
    const td_settings *settings = &self->server.settings;
    if (settings->watch && !self->server.is_draining)
        uv_timer_start(&self->watch_timer, look_again,
                       (uint64_t)(settings->watch_interval * 1e3) + 1, 0);
}

static void finish_watch(td_refresh_request *request) {
    daemon_state *self = TD_CONTAINER(request, daemon_state, watch);
    if (!self->watch_is_failing && !self->server.is_draining)
        report_reload(request);
    self->watch_is_failing = request->error.status != TD_OK;
    keep_watching(self);
}

static void print_demo_command(const td_server *server) {
    const td_settings *settings = &server->settings;
    if (settings->log_format == TD_LOG_JSON)
        return;
    td_log_writer_flush();
    printf("\nThis is the built-in demo, which reads handwritten digits. Ask it about a seven:\n\n"
           "curl %s%s%s/v2/models/%s/infer -d '%s'\n\n"
           "To serve a model of your own, give its path: tensord serve MODEL\n",
           settings->tls_cert ? "--insecure " : "",
           server->access.keys.size ? "-H \"Authorization: Bearer $KEY\" " : "",
           td_http_url(server->http), settings->name ? settings->name : TD_DEMO_NAME,
           td_demo_request);
    fflush(stdout);
}

static td_status check_first_load(const td_server *server, td_error *error) {
    const td_catalogue *catalogue = &server->repository.catalogue;
    for (size_t i = 0; i < catalogue->count; i++)
        if (td_catalogue_find_version(&catalogue->models[i], -1))
            return TD_OK;
    if (server->settings.watch || server->settings.model_control) {
        td_log(TD_LOG_WARNING, "no model is loaded yet");
        return TD_OK;
    }
    if (catalogue->count)
        return td_fail(error, TD_INVALID, "no model could be loaded");
    return td_fail(error, TD_NOT_FOUND,
                   "found no model in %s: expected .tflite, .circle, .onnx, .json, .ubj or "
                   "LightGBM .txt files, or "
                   "folders such as NAME/1/model.onnx, or a Hugging Face model's folder",
                   server->settings.paths[0]);
}

static void finish_first_load(td_refresh_request *request) {
    daemon_state *self = TD_CONTAINER(request, daemon_state, first_load);
    td_server *server = &self->server;
    uv_timer_stop(&self->start_timer);
    if (request->error.status != TD_OK || check_first_load(server, &request->error) != TD_OK) {
        if (!server->is_draining) {
            td_log(TD_LOG_ERROR, "%s", request->error.message);
            self->exit_code = TD_EXIT_FAILURE;
            begin_stopping(self, 0);
        }
        return;
    }
    server->has_started = true;
    if (server->is_draining)
        return;
    const char *url = td_http_url(server->http);
    if (self->grpc) {
        td_grpc_accept(self->grpc);
        td_log(TD_LOG_INFO, "gRPC is on %s", td_grpc_address(self->grpc));
    }
    td_log(TD_LOG_INFO, "ready at %s (console: %s/ui)", url, url);
    if (!server->settings.path_count)
        print_demo_command(server);
    notify_supervisor("READY=1");
    keep_watching(self);
}

static void tune_process(void) {
    signal(SIGPIPE, SIG_IGN);
    /* Models load one at a time, so libuv's other three threads would only sit there. */
    setenv("UV_THREADPOOL_SIZE", "1", 1);
}

static void settle_defaults(td_settings *settings) {
    if (!settings->path_count && settings->default_path &&
        (td_is_hub_name(settings->default_path) || !access(settings->default_path, F_OK))) {
        settings->paths = (char *const *)&settings->default_path;
        settings->path_count = 1;
    }
    /* The image sets the gRPC port, which must not stop a command that puts HTTP there. */
    if (settings->port && settings->grpc_port == settings->port) {
        td_log(TD_LOG_WARNING, "gRPC is off, since --port and --grpc-port are both %zu",
               settings->port);
        settings->grpc_port = TD_NO_PORT;
    }
    td_cpus cpus = {settings->workers, "--workers says so"};
    if (!cpus.count)
        cpus = td_usable_cpus(settings->cgroup_root);
    settings->workers = TD_MIN(cpus.count, (size_t)TD_MAX_WORKERS);
    if (!settings->threads || settings->threads > settings->workers)
        settings->threads = settings->workers;
    td_log(TD_LOG_INFO, "tensord %s, %s kernels%s, %zu worker%s (%s)", PACKAGE_VERSION,
           td_engine_tier(), settings->engine.exact ? " in exact mode" : "", settings->workers,
           settings->workers == 1 ? "" : "s", cpus.reason);
}

static void fit_memory(daemon_state *self) {
    td_settings *settings = &self->server.settings;
    self->memory = td_usable_memory(settings->cgroup_root);
    td_settings_fit(settings, self->memory);
    td_heap_limit(self->memory, settings->workers + 1);
    td_heap_favour_reuse();
    if (self->memory / 2 < td_model_defaults.limits.run_bytes)
        td_log(TD_LOG_INFO,
               "the cgroup allows %zu MiB: requests may hold %zu MiB and one run %zu MiB, with at "
               "most %zu connections",
               self->memory >> 20, settings->max_in_flight >> 20,
               settings->engine.limits.run_bytes >> 20, settings->max_connections);
}

static td_status start(daemon_state *self, td_error *error) {
    td_server *server = &self->server;
    const td_settings *settings = &server->settings;
    TD_TRY(td_pull_for_server(&server->settings, &self->hub_paths, error));
    td_log_writer_start(); /* After the download, which forks. */
    td_regions_init(&server->regions);
    if (settings->shared_memory)
        server->settings.request.regions = &server->regions.source;
    server->budget.limit = settings->max_in_flight;
    server->state_budget.limit = settings->max_sequence_memory;
    TD_TRY(td_access_init(&server->access, settings, error));
    td_http_handlers handlers = {server, td_routes_admit, td_routes_handle, td_routes_finish_held};
    TD_TRY(td_http_start(&self->loop, settings, &server->budget, &handlers, &server->http, error));
    td_status status = settings->grpc_port == TD_NO_PORT
                           ? TD_OK
                           : td_grpc_start(&self->loop, server, &self->grpc, error);
    td_scheduler_settings pool = {settings->workers, settings->threads, &server->budget,
                                  &server->state_budget, self->memory / KEPT_ARENA_SHARE};
    if (status == TD_OK)
        status = td_scheduler_start(&self->loop, &pool, &server->scheduler, error);
    if (status != TD_OK) {
        td_http_close(server->http);
        td_grpc_close(self->grpc);
        return status;
    }
    uv_timer_init(&self->loop, &self->start_timer);
    uv_timer_start(&self->start_timer, ask_for_more_time, START_EXTENSION_MS, START_EXTENSION_MS);
    uv_timer_init(&self->loop, &self->watch_timer);
    uv_timer_init(&self->loop, &self->stop_timer);
    self->watch_timer.data = self->stop_timer.data = self;
    for (size_t i = 0; i < TD_COUNT_OF(handled_signals); i++) {
        uv_signal_init(&self->loop, &self->signals[i]);
        self->signals[i].data = self;
        uv_signal_start(&self->signals[i], on_signal, handled_signals[i]);
    }
    self->first_load = (td_refresh_request){.kind = TD_REFRESH_ALL, .done = finish_first_load};
    self->reload = (td_refresh_request){.kind = TD_REFRESH_ALL, .done = report_reload};
    self->watch = (td_refresh_request){.kind = TD_REFRESH_CHANGED, .done = finish_watch};
    td_repository_init(&server->repository, &self->loop, settings, server->scheduler);
    td_upkeep_start(&self->upkeep, &self->loop, server);
    td_repository_refresh(&server->repository, &self->first_load);
    return TD_OK;
}

static int serve(int argc, char **argv) {
    /* Static, since the signal handles stay open to the end: closing them would let a late signal
     * turn a clean exit into a killed one. */
    static daemon_state self;
    td_settings *settings = &self.server.settings;
    td_settings_parse(settings, argc, argv);
    td_log_configure(settings->log_format, settings->log_level);
    tune_process();
    settle_defaults(settings);
    fit_memory(&self);
    int code = uv_loop_init(&self.loop);
    if (code != 0) {
        td_log(TD_LOG_ERROR, "cannot start the event loop: %s", uv_strerror(code));
        return TD_EXIT_FAILURE;
    }
    td_error error;
    if (start(&self, &error) != TD_OK) {
        td_log(TD_LOG_ERROR, "%s", error.message);
        self.exit_code = TD_EXIT_FAILURE;
    }
    uv_run(&self.loop, UV_RUN_DEFAULT);
    td_access_free(&self.server.access);
    td_regions_remove(&self.server.regions, "");
    td_pool_clear(&self.hub_paths);
    td_log_writer_flush();
    return self.exit_code;
}

const td_command td_serve_command = {
    "serve", "[PATH...]", "Serve models over HTTP and gRPC",
    "Serves each PATH: a model file, a Hugging Face model's folder, a folder of those, or a "
    "Triton\n"
    "or TF Serving repository.\n"
    "hf:OWNER/NAME[@REVISION] is a model on Hugging Face, which is fetched unless it is cached.\n"
    "With no PATH it serves a built-in demo. SIGHUP reloads the models that have changed, the API\n"
    "keys and the TLS certificate; SIGINT and SIGTERM finish the accepted requests and stop.\n",
    serve};
