# One make for the whole tree. Each folder's local.mk adds its files to the lists below.

AM_CPPFLAGS = -I$(srcdir) -I$(builddir) -D_GNU_SOURCE \
	$(ENGINE_CFLAGS) $(TEXT_CFLAGS) $(AUDIO_CFLAGS) $(MEDIA_CFLAGS) \
	$(API_CFLAGS) $(SERVER_CFLAGS) $(CMOCKA_CFLAGS)
# Contraction would let a * b + c round differently from tier to tier.
common_flags = -Wall -Wextra -Wformat-security -Wvla -pthread -ffp-contract=off -fno-math-errno \
	$(TD_CFLAGS)
AM_CFLAGS = -std=c11 $(common_flags)
# Without exceptions and RTTI, the one C++ file needs no C++ library at run time.
AM_CXXFLAGS = -std=c++17 -fno-exceptions -fno-rtti $(common_flags) $(DRAGONBOX_CFLAGS)
AM_LDFLAGS = $(TD_LDFLAGS)
ARFLAGS = cr

bin_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = README.md bootstrap.sh docs requirements.txt scripts \
	.clang-format .clang-tidy mypy.ini ruff.toml

# CMocka programs.
unit_tests =
clean_folders =

include base/local.mk
include kernels/local.mk
include engine/local.mk
include media/local.mk
include api/local.mk
include server/demo/local.mk
include server/local.mk
include tests/local.mk
include tests/bench/local.mk
include tests/cpus/local.mk
include tests/fuzz/local.mk
include tests/generated/local.mk
include tests/tools/local.mk
include tests/transformers/local.mk
include tests/detr/local.mk
include tests/deployment/local.mk
include man/local.mk
include systemd/local.mk
include scripts/lint.mk

AM_DISTCHECK_CONFIGURE_FLAGS = PYTHON=$(PYTHON)

# Folders go into the tarball whole, but not what Python has left in them.
dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

clean-local:
	rm -rf $(clean_folders)
