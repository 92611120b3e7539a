# Everything but main, so that unit tests and fuzzers can link it.
noinst_LIBRARIES += server/libserver.a
server_libserver_a_SOURCES = $(server_sources)
server_sources =

include server/cli/local.mk
include server/grpc/local.mk
include server/hub/local.mk
include server/observe/local.mk
include server/repository/local.mk
include server/routes/local.mk
include server/schedule/local.mk
include server/settings/local.mk
include server/transport/local.mk

# What a program that uses the server's parts puts in its LDADD.
server_libraries = server/libserver.a server/demo/libdemo.a $(api_libraries) $(engine_libraries) \
	$(SERVER_LIBS)

unit_tests += tests/unit/admission tests/unit/ceiling tests/unit/scheduling
tests_unit_admission_LDADD = $(server_libraries) $(CMOCKA_LIBS)
tests_unit_ceiling_LDADD = base/libbase.a $(CMOCKA_LIBS)
tests_unit_ceiling_LDFLAGS = $(AM_LDFLAGS) -pthread -Wl,--wrap=pread
tests_unit_scheduling_LDADD = $(server_libraries) $(CMOCKA_LIBS)

bin_PROGRAMS += tensord
tensord_SOURCES = server/cli/main.c
tensord_LDADD = $(server_libraries)

# These need `scripts/install-packages load` and TENSORD_TEST_MODELS, and use loopback alone.
# SCENARIOS picks some, as in: make bench-server SCENARIOS=batching
# SOAK_SECONDS is the length of the scenario `limited`; see tests/bench/limited.py.
.PHONY: bench-server soak
bench-server: all
	$(run_python) -m tests.bench.server_speed $(SCENARIOS)
soak: all
	$(run_python) -m tests.bench.server_soak $(SCENARIOS)
EXTRA_DIST += tests/bench/mixed.lua tests/bench/post.lua tests/bench/server_soak.py \
	tests/bench/limited.py tests/bench/server_speed.py tests/bench/traffic.py
