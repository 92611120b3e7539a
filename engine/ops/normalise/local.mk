engine_sources += \
	engine/ops/normalise/normalise.c \
	engine/ops/normalise/softmax.c
