engine_sources += \
	engine/formats/onnx/attributes.c \
	engine/formats/onnx/fields.h \
	engine/formats/onnx/graphs.c \
	engine/formats/onnx/half.c \
	engine/formats/onnx/inventory.c \
	engine/formats/onnx/lower_activations.c \
	engine/formats/onnx/lower_control.c \
	engine/formats/onnx/lower_convolutions.c \
	engine/formats/onnx/lower_einsum.c \
	engine/formats/onnx/lower_elementwise.c \
	engine/formats/onnx/lower_generators.c \
	engine/formats/onnx/lower_images.c \
	engine/formats/onnx/lower_microsoft.c \
	engine/formats/onnx/lower_microsoft_attention.c \
	engine/formats/onnx/lower_microsoft_blocks.c \
	engine/formats/onnx/lower_microsoft_integers.c \
	engine/formats/onnx/lower_ml.c engine/formats/onnx/lower_ml.h \
	engine/formats/onnx/lower_ml_features.c \
	engine/formats/onnx/lower_ml_linear.c \
	engine/formats/onnx/lower_ml_maps.c \
	engine/formats/onnx/lower_ml_trees.c \
	engine/formats/onnx/lower_moving.c \
	engine/formats/onnx/lower_norms.c \
	engine/formats/onnx/lower_patches.c \
	engine/formats/onnx/lower_pools.c \
	engine/formats/onnx/lower_products.c \
	engine/formats/onnx/lower_quantisation.c \
	engine/formats/onnx/lower_reductions.c \
	engine/formats/onnx/lower_retired.c \
	engine/formats/onnx/lower_sequence_models.c \
	engine/formats/onnx/lower_sequences.c \
	engine/formats/onnx/lower_shapes.c \
	engine/formats/onnx/lower_signals.c \
	engine/formats/onnx/lower_states.c \
	engine/formats/onnx/lower_strings.c \
	engine/formats/onnx/lowering.h \
	engine/formats/onnx/onnx.c engine/formats/onnx/onnx.h \
	engine/formats/onnx/operators.c \
	engine/formats/onnx/order.c engine/formats/onnx/order.h \
	engine/formats/onnx/reader.h \
	engine/formats/onnx/scopes.c \
	engine/formats/onnx/table.c engine/formats/onnx/table.h \
	engine/formats/onnx/tensors.c \
	engine/formats/onnx/weights.c \
	engine/formats/onnx/window.c engine/formats/onnx/window.h
