engine_sources += \
	engine/ops/indexing/gather.c \
	engine/ops/indexing/indices.c engine/ops/indexing/indices.h \
	engine/ops/indexing/scatter.c \
	engine/ops/indexing/update.c
