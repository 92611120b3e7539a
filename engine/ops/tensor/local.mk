engine_sources += \
	engine/ops/tensor/families.def \
	engine/ops/tensor/join.c \
	engine/ops/tensor/operands.c \
	engine/ops/tensor/operands.h \
	engine/ops/tensor/pad.c \
	engine/ops/tensor/reshape.c

kernel_sources += kernels/move.c kernels/move.h
vector_sources += kernels/vector/move.c
kernel_check_sources += tests/kernels/move.c
