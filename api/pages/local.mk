api_sources += \
	api/pages/pages.c api/pages/pages.h
