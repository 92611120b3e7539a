engine_sources += \
	engine/ops/resample/coordinates.c engine/ops/resample/coordinates.h \
	engine/ops/resample/grid.c \
	engine/ops/resample/resample.c engine/ops/resample/resample.h \
	engine/ops/resample/resize.c \
	engine/ops/resample/resize_axes.c
