api_sources += \
	api/json/bytes.h \
	api/json/decimal.cc api/json/decimal.h \
	api/json/limits.h \
	api/json/number.h \
	api/json/reader.c api/json/reader.h \
	api/json/tensor.c api/json/tensor.h \
	api/json/writer.c api/json/writer.h
