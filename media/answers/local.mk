media_sources += \
	media/answers/detector.c media/answers/detector.h \
	media/answers/detr.c \
	media/answers/heads.h \
	media/answers/mask.c media/answers/mask.h \
	media/answers/mask_png.c \
	media/answers/scores.c media/answers/scores.h \
	media/answers/ssd.c \
	media/answers/yolo.c
