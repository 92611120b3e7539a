engine_sources += engine/formats/lightgbm/lightgbm.c engine/formats/lightgbm/lightgbm.h
