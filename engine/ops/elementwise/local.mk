engine_sources += \
	engine/ops/elementwise/families.def
