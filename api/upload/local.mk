api_sources += \
	api/upload/upload.c
