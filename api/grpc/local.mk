api_sources += \
	api/grpc/documents.c api/grpc/documents.h \
	api/grpc/infer.c \
	api/grpc/message.c api/grpc/message.h \
	api/grpc/predict.c \
	api/grpc/protocols.h \
	api/grpc/reflection.c api/grpc/reflection.h \
	api/grpc/schema.c api/grpc/schema.h \
	api/grpc/tensors.c api/grpc/tensors.h

grpc_protos = \
	api/grpc/proto/any.proto \
	api/grpc/proto/health.proto \
	api/grpc/proto/inference.proto \
	api/grpc/proto/model_config.proto \
	api/grpc/proto/reflection.proto \
	api/grpc/proto/tensorflow.proto \
	api/grpc/proto/tensorflow_serving.proto \
	api/grpc/proto/wrappers.proto
api/grpc/schema.$(OBJEXT): $(grpc_protos)
EXTRA_DIST += $(grpc_protos)
