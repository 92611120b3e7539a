engine_sources += \
	engine/ops/control/families.def \
	engine/ops/control/flow.c \
	engine/ops/control/resources.c
