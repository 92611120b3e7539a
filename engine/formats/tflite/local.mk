engine_sources += \
	engine/formats/tflite/builtins.c \
	engine/formats/tflite/custom.c \
	engine/formats/tflite/flatbuffer.c engine/formats/tflite/flatbuffer.h \
	engine/formats/tflite/metadata.c \
	engine/formats/tflite/options.c \
	engine/formats/tflite/reader.h \
	engine/formats/tflite/sparse.c \
	engine/formats/tflite/tensors.c \
	engine/formats/tflite/tflite.c engine/formats/tflite/tflite.h
