engine_sources += \
	engine/ops/reduce/families.def
