engine_sources += \
	engine/ops/control/families.def
