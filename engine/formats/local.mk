engine_sources += \
	engine/formats/formats.h
