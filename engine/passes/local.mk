engine_sources += \
	engine/passes/absorb.c \
	engine/passes/attention.c \
	engine/passes/composites.c \
	engine/passes/constants.c engine/passes/constants.h \
	engine/passes/enlarging.c \
	engine/passes/epilogue.c \
	engine/passes/formulas.c \
	engine/passes/layout.c \
	engine/passes/narrow.c engine/passes/narrow.h \
	engine/passes/narrow_tables.c \
	engine/passes/passes.c engine/passes/passes.h \
	engine/passes/pattern.c engine/passes/pattern.h \
	engine/passes/projections.c \
	engine/passes/qdq.c \
	engine/passes/rewrite.c engine/passes/rewrite.h \
	engine/passes/rules.h \
	engine/passes/scales.c \
	engine/passes/scores.c engine/passes/scores.h \
	engine/passes/shapes.c \
	engine/passes/sizes.c engine/passes/sizes.h
