engine_sources += \
	engine/ops/attention/attention.c \
	engine/ops/attention/head.c engine/ops/attention/head.h \
	engine/ops/attention/masks.c engine/ops/attention/masks.h \
	engine/ops/attention/packed.c \
	engine/ops/attention/rope.c \
	engine/ops/attention/rounded.c engine/ops/attention/rounded.h \
	engine/ops/attention/tokens.c
