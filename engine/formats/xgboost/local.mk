engine_sources += \
	engine/formats/xgboost/document.c engine/formats/xgboost/document.h \
	engine/formats/xgboost/xgboost.c engine/formats/xgboost/xgboost.h
