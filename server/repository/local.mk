server_sources += \
	server/repository/catalogue.c server/repository/catalogue.h \
	server/repository/config_json.c server/repository/config_json.h \
	server/repository/config_tensors.c server/repository/config_tensors.h \
	server/repository/configure.h \
	server/repository/configure_ports.c server/repository/configure_queue.c \
	server/repository/configure_supplies.c server/repository/configure_warmup.c \
	server/repository/discovery.c server/repository/discovery.h \
	server/repository/ensemble.c server/repository/ensemble.h \
	server/repository/layout.c server/repository/layout.h \
	server/repository/model_config.c server/repository/model_config.h \
	server/repository/pbtxt.c server/repository/pbtxt.h \
	server/repository/refresh.c server/repository/refresh.h \
	server/repository/refresh_ensembles.c server/repository/refresh_model.c \
	server/repository/repository.c server/repository/repository.h \
	server/repository/servable.c server/repository/servable.h
