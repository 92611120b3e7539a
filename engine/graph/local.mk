engine_sources += \
	engine/graph/graph.c engine/graph/graph.h \
	engine/graph/known.c engine/graph/known.h \
	engine/graph/limits.h \
	engine/graph/metadata.h \
	engine/graph/op.h \
	engine/graph/precision.h \
	engine/graph/rows.h \
	engine/graph/runtime.h \
	engine/graph/tensor.c engine/graph/tensor.h
