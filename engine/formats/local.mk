engine_sources += \
	engine/formats/check.c \
	engine/formats/formats.c engine/formats/formats.h
