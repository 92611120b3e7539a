engine_sources += \
	engine/ops/reduce/folding.c engine/ops/reduce/folding.h \
	engine/ops/reduce/reduce.c \
	engine/ops/reduce/running.c \
	engine/ops/reduce/search.c \
	engine/ops/reduce/segments.c \
	engine/ops/reduce/totals.c engine/ops/reduce/totals.h
