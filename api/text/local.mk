api_sources += \
	api/text/body.c api/text/body.h \
	api/text/content.c api/text/content.h \
	api/text/ranking.c api/text/ranking.h
