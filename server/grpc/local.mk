server_sources += \
	server/grpc/connection.c server/grpc/connection.h \
	server/grpc/grpc.c server/grpc/grpc.h \
	server/grpc/methods.c server/grpc/methods.h \
	server/grpc/receive.c \
	server/grpc/send.c \
	server/grpc/session.c \
	server/grpc/stream.c
