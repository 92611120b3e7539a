server_sources += \
	server/observe/log.c server/observe/log.h \
	server/observe/log_writer.c server/observe/log_writer.h \
	server/observe/statistics.c server/observe/statistics.h
