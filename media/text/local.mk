media_sources += \
	media/text/answers.c \
	media/text/exported.c \
	media/text/loaded_text.h \
	media/text/modules.c \
	media/text/pooling.c media/text/pooling.h \
	media/text/text_input.c \
	media/text/text_model.c media/text/text_model.h \
	media/text/text_run.c \
	media/text/tokeniser_files.c
