engine_sources += \
	engine/ops/lookup/dictionary.c \
	engine/ops/lookup/distinct.c \
	engine/ops/lookup/features.c \
	engine/ops/lookup/fingerprint.c engine/ops/lookup/fingerprint.h \
	engine/ops/lookup/keys.c engine/ops/lookup/keys.h \
	engine/ops/lookup/order.c engine/ops/lookup/order.h
