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

clean_folders += aarch64 aarch64-root
EXTRA_DIST += tests/cpus
