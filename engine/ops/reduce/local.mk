engine_sources += \
	engine/ops/reduce/families.def \
	engine/ops/reduce/coordinates.c \
	engine/ops/reduce/coordinates.h \
	engine/ops/reduce/folding.c \
	engine/ops/reduce/folding.h \
	engine/ops/reduce/normalise.c \
	engine/ops/reduce/pool.c \
	engine/ops/reduce/reduce.c \
	engine/ops/reduce/resample.c \
	engine/ops/reduce/resample.h \
	engine/ops/reduce/resize.c \
	engine/ops/reduce/search.c \
	engine/ops/reduce/segments.c \
	engine/ops/reduce/softmax.c \
	engine/ops/reduce/totals.c \
	engine/ops/reduce/totals.h

kernel_sources += \
	kernels/elements.h \
	kernels/fixed_math.c \
	kernels/fixed_math.h \
	kernels/fold.c \
	kernels/fold.h \
	kernels/normalise.c \
	kernels/normalise.h \
	kernels/resize.c \
	kernels/resize.h \
	kernels/softmax.c \
	kernels/softmax.h \
	kernels/vector/elements.h

vector_sources += \
	kernels/vector/fold.c \
	kernels/vector/normalise.c \
	kernels/vector/resize.c \
	kernels/vector/softmax.c

kernel_check_sources += \
	tests/kernels/check_fold.c \
	tests/kernels/check_normalise.c \
	tests/kernels/check_resize.c \
	tests/kernels/check_softmax.c \
	tests/kernels/elements.h
