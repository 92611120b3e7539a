media_sources += \
	media/image/decoders.c media/image/decoders.h \
	media/image/image_file.c media/image/image_file.h \
	media/image/jpeg.c \
	media/image/pixels.c media/image/pixels.h \
	media/image/png.c \
	media/image/recipe.h
