# The vector sources are compiled once per tier. Nothing else gets a tier's flags, so the binary
# starts on any CPU of its architecture.

noinst_LIBRARIES += kernels/libportable.a
kernels_libportable_a_SOURCES = \
	kernels/amx.h \
	kernels/arm/dot.h \
	kernels/arm/neon.h \
	kernels/attention.h \
	kernels/bfloat.h \
	kernels/binary.h \
	kernels/convert.h \
	kernels/cpu.c \
	kernels/cpu.h \
	kernels/depthwise.h \
	kernels/depthwise_direct.h \
	kernels/depthwise_real.h \
	kernels/elements.h \
	kernels/fft.h \
	kernels/fixed_math.h \
	kernels/fixed_point.h \
	kernels/fold.h \
	kernels/gates.h \
	kernels/gemm.h \
	kernels/gemm_thin.h \
	kernels/inner_product.h \
	kernels/move.h \
	kernels/normalise.h \
	kernels/output_stage.h \
	kernels/portable/attention.c \
	kernels/portable/binary.c \
	kernels/portable/convert.c \
	kernels/portable/depthwise.c \
	kernels/portable/depthwise_direct.c \
	kernels/portable/depthwise_real.c \
	kernels/portable/fft.c \
	kernels/portable/fixed_math.c \
	kernels/portable/fold.c \
	kernels/portable/gates.c \
	kernels/portable/gemm.c \
	kernels/portable/inner_product.c \
	kernels/portable/move.c \
	kernels/portable/normalise.c \
	kernels/portable/output_stage.c \
	kernels/portable/resize.c \
	kernels/portable/rotation.c \
	kernels/portable/softmax.c \
	kernels/portable/staging.c \
	kernels/portable/trees.c \
	kernels/portable/unary.c \
	kernels/portable/widening.c \
	kernels/portable/winograd.c \
	kernels/portable/winograd_integer.c \
	kernels/reduced.h \
	kernels/resize.h \
	kernels/rotation.h \
	kernels/softmax.h \
	kernels/staging.h \
	kernels/tier.c \
	kernels/tier.h \
	kernels/trees.h \
	kernels/unary.h \
	kernels/vector/bfloat.h \
	kernels/vector/dot.h \
	kernels/vector/elements.h \
	kernels/vector/gemm_loops.h \
	kernels/vector/gemm_scaled.h \
	kernels/vector/gemm_tile.h \
	kernels/vector/math.h \
	kernels/vector/simd.h \
	kernels/vector/stored.h \
	kernels/widening.h \
	kernels/winograd.h \
	kernels/winograd_integer.h \
	kernels/x86/avx2.h \
	kernels/x86/avx512.h \
	kernels/x86/avx_vnni.h \
	kernels/x86/dot.h \
	kernels/x86/in_place.h \
	kernels/x86/tiles.h

vector_sources = \
	kernels/vector/attention.c \
	kernels/vector/binary.c \
	kernels/vector/convert.c \
	kernels/vector/depthwise.c \
	kernels/vector/depthwise_direct.c \
	kernels/vector/depthwise_real.c \
	kernels/vector/fft.c \
	kernels/vector/fold.c \
	kernels/vector/gates.c \
	kernels/vector/gemm.c \
	kernels/vector/gemm_shallow.c \
	kernels/vector/move.c \
	kernels/vector/normalise.c \
	kernels/vector/output_stage.c \
	kernels/vector/resize.c \
	kernels/vector/rotation.c \
	kernels/vector/softmax.c \
	kernels/vector/staging.c \
	kernels/vector/trees.c \
	kernels/vector/unary.c \
	kernels/vector/widening.c \
	kernels/vector/winograd.c \
	kernels/vector/winograd_integer.c

tier_libraries =

if X86_64
tier_libraries += kernels/libavx2.a kernels/libavxvnni.a kernels/libavx512vnni.a kernels/libamx.a
kernels_libavx2_a_SOURCES = $(vector_sources) kernels/vector/gemm_bf16.c \
	kernels/vector/gemm_thin.c kernels/vector/inner_product.c
kernels_libavx2_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -mf16c
kernels_libavxvnni_a_SOURCES = kernels/vector/depthwise.c kernels/vector/depthwise_direct.c \
	kernels/vector/gemm.c kernels/vector/gemm_shallow.c kernels/vector/winograd_integer.c
kernels_libavxvnni_a_CFLAGS = $(kernels_libavx2_a_CFLAGS) -DTD_AVX_VNNI
kernels_libavx512vnni_a_SOURCES = $(vector_sources) kernels/vector/gemm_bf16.c \
	kernels/vector/gemm_thin.c kernels/vector/inner_product.c
kernels_libavx512vnni_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -mf16c \
	-mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
kernels_libamx_a_SOURCES = kernels/vector/amx.c
kernels_libamx_a_CFLAGS = $(kernels_libavx512vnni_a_CFLAGS)
endif

if AARCH64
tier_libraries += kernels/libneon.a kernels/libneondot.a kernels/libneonmatrix.a
kernels_libneon_a_SOURCES = $(vector_sources)
kernels_libneon_a_CFLAGS = $(AM_CFLAGS)
kernels_libneondot_a_SOURCES = $(vector_sources)
kernels_libneondot_a_CFLAGS = $(AM_CFLAGS) -march=armv8.2-a+dotprod -DTD_NEON_DOT
kernels_libneonmatrix_a_SOURCES = kernels/vector/gemm_mmla.c
kernels_libneonmatrix_a_CFLAGS = $(AM_CFLAGS) -march=armv8.2-a+dotprod+i8mm+bf16 -DTD_NEON_DOT
endif

noinst_LIBRARIES += $(tier_libraries)
kernel_libraries = $(tier_libraries) kernels/libportable.a base/libbase.a

check_PROGRAMS += tests/kernels/check_kernels
tests_kernels_check_kernels_SOURCES = \
	tests/kernels/check.c \
	tests/kernels/check.h \
	tests/kernels/check_attention.c \
	tests/kernels/check_binary.c \
	tests/kernels/check_convert.c \
	tests/kernels/check_depthwise.c \
	tests/kernels/check_depthwise_direct.c \
	tests/kernels/check_depthwise_real.c \
	tests/kernels/check_fft.c \
	tests/kernels/check_fold.c \
	tests/kernels/check_gates.c \
	tests/kernels/check_gemm.c \
	tests/kernels/check_inner_product.c \
	tests/kernels/check_normalise.c \
	tests/kernels/check_output_stage.c \
	tests/kernels/check_resize.c \
	tests/kernels/check_rotation.c \
	tests/kernels/check_softmax.c \
	tests/kernels/check_staging.c \
	tests/kernels/check_trees.c \
	tests/kernels/check_unary.c \
	tests/kernels/check_widening.c \
	tests/kernels/check_winograd.c \
	tests/kernels/check_winograd_integer.c \
	tests/kernels/elements.h \
	tests/kernels/move.c \
	tests/kernels/requantiser.h
tests_kernels_check_kernels_LDADD = $(kernel_libraries) -lm
