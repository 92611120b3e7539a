# `make lint` needs a git checkout, `scripts/install-packages lint` and `scripts/python-env`.

tracked = git -C $(abs_srcdir) ls-files --
in_source = cd $(abs_srcdir) &&

lint_targets = lint-format lint-layers lint-python lint-types lint-shell lint-dist lint-tidy
.PHONY: lint $(lint_targets)
lint: $(lint_targets)

lint-format:
	$(in_source) $(tracked) '*.[ch]' '*.cc' | xargs clang-format --dry-run --Werror

lint-layers:
	$(PYTHON) $(srcdir)/scripts/check_layers.py

lint-python:
	$(in_source) $(PYTHON) -m ruff format --quiet --check --output-format concise
	$(in_source) $(PYTHON) -m ruff check --quiet --output-format concise

lint-types:
	$(in_source) $(tracked) '*.py' ':!*/test_*.py' | xargs $(PYTHON) -m mypy

lint-shell:
	$(in_source) git grep -lE '^(#!/bin/sh|#!.*bash|# shellcheck shell=)' -- ':!*.py' ':!*.md' \
		| xargs shellcheck --external-sources

# A quick stand-in for distcheck: the tarball must hold every tracked file.
lint-dist: distdir
	@missing=$$($(tracked) ':!.ci' ':!.gitignore' | while read -r file; do \
		test -e "$(distdir)/$$file" || echo "$$file"; done); \
	rm -rf $(distdir); \
	test -z "$$missing" || { echo "Not in the tarball:" $$missing; exit 1; }

# Vector bodies are read as the lowest vector tier of this machine.
if X86_64
tidy_tier_flags = -mavx2 -mfma -mf16c
endif
lint-tidy:
	$(in_source) $(tracked) '*.c' | xargs -P $$(nproc) -I{} clang-tidy --quiet {} -- \
		-std=c11 -fno-caret-diagnostics -I. $(DEFS) $(AM_CPPFLAGS) $(tidy_tier_flags)
