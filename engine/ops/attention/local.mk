engine_sources += \
	engine/ops/attention/attention.c \
	engine/ops/attention/rope.c
