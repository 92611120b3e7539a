engine_sources += engine/ops/svm/svm.c
