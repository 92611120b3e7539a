engine_sources += \
	engine/ops/signal/dft.c \
	engine/ops/signal/fourier.c
