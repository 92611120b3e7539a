engine_sources += \
	engine/ops/signal/fourier.c
