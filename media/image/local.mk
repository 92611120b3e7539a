media_sources += \
	media/image/image_file.c media/image/image_file.h \
	media/image/pixels.c media/image/pixels.h
