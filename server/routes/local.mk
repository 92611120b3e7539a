server_sources += \
	server/routes/control.c \
	server/routes/infer.c \
	server/routes/metrics.c \
	server/routes/routes.c server/routes/routes.h \
	server/routes/server.h \
	server/routes/status.c \
	server/routes/stream.c
