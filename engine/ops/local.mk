engine_sources += \
	engine/ops/registry.c
