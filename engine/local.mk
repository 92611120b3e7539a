noinst_LIBRARIES += engine/libengine.a
engine_libengine_a_SOURCES = $(engine_sources) \
	engine/tensor.c engine/tensor.h

# What a program that uses the engine puts in its LDADD.
engine_libraries = engine/libengine.a $(kernel_libraries) $(ENGINE_LIBS) -lm

include engine/formats/local.mk
include engine/ops/control/local.mk
include engine/ops/elementwise/local.mk
include engine/ops/neural/local.mk
include engine/ops/recurrent/local.mk
include engine/ops/reduce/local.mk
include engine/ops/tensor/local.mk
include engine/ops/vision/local.mk
