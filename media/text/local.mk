media_sources += \
	media/text/text_model.h
