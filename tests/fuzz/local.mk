# The allocator replaces base/memory.c, and stands before these functions of the C library.
allocator_sources = tests/fuzz/allocator.c tests/fuzz/allocator.h
allocator_flags = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free,--wrap=getentropy
fuzz_sources = $(allocator_sources) tests/fuzz/config.c tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/folder.c tests/fuzz/model.c tests/fuzz/request.c tests/fuzz/sound.c \
	tests/fuzz/text_models.c tests/fuzz/tokeniser.c

check_PROGRAMS += tests/fuzz/replay tests/fuzz/faulty_tensord
tests_fuzz_replay_SOURCES = $(fuzz_sources) tests/fuzz/replay.c
tests_fuzz_replay_LDFLAGS = $(allocator_flags)
tests_fuzz_replay_LDADD = $(server_libraries)
tests_fuzz_faulty_tensord_SOURCES = $(allocator_sources) $(tensord_SOURCES)
tests_fuzz_faulty_tensord_LDFLAGS = $(allocator_flags)
tests_fuzz_faulty_tensord_LDADD = $(tensord_LDADD)

EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = $(fuzz_sources) tests/fuzz/fuzzer.c tests/fuzz/mutate.h \
	tests/fuzz/mutate_binary.c tests/fuzz/mutate_graph.c
tests_fuzz_fuzzer_LDFLAGS = $(allocator_flags) -fsanitize=fuzzer
tests_fuzz_fuzzer_LDADD = $(server_libraries)

# `make fuzz` needs `scripts/install-packages fuzz`. It works in the build folder's fuzz/, keeps its
# corpus there for the next run, and stops at the first finding.
FUZZ_TARGETS = tflite onnx graph xgboost lightgbm request grpc upload sound config \
	tokeniser safetensors folder
FUZZ_SECONDS = 600
fuzz_folder = $(abs_builddir)/fuzz
fuzz_flags = -O1 -gline-tables-only -fsanitize=fuzzer-no-link
# Forced inlining and unrolling would make one instrumented kernel take minutes to compile.
fuzz_c_flags = $(fuzz_flags) -Dalways_inline=unused '-D_Pragma(x)=' -Wno-builtin-macro-redefined

$(fuzz_folder)/Makefile:
	mkdir -p $(fuzz_folder)
	cd $(fuzz_folder) && $(abs_srcdir)/configure --quiet --enable-sanitizers CC=clang CXX=clang++

# The tests only build their models here, so their verdicts are dropped.
$(fuzz_folder)/seeds:
	$(run_python) -m tests.fuzz.seeds $@
	export FUZZ_SEEDS=$@; $(run_pytest) -p tests.fuzz.model_seeds --tb=no \
		tests/integration/ops tests/integration/formats >/dev/null; test -d $@/tflite

.PHONY: fuzz
fuzz: $(fuzz_folder)/Makefile $(fuzz_folder)/seeds
	$(MAKE) -C $(fuzz_folder) CFLAGS="$(fuzz_c_flags)" CXXFLAGS="$(fuzz_flags)" tests/fuzz/fuzzer
	cd $(fuzz_folder) && for target in $(FUZZ_TARGETS); do \
		mkdir -p corpus/$$target seeds/$$target && tests/fuzz/fuzzer --target=$$target \
			-max_total_time=$(FUZZ_SECONDS) -max_len=8192 -mutate_depth=3 -timeout=12 \
			-malloc_limit_mb=64 -artifact_prefix=$$target- \
			corpus/$$target seeds/$$target $(abs_srcdir)/tests/fuzz/corpus/$$target || exit; \
	done

EXTRA_DIST += tests/fuzz/corpus tests/fuzz/model_seeds.py tests/fuzz/seeds.py
