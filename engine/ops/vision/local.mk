engine_sources += \
	engine/ops/vision/boxes.c engine/ops/vision/boxes.h \
	engine/ops/vision/detection.c \
	engine/ops/vision/keypoints.c \
	engine/ops/vision/nms.c \
	engine/ops/vision/prior_box.c \
	engine/ops/vision/proposals.c \
	engine/ops/vision/regions.c \
	engine/ops/vision/suppression.c engine/ops/vision/suppression.h
