media_sources += \
	media/audio/log_mel.c media/audio/log_mel.h \
	media/audio/resampler.c media/audio/resampler.h \
	media/audio/samples.c media/audio/samples.h \
	media/audio/sound_file.c media/audio/sound_file.h \
	media/audio/wav.c media/audio/wav.h
