engine_sources += \
	engine/ops/common/common.c engine/ops/common/common.h \
	engine/ops/common/infer.c engine/ops/common/infer.h \
	engine/ops/common/operands.c engine/ops/common/operands.h \
	engine/ops/common/rows.c engine/ops/common/rows.h \
	engine/ops/common/scratch.h \
	engine/ops/common/wide.c engine/ops/common/wide.h
