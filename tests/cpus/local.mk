# Other CPUs, under emulation, from an x86-64 Debian machine. Each target first needs the group of
# packages of its name: `scripts/install-packages aarch64`, for example.

.PHONY: check-old-x86 check-aarch64 aarch64-programs
kernel_checker = tests/kernels/check_kernels$(EXEEXT)

check-old-x86: all
	$(run_pytest) -n $$(nproc) tests/cpus -k x86_64

check-aarch64: all aarch64-programs
	$(run_pytest) -n $$(nproc) tests/cpus -k aarch64

aarch64-root:
	$(srcdir)/tests/cpus/fetch-packages arm64 $@ \
		$$($(srcdir)/scripts/install-packages --list libraries)

aarch64_root = $(abs_builddir)/aarch64-root
aarch64/Makefile: | aarch64-root
	$(MKDIR_P) aarch64
	cd aarch64 && $(abs_srcdir)/configure --quiet --host=aarch64-linux-gnu --enable-werror \
		CC='aarch64-linux-gnu-gcc --sysroot=$(aarch64_root)' CFLAGS=-O2 \
		CXX='aarch64-linux-gnu-g++ --sysroot=$(aarch64_root)' CXXFLAGS=-O2 \
		PKG_CONFIG='env PKG_CONFIG_SYSROOT_DIR=$(aarch64_root) pkg-config' \
		PKG_CONFIG_LIBDIR=$(aarch64_root)/usr/lib/aarch64-linux-gnu/pkgconfig

aarch64-programs: aarch64/Makefile
	$(MAKE) -C aarch64 all $(kernel_checker)

# No emulator has AVX-VNNI, AVX-512 or AMX. So their matrix kernels are also compiled against twins
# of the instructions, in headers that take the real ones' place, and linked into the checker and
# the server. The other families of those tiers then use AVX2's tables.
if X86_64
check_LIBRARIES = tests/cpus/libavxvnni_twin.a tests/cpus/libavx512_twin.a
twins = $(srcdir)/tests/cpus/twins
tests_cpus_libavxvnni_twin_a_SOURCES = $(kernels_libavxvnni_a_SOURCES)
tests_cpus_libavxvnni_twin_a_CFLAGS = -iquote $(twins)/avx_vnni $(kernels_libavxvnni_a_CFLAGS)
tests_cpus_libavx512_twin_a_SOURCES = kernels/vector/amx.c kernels/vector/gemm.c \
	kernels/vector/gemm_bf16.c kernels/vector/gemm_shallow.c kernels/vector/widening.c
tests_cpus_libavx512_twin_a_CFLAGS = -iquote $(twins)/avx512 $(kernels_libavx2_a_CFLAGS) \
	-D__AVX512VNNI__ -Wno-psabi -Wno-maybe-uninitialized

borrowed_families = gemm_thin inner_product $$(basename -s .c $(vector_sources) \
	| grep -vx -e gemm -e gemm_shallow -e widening -e depthwise -e depthwise_direct)
twin_flags = -Wl,-u,td_amx,-u,td_gemm_avxvnni,-u,td_gemm_avx512vnni,-u,td_gemm_bf16_avx512vnni \
	$$(for f in depthwise depthwise_direct; do \
		echo -Wl,-u,td_$${f}_avxvnni,--defsym=td_$${f}_avx512vnni=td_$${f}_avxvnni; done) \
	$$(for f in $(borrowed_families); do echo -Wl,--defsym=td_$${f}_avx512vnni=td_$${f}_avx2; done)

check_PROGRAMS += tests/cpus/check_twins tests/cpus/tensord_twins
TESTS += tests/cpus/check_twins
tests_cpus_check_twins_SOURCES = tests/cpus/twins/cpu.c $(tests_kernels_check_kernels_SOURCES)
tests_cpus_check_twins_LDFLAGS = $(AM_LDFLAGS) $(twin_flags)
tests_cpus_check_twins_LDADD = $(check_LIBRARIES) $(tests_kernels_check_kernels_LDADD)
tests_cpus_tensord_twins_SOURCES = tests/cpus/twins/cpu.c $(tensord_SOURCES)
tests_cpus_tensord_twins_LDFLAGS = $(AM_LDFLAGS) $(twin_flags)
tests_cpus_tensord_twins_LDADD = $(check_LIBRARIES) $(tensord_LDADD)
endif

clean_folders += aarch64 aarch64-root
EXTRA_DIST += tests/cpus
