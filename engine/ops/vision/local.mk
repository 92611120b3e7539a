engine_sources += \
	engine/ops/vision/families.def
