api_sources += \
	api/core/answers.c api/core/answers.h \
	api/core/direct.c api/core/direct.h \
	api/core/exchange.h \
	api/core/inputs.c \
	api/core/media.c api/core/media.h \
	api/core/options.c \
	api/core/outputs.c \
	api/core/photo.c api/core/photo.h \
	api/core/preprocessing.c api/core/preprocessing.h \
	api/core/presentation.c api/core/presentation.h \
	api/core/request.c api/core/request.h \
	api/core/shared_memory.c api/core/shared_memory.h \
	api/core/sound.c api/core/sound.h api/core/sound_mask.c \
	api/core/text_images.c \
	api/core/text_signatures.c api/core/text_signatures.h \
	api/core/texts.c api/core/texts.h \
	api/core/versions.h \
	api/core/waveform.c api/core/waveform.h
