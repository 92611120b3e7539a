engine_sources += \
	engine/builder/builder.c engine/builder/builder.h \
	engine/builder/forest.c engine/builder/forest.h \
	engine/builder/idioms.c engine/builder/idioms.h
