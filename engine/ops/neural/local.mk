engine_sources += \
	engine/ops/neural/attention.c \
	engine/ops/neural/canvas.c engine/ops/neural/canvas.h \
	engine/ops/neural/conv.c \
	engine/ops/neural/conv3d.c \
	engine/ops/neural/convolution.c engine/ops/neural/convolution.h \
	engine/ops/neural/dense.c engine/ops/neural/dense.h \
	engine/ops/neural/depthwise.c engine/ops/neural/depthwise.h \
	engine/ops/neural/depthwise_integer.c \
	engine/ops/neural/families.def \
	engine/ops/neural/fully_connected.c \
	engine/ops/neural/layer.c engine/ops/neural/layer.h \
	engine/ops/neural/linear.c engine/ops/neural/linear.h \
	engine/ops/neural/matmul.c \
	engine/ops/neural/product.h \
	engine/ops/neural/transposed.c \
	engine/ops/neural/wide_weights.c engine/ops/neural/wide_weights.h \
	engine/ops/neural/winograd.c engine/ops/neural/winograd.h

kernel_sources += \
	kernels/amx.h \
	kernels/arm/dot.h \
	kernels/depthwise.c kernels/depthwise.h \
	kernels/depthwise_real.c kernels/depthwise_real.h \
	kernels/gemm.c kernels/gemm.h \
	kernels/output_stage.c kernels/output_stage.h \
	kernels/staging.c kernels/staging.h \
	kernels/vector/dot.h kernels/vector/gemm_tile.h \
	kernels/winograd.c kernels/winograd.h \
	kernels/x86/dot.h

vector_sources += \
	kernels/vector/depthwise.c \
	kernels/vector/depthwise_real.c \
	kernels/vector/gemm.c \
	kernels/vector/output_stage.c \
	kernels/vector/staging.c \
	kernels/vector/winograd.c

kernel_check_sources += \
	tests/kernels/check_depthwise.c \
	tests/kernels/check_depthwise_real.c \
	tests/kernels/check_gemm.c \
	tests/kernels/check_output_stage.c \
	tests/kernels/check_staging.c \
	tests/kernels/check_winograd.c \
	tests/kernels/requantiser.h
