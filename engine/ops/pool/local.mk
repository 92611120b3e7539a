engine_sources += \
	engine/ops/pool/general_pool.c \
	engine/ops/pool/image_pool.c
