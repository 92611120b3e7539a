engine_sources += \
	engine/ops/quantise/lookup.c \
	engine/ops/quantise/quantise.c \
	engine/ops/quantise/scale_operands.c engine/ops/quantise/scale_operands.h
