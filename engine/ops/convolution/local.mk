engine_sources += \
	engine/ops/convolution/canvas.c engine/ops/convolution/canvas.h \
	engine/ops/convolution/conv.c \
	engine/ops/convolution/conv3d.c \
	engine/ops/convolution/convolution.c engine/ops/convolution/convolution.h \
	engine/ops/convolution/depthwise.c engine/ops/convolution/depthwise.h \
	engine/ops/convolution/depthwise_direct.c \
	engine/ops/convolution/depthwise_integer.c \
	engine/ops/convolution/transposed.c \
	engine/ops/convolution/winograd.c engine/ops/convolution/winograd.h \
	engine/ops/convolution/winograd_integer.c engine/ops/convolution/winograd_integer.h
