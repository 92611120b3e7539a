media_sources += \
	media/declared/declared.c media/declared/declared.h \
	media/declared/image_processor.c \
	media/declared/labels.c \
	media/declared/readers.h \
	media/declared/settings.c \
	media/declared/sound_processor.c \
	media/declared/timm.c \
	media/declared/ultralytics.c
