engine_sources += \
	engine/ops/tensor/features.c \
	engine/ops/tensor/fingerprint.c engine/ops/tensor/fingerprint.h \
	engine/ops/tensor/gather.c \
	engine/ops/tensor/generate.c \
	engine/ops/tensor/indexing.c \
	engine/ops/tensor/indices.c engine/ops/tensor/indices.h \
	engine/ops/tensor/join.c \
	engine/ops/tensor/keys.c engine/ops/tensor/keys.h \
	engine/ops/tensor/pad.c \
	engine/ops/tensor/random.c \
	engine/ops/tensor/rearrange.c \
	engine/ops/tensor/reshape.c \
	engine/ops/tensor/scatter.c \
	engine/ops/tensor/slice.c \
	engine/ops/tensor/walk.c engine/ops/tensor/walk.h
