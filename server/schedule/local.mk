server_sources += \
	server/schedule/admission.c server/schedule/admission.h \
	server/schedule/batch.c server/schedule/batch.h \
	server/schedule/budget.h \
	server/schedule/dispatcher.c server/schedule/dispatcher.h \
	server/schedule/parent_runner.c server/schedule/parent_runner.h \
	server/schedule/queue.c server/schedule/queue.h \
	server/schedule/response_cache.c server/schedule/response_cache.h \
	server/schedule/runner.h \
	server/schedule/scheduler.c server/schedule/scheduler.h \
	server/schedule/sequence.c server/schedule/sequence.h \
	server/schedule/supply.c server/schedule/supply.h \
	server/schedule/task.c server/schedule/task.h \
	server/schedule/tensor_runner.c server/schedule/tensor_runner.h \
	server/schedule/text_runner.c server/schedule/text_runner.h
