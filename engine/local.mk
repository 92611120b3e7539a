noinst_LIBRARIES += engine/libengine.a
engine_libengine_a_SOURCES = $(engine_sources) engine/ops/families.def
engine_sources =

# What a program that uses the engine puts in its LDADD.
engine_libraries = engine/libengine.a $(kernel_libraries) $(ENGINE_LIBS) $(TEXT_LIBS) -lm

include engine/builder/local.mk
include engine/formats/local.mk
include engine/formats/booster/local.mk
include engine/formats/json/local.mk
include engine/formats/lightgbm/local.mk
include engine/formats/npy/local.mk
include engine/formats/onnx/local.mk
include engine/formats/safetensors/local.mk
include engine/formats/tflite/local.mk
include engine/formats/transformers/local.mk
include engine/formats/xgboost/local.mk
include engine/graph/local.mk
include engine/ops/local.mk
include engine/ops/attention/local.mk
include engine/ops/common/local.mk
include engine/ops/control/local.mk
include engine/ops/convolution/local.mk
include engine/ops/elementwise/local.mk
include engine/ops/generation/local.mk
include engine/ops/indexing/local.mk
include engine/ops/linear/local.mk
include engine/ops/lookup/local.mk
include engine/ops/movement/local.mk
include engine/ops/normalise/local.mk
include engine/ops/pool/local.mk
include engine/ops/quantise/local.mk
include engine/ops/recurrent/local.mk
include engine/ops/reduce/local.mk
include engine/ops/resample/local.mk
include engine/ops/signal/local.mk
include engine/ops/text/local.mk
include engine/ops/svm/local.mk
include engine/ops/trees/local.mk
include engine/ops/vision/local.mk
include engine/passes/local.mk
include engine/plan/local.mk
include engine/run/local.mk
