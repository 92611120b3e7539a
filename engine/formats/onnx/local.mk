engine_sources += \
	engine/formats/onnx/attributes.c \
	engine/formats/onnx/basics.c \
	engine/formats/onnx/build.c \
	engine/formats/onnx/control.c \
	engine/formats/onnx/fields.h \
	engine/formats/onnx/formula.c \
	engine/formats/onnx/graphs.c \
	engine/formats/onnx/infer.c \
	engine/formats/onnx/layers.c \
	engine/formats/onnx/onnx.c engine/formats/onnx/onnx.h \
	engine/formats/onnx/operators.c \
	engine/formats/onnx/order.c engine/formats/onnx/order.h \
	engine/formats/onnx/reader.h \
	engine/formats/onnx/table.c engine/formats/onnx/table.h \
	engine/formats/onnx/tensors.c
