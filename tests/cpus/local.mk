# Other CPUs, under emulation, from an x86-64 Debian machine. Each target first needs the group of
# packages of its name: `scripts/install-packages aarch64`, for example.

.PHONY: check-old-x86 check-aarch64 check-avx512 aarch64-programs
fetch_packages = $(srcdir)/tests/cpus/fetch-packages
kernel_checker = tests/kernels/check_kernels$(EXEEXT)

check-old-x86: all
	$(run_pytest) tests/cpus/test_old_x86.py

check-aarch64: all aarch64-programs
	$(run_pytest) -n $$(nproc) tests/cpus/test_aarch64.py

check-avx512: all $(kernel_checker) linux-root
	$(run_pytest) tests/cpus/test_avx512.py

linux-root:
	$(fetch_packages) amd64 $@ linux-image-cloud-amd64

aarch64-root:
	$(fetch_packages) arm64 $@ $$($(srcdir)/scripts/install-packages --list libraries)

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

clean-local:
	rm -rf aarch64 aarch64-root linux-root

EXTRA_DIST += tests/cpus
