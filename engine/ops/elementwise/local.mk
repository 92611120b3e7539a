engine_sources += \
	engine/ops/elementwise/arithmetic.c \
	engine/ops/elementwise/arithmetic_quantised.c \
	engine/ops/elementwise/arithmetic_quantised.h \
	engine/ops/elementwise/cast.c \
	engine/ops/elementwise/condition.c \
	engine/ops/elementwise/curve.c engine/ops/elementwise/curve.h \
	engine/ops/elementwise/function.c \
	engine/ops/elementwise/map.c engine/ops/elementwise/map.h
