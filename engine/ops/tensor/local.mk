engine_sources += \
	engine/ops/tensor/families.def
