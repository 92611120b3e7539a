engine_sources += engine/formats/booster/booster.c engine/formats/booster/booster.h
