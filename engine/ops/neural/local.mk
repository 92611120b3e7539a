engine_sources += \
	engine/ops/neural/families.def
