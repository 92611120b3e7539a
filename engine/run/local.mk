engine_sources += \
	engine/run/batch.c \
	engine/run/cast.c engine/run/cast.h \
	engine/run/execute.c engine/run/execute.h \
	engine/run/loaded.h \
	engine/run/meaning.c engine/run/meaning.h \
	engine/run/model.c engine/run/model.h \
	engine/run/outline.c engine/run/outline.h \
	engine/run/parallel.h \
	engine/run/ports.c engine/run/ports.h \
	engine/run/runtime.c \
	engine/run/state.c engine/run/state.h \
	engine/run/signatures.c \
	engine/run/team.c engine/run/team.h \
	engine/run/tier.h \
	engine/run/trim.c \
	engine/run/workspace.c engine/run/workspace.h
