api_sources += \
	api/tei/info.c \
	api/tei/protocols.c api/tei/protocols.h \
	api/tei/replies.c api/tei/replies.h
