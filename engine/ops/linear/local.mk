engine_sources += \
	engine/ops/linear/balanced.c engine/ops/linear/balanced.h \
	engine/ops/linear/dense.c engine/ops/linear/dense.h \
	engine/ops/linear/determinant.c \
	engine/ops/linear/einsum.c \
	engine/ops/linear/epilogue.c engine/ops/linear/epilogue.h \
	engine/ops/linear/excess.c engine/ops/linear/excess.h \
	engine/ops/linear/fully_connected.c \
	engine/ops/linear/integer_product.c engine/ops/linear/integer_product.h \
	engine/ops/linear/layer.c engine/ops/linear/layer.h \
	engine/ops/linear/linear.c engine/ops/linear/linear.h \
	engine/ops/linear/matmul.c \
	engine/ops/linear/narrow.c engine/ops/linear/narrow.h \
	engine/ops/linear/product.h \
	engine/ops/linear/rotated.c engine/ops/linear/rotated.h \
	engine/ops/linear/weight_format.c engine/ops/linear/weight_format.h \
	engine/ops/linear/wide_weights.c engine/ops/linear/wide_weights.h
