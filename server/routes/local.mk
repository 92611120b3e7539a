server_sources += \
	server/routes/control.c \
	server/routes/ensemble_run.c server/routes/ensemble_run.h \
	server/routes/infer.c \
	server/routes/metrics.c \
	server/routes/on_demand.c \
	server/routes/regions.c server/routes/regions.h \
	server/routes/report.c server/routes/report.h \
	server/routes/request_task.c server/routes/request_task.h \
	server/routes/routes.c server/routes/routes.h \
	server/routes/server.h \
	server/routes/status.c \
	server/routes/stream.c \
	server/routes/text.c
