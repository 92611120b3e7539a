api_sources += \
	api/v2/upload.c
