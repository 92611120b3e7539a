server_sources += \
	server/cli/bench.c \
	server/cli/dot.c server/cli/dot.h \
	server/cli/drift.c server/cli/drift.h \
	server/cli/dump.c server/cli/dump.h \
	server/cli/example.c \
	server/cli/folder.c server/cli/folder.h \
	server/cli/health.c \
	server/cli/input.c server/cli/input.h \
	server/cli/inspect.c \
	server/cli/loaded_model.c server/cli/loaded_model.h \
	server/cli/profile.c server/cli/profile.h \
	server/cli/pull.c server/cli/pull.h \
	server/cli/run.c \
	server/cli/sample.c server/cli/sample.h \
	server/cli/serve.c \
	server/cli/upkeep.c server/cli/upkeep.h \
	server/cli/terminal.c server/cli/terminal.h \
	server/cli/thread_pool.c server/cli/thread_pool.h
