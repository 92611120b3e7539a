server_sources += \
	server/transport/access.c server/transport/access.h \
	server/transport/address.c server/transport/address.h \
	server/transport/buffers.c \
	server/transport/call.c \
	server/transport/connection.c server/transport/connection.h \
	server/transport/head.c \
	server/transport/http.c server/transport/http.h \
	server/transport/tcp.c server/transport/tcp.h \
	server/transport/tls.c server/transport/tls.h
