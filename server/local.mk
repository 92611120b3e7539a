# Everything but main, so that unit tests and fuzzers can link it.
noinst_LIBRARIES += server/libserver.a
server_libserver_a_SOURCES = $(command_sources) \
	server/access.c server/access.h \
	server/address.c server/address.h \
	server/batch.c server/batch.h \
	server/budget.h \
	server/call.c \
	server/catalogue.c server/catalogue.h \
	server/command.h \
	server/connection.c server/connection.h \
	server/control.c \
	server/flags.c server/flags.h \
	server/health.c \
	server/heap.h \
	server/http.c server/http.h \
	server/infer.c \
	server/layout.c server/layout.h \
	server/log.c server/log.h \
	server/metrics.c \
	server/model_config.c server/model_config.h \
	server/pbtxt.c server/pbtxt.h \
	server/queue.c server/queue.h \
	server/refresh.c \
	server/repository.c server/repository.h \
	server/resources.c server/resources.h \
	server/routes.c server/routes.h \
	server/scheduler.c server/scheduler.h \
	server/sequence.c server/sequence.h \
	server/servable.c server/servable.h \
	server/serve.c \
	server/server.h \
	server/settings.c server/settings.h \
	server/statistics.c server/statistics.h \
	server/status.c \
	server/stream.c \
	server/suggest.c server/suggest.h \
	server/task.c server/task.h

# What a program that uses the server's parts puts in its LDADD.
server_libraries = server/libserver.a server/demo/libdemo.a $(api_libraries) $(engine_libraries) \
	$(SERVER_LIBS)

bin_PROGRAMS += tensord
tensord_SOURCES = server/main.c
tensord_LDADD = $(server_libraries)

# These need `scripts/install-packages load` and TENSORD_TEST_MODELS, and use loopback alone.
# SCENARIOS picks some, as in: make bench-server SCENARIOS=batching
.PHONY: bench-server soak
bench-server: all
	$(run_python) -m tests.bench.server_speed $(SCENARIOS)
soak: all
	$(run_python) -m tests.bench.server_soak $(SCENARIOS)
EXTRA_DIST += tests/bench/mixed.lua tests/bench/post.lua tests/bench/server_soak.py \
	tests/bench/server_speed.py tests/bench/traffic.py
