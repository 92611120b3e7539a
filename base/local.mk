noinst_LIBRARIES += base/libbase.a
base_libbase_a_SOURCES = \
	base/base64.c base/base64.h \
	base/buffer.c base/buffer.h \
	base/clock.h \
	base/embed.h \
	base/error.c base/error.h \
	base/file.c base/file.h \
	base/half.h \
	base/heap.c base/heap.h \
	base/hub_cache.c base/hub_cache.h \
	base/memory.c base/memory.h \
	base/numeric.h \
	base/permission.c base/permission.h \
	base/protobuf.c base/protobuf.h \
	base/protobuf_writer.c base/protobuf_writer.h \
	base/text.h \
	base/timing.h
