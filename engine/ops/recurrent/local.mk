engine_sources += \
	engine/ops/recurrent/families.def
