if HAVE_CMOCKA
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)
endif
TESTS += tests/kernels/check_kernels

# Python tools run from the source root, on the binaries of this build, and write nothing there.
run_python = cd $(abs_srcdir) && PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1 \
	OPENBLAS_NUM_THREADS=1 TENSORD=$(abs_builddir)/tensord TENSORD_BUILD=$(abs_builddir) $(PYTHON)
run_pytest = $(run_python) -m pytest -q -p no:cacheprovider

.PHONY: check-tools check-integration
check-tools:
if !HAVE_CMOCKA
	@echo "The tests need CMocka: run ./bootstrap.sh check" >&2; exit 1
endif
	@$(PYTHON) -c 'import pytest' || \
		{ echo "The tests need Python packages: run ./bootstrap.sh check" >&2; exit 1; }

# For example: make check-integration PYTEST_FLAGS='-k softmax'
check-integration: all check-tools $(check_PROGRAMS)
	$(run_pytest) -n $$(nproc) $(PYTEST_FLAGS) tests/integration

# After the C tests, so that their output does not interleave.
check-local: check-TESTS
	$(MAKE) $(AM_MAKEFLAGS) check-integration

EXTRA_DIST += pytest.ini tests/__init__.py tests/conftest.py tests/integration tests/support
