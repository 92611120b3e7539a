api_sources += \
	api/pages/pages.c
