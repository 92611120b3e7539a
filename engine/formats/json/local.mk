engine_sources += \
	engine/formats/json/detect.c \
	engine/formats/json/graph_file.c engine/formats/json/graph_file.h \
	engine/formats/json/members.c \
	engine/formats/json/reader.h \
	engine/formats/json/tensors.c
