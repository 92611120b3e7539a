# The vector sources are compiled once per tier. Nothing else gets a tier's flags, so the binary
# starts on any CPU of its architecture.

noinst_LIBRARIES += kernels/libportable.a
kernels_libportable_a_SOURCES = $(kernel_sources) \
	kernels/fixed_point.h \
	kernels/tier.c kernels/tier.h \
	kernels/vector/simd.h kernels/x86/avx2.h kernels/x86/avx512.h kernels/arm/neon.h

tier_libraries =

if X86_64
tier_libraries += kernels/libavx2.a kernels/libavx512vnni.a kernels/libamx.a
kernels_libavx2_a_SOURCES = $(vector_sources)
kernels_libavx2_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -mf16c
kernels_libavx512vnni_a_SOURCES = $(vector_sources)
kernels_libavx512vnni_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -mf16c \
	-mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
kernels_libamx_a_SOURCES = kernels/x86/amx.c
kernels_libamx_a_CFLAGS = $(kernels_libavx512vnni_a_CFLAGS)
endif

if AARCH64
tier_libraries += kernels/libneon.a kernels/libneondot.a
kernels_libneon_a_SOURCES = $(vector_sources)
kernels_libneon_a_CFLAGS = $(AM_CFLAGS)
kernels_libneondot_a_SOURCES = $(vector_sources)
kernels_libneondot_a_CFLAGS = $(AM_CFLAGS) -march=armv8.2-a+dotprod -DTD_NEON_DOT
endif

noinst_LIBRARIES += $(tier_libraries)
kernel_libraries = $(tier_libraries) kernels/libportable.a base/libbase.a

check_PROGRAMS += tests/kernels/check_kernels
tests_kernels_check_kernels_SOURCES = $(kernel_check_sources) \
	tests/kernels/check.c tests/kernels/check.h
tests_kernels_check_kernels_LDADD = $(kernel_libraries) -lm
