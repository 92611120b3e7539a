engine_sources += \
	engine/ops/trees/ensemble.c \
	engine/ops/trees/forest.c engine/ops/trees/forest.h \
	engine/ops/trees/operands.h \
	engine/ops/trees/outline.c engine/ops/trees/outline.h \
	engine/ops/trees/predict.c engine/ops/trees/predict.h
