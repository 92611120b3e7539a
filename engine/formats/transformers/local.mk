engine_sources += \
	engine/formats/transformers/architecture.h engine/formats/transformers/architectures.c \
	engine/formats/transformers/encoder.c engine/formats/transformers/encoder.h \
	engine/formats/transformers/layers.c engine/formats/transformers/layers.h \
	engine/formats/transformers/settings.c engine/formats/transformers/settings.h \
	engine/formats/transformers/transformers.c engine/formats/transformers/transformers.h
