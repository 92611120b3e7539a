noinst_LIBRARIES += media/libmedia.a
media_libmedia_a_SOURCES = $(media_sources)
media_sources =

# What a program that uses these puts in its LDADD, before $(engine_libraries).
media_libraries = media/libmedia.a $(AUDIO_LIBS) $(MEDIA_LIBS)

include media/audio/local.mk
include media/declared/local.mk
include media/answers/local.mk
include media/image/local.mk
include media/folder/local.mk
include media/text/tokeniser/local.mk
include media/text/local.mk
