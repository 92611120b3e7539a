server_sources += \
	server/hub/cache.c server/hub/cache.h \
	server/hub/choice.c server/hub/choice.h \
	server/hub/client.c server/hub/client.h \
	server/hub/download.c server/hub/download.h \
	server/hub/fetch.c server/hub/fetch.h \
	server/hub/hub.c server/hub/hub.h \
	server/hub/job.c server/hub/job.h
