engine_sources += \
	engine/ops/registry.c engine/ops/registry.h
