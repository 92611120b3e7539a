engine_sources += \
	engine/builder/builder.c engine/builder/builder.h
