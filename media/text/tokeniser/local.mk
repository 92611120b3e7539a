media_sources += \
	media/text/tokeniser/tokeniser.h
