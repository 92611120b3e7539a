engine_sources += \
	engine/formats/npy/npy.c engine/formats/npy/npy.h
