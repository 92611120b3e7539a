engine_sources += \
	engine/formats/safetensors/checkpoint.c engine/formats/safetensors/checkpoint.h \
	engine/formats/safetensors/config.c engine/formats/safetensors/config.h \
	engine/formats/safetensors/safetensors.c engine/formats/safetensors/safetensors.h
