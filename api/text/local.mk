api_sources += \
	api/text/body.c api/text/body.h \
	api/text/ranking.c api/text/ranking.h
