api_sources += \
	api/tf_serving/documents.c api/tf_serving/documents.h \
	api/tf_serving/predict.c api/tf_serving/predict.h
