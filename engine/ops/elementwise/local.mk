engine_sources += \
	engine/ops/elementwise/arithmetic.c \
	engine/ops/elementwise/arithmetic_quantised.c \
	engine/ops/elementwise/arithmetic_quantised.h \
	engine/ops/elementwise/cast.c \
	engine/ops/elementwise/condition.c \
	engine/ops/elementwise/curve.c \
	engine/ops/elementwise/curve.h \
	engine/ops/elementwise/families.def \
	engine/ops/elementwise/function.c \
	engine/ops/elementwise/map.c \
	engine/ops/elementwise/map.h \
	engine/ops/elementwise/quantise.c \
	engine/ops/elementwise/wide.c \
	engine/ops/elementwise/wide.h

kernel_sources += \
	kernels/binary.c kernels/binary.h \
	kernels/convert.c kernels/convert.h \
	kernels/unary.c kernels/unary.h \
	kernels/vector/math.h kernels/vector/stored.h

vector_sources += \
	kernels/vector/binary.c \
	kernels/vector/convert.c \
	kernels/vector/unary.c

kernel_check_sources += \
	tests/kernels/check_binary.c \
	tests/kernels/check_convert.c \
	tests/kernels/check_unary.c
