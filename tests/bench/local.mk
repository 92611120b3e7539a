if X86_64
peak_programs = tests/bench/peak_avx2 tests/bench/peak_avxvnni tests/bench/peak_avx512vnni
tests_bench_peak_avx2_SOURCES = tests/bench/peak.c
tests_bench_peak_avx2_CFLAGS = $(kernels_libavx2_a_CFLAGS)
tests_bench_peak_avxvnni_SOURCES = tests/bench/peak.c
tests_bench_peak_avxvnni_CFLAGS = $(kernels_libavxvnni_a_CFLAGS)
tests_bench_peak_avx512vnni_SOURCES = tests/bench/peak.c
tests_bench_peak_avx512vnni_CFLAGS = $(kernels_libavx512vnni_a_CFLAGS)
endif
if AARCH64
peak_programs = tests/bench/peak_neon tests/bench/peak_neondot
tests_bench_peak_neon_SOURCES = tests/bench/peak.c
tests_bench_peak_neon_CFLAGS = $(kernels_libneon_a_CFLAGS)
tests_bench_peak_neondot_SOURCES = tests/bench/peak.c
tests_bench_peak_neondot_CFLAGS = $(kernels_libneondot_a_CFLAGS)
endif
check_PROGRAMS += $(peak_programs)

# Needs `scripts/python-env tests/bench/requirements.txt`. MODELS are files or folders; by default
# the tests' real models, and what `make onnx-models` has fetched. For example:
#     make bench MODELS=$HOME/models BENCH_FLAGS=--dry-run
MODELS = $(TENSORD_TEST_MODELS) $(wildcard $(ONNX_MODELS))
.PHONY: bench
bench: tensord$(EXEEXT) $(peak_programs)
	$(run_python) -m tests.bench.engines $(BENCH_FLAGS) $(abspath $(MODELS))
	$(MAKE) $(AM_MAKEFLAGS) bench-text
	$(MAKE) $(AM_MAKEFLAGS) bench-trees
	$(MAKE) $(AM_MAKEFLAGS) bench-photo

# Downloads 47 MB on the first run. It fails if a ratio is under its bar. To time photos of your own,
# give the number of rounds and their paths: PHOTO_FLAGS="12 $HOME/cat.jpg"
PHOTO_MODEL = $(abs_builddir)/bench-photo
.PHONY: bench-photo
bench-photo: tensord$(EXEEXT)
	$(run_python) scripts/onnx_models.py $(PHOTO_MODEL) resnet18
	$(run_python) -m tests.bench.photo_speed $(PHOTO_MODEL) $(PHOTO_FLAGS)
EXTRA_DIST += tests/bench/photo_speed.py

# The same engines, all capped at AVX2. It prints the tables, and writes no page.
.PHONY: bench-avx2
bench-avx2: tensord$(EXEEXT) $(peak_programs)
	$(CC) -D_GNU_SOURCE -O2 -shared -fPIC $(srcdir)/tests/bench/only_avx2.c -o only_avx2.so
	export LD_PRELOAD=$(abs_builddir)/only_avx2.so; \
		$(run_python) -m tests.bench.engines --dry-run $(BENCH_FLAGS) $(abspath $(MODELS))
EXTRA_DIST += tests/bench/only_avx2.c

# Downloads 180 MB on the first run. PYTHON_WITH_PEERS has onnxruntime, and openvino and
# sentence-transformers if they are to be measured. For a quick trial: TEXT_FLAGS='--scale 0.02'
PYTHON_WITH_PEERS = $(PYTHON)
.PHONY: bench-text
bench-text: tensord$(EXEEXT) tests/tools/tokenise$(EXEEXT)
	$(run_python) -m tests.bench.text_speed --peer-python $(PYTHON_WITH_PEERS) $(TEXT_FLAGS)

# Downloads 350 MB on the first run, and needs torch and transformers in PYTHON_WITH_PEERS. It
# fails if the tokens are not ONNX Runtime's, or come more slowly.
DECODER = $(abs_builddir)/decoder/distilgpt2
.PHONY: bench-decoder
bench-decoder: tensord$(EXEEXT)
	test -f $(DECODER)/config.pbtxt || HF_HUB_DISABLE_TELEMETRY=1 $(PYTHON_WITH_PEERS) \
		$(srcdir)/tests/bench/export_decoder.py distilbert/distilgpt2 $(DECODER)
	$(run_python) -m tests.bench.decoder_speed $(DECODER) $(DECODER_FLAGS)
EXTRA_DIST += tests/bench/decoder_speed.py tests/bench/export_decoder.py

# The first run trains the models and compiles one with lleaves, and keeps them in TREES_CACHE.
TREES_CACHE = $(abs_builddir)/bench-trees
check_PROGRAMS += tests/bench/trees_driver
tests_bench_trees_driver_LDADD = $(engine_libraries)
.PHONY: bench-trees
bench-trees: tests/bench/trees_driver$(EXEEXT)
	$(run_python) -m tests.bench.trees $(TREES_CACHE)

EXTRA_DIST += tests/bench/trees.py
EXTRA_DIST += tests/bench/chart.py tests/bench/engines.py tests/bench/entrants.py \
	tests/bench/report.py tests/bench/requirements.txt tests/bench/results.py \
	tests/bench/text_peers.py tests/bench/text_speed.py
