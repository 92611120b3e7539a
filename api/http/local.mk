api_sources += \
	api/http/compression.c api/http/compression.h \
	api/http/multipart.c api/http/multipart.h \
	api/http/negotiation.c api/http/negotiation.h \
	api/http/reply.c api/http/reply.h \
	api/http/request.h
