engine_sources += \
	engine/ops/onnx/einsum.c \
	engine/ops/onnx/families.def \
	engine/ops/onnx/grid.c \
	engine/ops/onnx/indexing.c \
	engine/ops/onnx/loop.c \
	engine/ops/onnx/pool.c \
	engine/ops/onnx/quantise.c \
	engine/ops/onnx/quantise.h \
	engine/ops/onnx/resize.c \
	engine/ops/onnx/running.c
