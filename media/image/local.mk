media_sources += \
	media/image/bmp.c \
	media/image/decoders.c media/image/decoders.h \
	media/image/framing.c media/image/framing.h \
	media/image/gif.c \
	media/image/image_file.c media/image/image_file.h \
	media/image/jpeg.c \
	media/image/pixels.c media/image/pixels.h \
	media/image/png.c \
	media/image/recipe.h \
	media/image/resize.c media/image/resize.h \
	media/image/webp.c
