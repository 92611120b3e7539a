engine_sources += \
	engine/formats/transformers/architecture.h engine/formats/transformers/architectures.c \
	engine/formats/transformers/encoder.c engine/formats/transformers/encoder.h \
	engine/formats/transformers/layers.c engine/formats/transformers/layers.h \
	engine/formats/transformers/ports.c engine/formats/transformers/ports.h \
	engine/formats/transformers/resnet.c \
	engine/formats/transformers/settings.c engine/formats/transformers/settings.h \
	engine/formats/transformers/timm.c \
	engine/formats/transformers/transformers.c engine/formats/transformers/transformers.h \
	engine/formats/transformers/vision.h \
	engine/formats/transformers/vision_settings.c engine/formats/transformers/vision_settings.h \
	engine/formats/transformers/vit.c
