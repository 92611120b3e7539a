server_sources += \
	server/repository/catalogue.c server/repository/catalogue.h \
	server/repository/layout.c server/repository/layout.h \
	server/repository/model_config.c server/repository/model_config.h \
	server/repository/pbtxt.c server/repository/pbtxt.h \
	server/repository/refresh.c \
	server/repository/repository.c server/repository/repository.h \
	server/repository/servable.c server/repository/servable.h
