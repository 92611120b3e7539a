engine_sources += \
	engine/ops/control/flow.c \
	engine/ops/control/loop.c \
	engine/ops/control/resources.c \
	engine/ops/control/sequences.c
