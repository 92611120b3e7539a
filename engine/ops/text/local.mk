engine_sources += \
	engine/ops/text/ngrams.c \
	engine/ops/text/numbers.c \
	engine/ops/text/patterns.c \
	engine/ops/text/pieces.c engine/ops/text/pieces.h \
	engine/ops/text/strings.c
