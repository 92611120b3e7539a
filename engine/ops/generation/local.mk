engine_sources += \
	engine/ops/generation/generate.c \
	engine/ops/generation/random.c
