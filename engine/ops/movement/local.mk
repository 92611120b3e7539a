engine_sources += \
	engine/ops/movement/join.c \
	engine/ops/movement/pad.c \
	engine/ops/movement/rearrange.c \
	engine/ops/movement/reshape.c \
	engine/ops/movement/slice.c \
	engine/ops/movement/walk.c engine/ops/movement/walk.h
