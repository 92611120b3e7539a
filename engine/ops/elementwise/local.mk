engine_sources += \
	engine/ops/elementwise/families.def

kernel_sources += \
	kernels/convert.c kernels/convert.h \
	kernels/unary.c kernels/unary.h \
	kernels/vector/math.h kernels/vector/stored.h

vector_sources += \
	kernels/vector/convert.c \
	kernels/vector/unary.c

kernel_check_sources += \
	tests/kernels/check_convert.c \
	tests/kernels/check_unary.c
