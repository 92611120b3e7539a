server_sources += \
	server/schedule/batch.c server/schedule/batch.h \
	server/schedule/budget.h \
	server/schedule/queue.c server/schedule/queue.h \
	server/schedule/scheduler.c server/schedule/scheduler.h \
	server/schedule/sequence.c server/schedule/sequence.h \
	server/schedule/task.c server/schedule/task.h
