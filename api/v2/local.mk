api_sources += \
	api/v2/bodies.h \
	api/v2/documents.c api/v2/documents.h \
	api/v2/file_replies.c \
	api/v2/protocol.c api/v2/protocol.h \
	api/v2/regions.c api/v2/regions.h \
	api/v2/reply.c \
	api/v2/request.c \
	api/v2/stream.c api/v2/stream.h \
	api/v2/upload.c
