engine_sources += \
	engine/ops/scratch.h \
	engine/ops/recurrent/cells.c engine/ops/recurrent/cells.h \
	engine/ops/recurrent/families.def \
	engine/ops/recurrent/fourier.c \
	engine/ops/recurrent/lstm.c engine/ops/recurrent/lstm.h \
	engine/ops/recurrent/lstm_basic.c \
	engine/ops/recurrent/lstm_byte_gates.c \
	engine/ops/recurrent/lstm_integer.c \
	engine/ops/recurrent/onnx_cells.c \
	engine/ops/recurrent/rnn.c \
	engine/ops/recurrent/rope.c \
	engine/ops/recurrent/sequence.c engine/ops/recurrent/sequence.h \
	engine/ops/recurrent/stack.c \
	engine/ops/recurrent/svdf.c \
	engine/ops/recurrent/transfer.c engine/ops/recurrent/transfer.h

kernel_sources += \
	kernels/fft.c kernels/fft.h \
	kernels/gates.c kernels/gates.h

vector_sources += \
	kernels/vector/fft.c \
	kernels/vector/gates.c

kernel_check_sources += \
	tests/kernels/check_fft.c \
	tests/kernels/check_gates.c
