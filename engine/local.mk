noinst_LIBRARIES += engine/libengine.a
engine_libengine_a_SOURCES = $(engine_sources) \
	engine/arena.c \
	engine/batch.c \
	engine/cast.c engine/cast.h \
	engine/chain.c engine/chain.h \
	engine/execute.c engine/execute.h \
	engine/graph.c engine/graph.h \
	engine/graph_check.c \
	engine/image.c engine/image.h \
	engine/loaded.h \
	engine/metadata.h \
	engine/model.c engine/model.h \
	engine/outline.c engine/outline.h \
	engine/plan.c engine/plan.h \
	engine/plan_cache.c \
	engine/ports.c engine/ports.h \
	engine/prep.c \
	engine/program.c engine/program.h \
	engine/runtime.c \
	engine/state.c engine/state.h \
	engine/step.c engine/step.h \
	engine/survey.c \
	engine/team.h \
	engine/tensor.c engine/tensor.h \
	engine/tier.h \
	engine/widen.c \
	engine/workspace.c engine/workspace.h \
	engine/ops/common.c engine/ops/common.h \
	engine/ops/families.def \
	engine/ops/op.h \
	engine/ops/registry.c \
	engine/ops/runtime.h \
	engine/passes/absorb.c \
	engine/passes/composites.c \
	engine/passes/attention.c \
	engine/passes/constants.c \
	engine/passes/fuse.c \
	engine/passes/layout.c \
	engine/passes/qdq.c \
	engine/passes/rebuild.c engine/passes/rebuild.h \
	engine/passes/scales.c \
	engine/passes/passes.c engine/passes/passes.h \
	engine/passes/rewrite.c engine/passes/rewrite.h

# What a program that uses the engine puts in its LDADD.
engine_libraries = engine/libengine.a $(kernel_libraries) $(ENGINE_LIBS) -lm

include engine/formats/local.mk
include engine/formats/onnx/local.mk
include engine/ops/control/local.mk
include engine/ops/elementwise/local.mk
include engine/ops/neural/local.mk
include engine/ops/onnx/local.mk
include engine/ops/recurrent/local.mk
include engine/ops/reduce/local.mk
include engine/ops/tensor/local.mk
include engine/ops/vision/local.mk
