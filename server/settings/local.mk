server_sources += \
	server/settings/command.h \
	server/settings/flags.c server/settings/flags.h \
	server/settings/resources.c server/settings/resources.h \
	server/settings/settings.c server/settings/settings.h \
	server/settings/suggest.c server/settings/suggest.h
