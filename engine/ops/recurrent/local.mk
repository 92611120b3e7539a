engine_sources += \
	engine/ops/recurrent/cells.c engine/ops/recurrent/cells.h \
	engine/ops/recurrent/lstm.c engine/ops/recurrent/lstm.h \
	engine/ops/recurrent/lstm_basic.c \
	engine/ops/recurrent/lstm_byte_gates.c \
	engine/ops/recurrent/lstm_integer.c \
	engine/ops/recurrent/rnn.c \
	engine/ops/recurrent/sequence.c engine/ops/recurrent/sequence.h \
	engine/ops/recurrent/stack.c \
	engine/ops/recurrent/stacked_cells.c \
	engine/ops/recurrent/svdf.c \
	engine/ops/recurrent/transfer.c engine/ops/recurrent/transfer.h
