engine_sources += \
	engine/ops/operands.h \
	engine/ops/registry.c engine/ops/registry.h
