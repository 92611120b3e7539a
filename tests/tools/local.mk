# Programs that the integration tests run.
check_PROGRAMS += tests/tools/damage_model tests/tools/list_operators tests/tools/read_operators
tests_tools_damage_model_LDADD = $(engine_libraries)
tests_tools_list_operators_LDADD = $(engine_libraries)
tests_tools_read_operators_LDADD = $(engine_libraries)
check_PROGRAMS += tests/tools/run_text
tests_tools_run_text_LDADD = $(media_libraries) $(engine_libraries)

.PHONY: operator-manual check-keras
operator-manual: tests/tools/list_operators
	$(run_python) -m tests.tools.operator_manual

# TensorFlow is large and pins other versions, so it gets an environment of its own. That and the
# converted models stay in the build folder for the next run.
KERAS_ENV = $(abs_builddir)/keras/env
KERAS_MODELS = $(abs_builddir)/keras/models
$(KERAS_ENV)/bin/tflite_convert:
	python3 -m venv $(KERAS_ENV)
	$(KERAS_ENV)/bin/pip install --quiet tensorflow-cpu==2.22.0 keras==3.16.0
	touch $@

check-keras: all check-tools $(KERAS_ENV)/bin/tflite_convert
	TF_CPP_MIN_LOG_LEVEL=2 $(KERAS_ENV)/bin/python $(srcdir)/tests/tools/convert_keras.py \
		$(KERAS_MODELS)
	$(run_python) -m tests.tools.compare_models $(KERAS_MODELS)/*.tflite

EXTRA_DIST += tests/tools/compare_models.py tests/tools/convert_keras.py \
	tests/tools/operator_manual.py tests/tools/text_driver.py

# Downloads 200 MB on the first run.
ONNX_MODELS = $(abs_builddir)/onnx-models
.PHONY: onnx-models check-onnx-models check-onnx-tools check-kokoro check-minilm
onnx-models:
	$(run_python) scripts/onnx_models.py $(ONNX_MODELS)

check-onnx-models: all check-tools onnx-models
	export TENSORD_TEST_ONNX_MODELS=$(ONNX_MODELS); \
		$(run_pytest) -s tests/integration/formats/test_onnx_real_models.py

check-onnx-tools: all onnx-models
	export TENSORD_TEST_ONNX_MODELS=$(ONNX_MODELS); \
		$(run_pytest) -s tests/integration/formats/test_onnx_tools.py -k published

# Downloads 330 MB on the first run.
check-kokoro: all
	export TENSORD_TEST_KOKORO=$(abs_builddir)/kokoro.onnx; \
		$(run_pytest) -s tests/integration/formats/test_onnx_kokoro.py

# The part of check-onnx-models which CI runs, and the same model through the text routes.
# Downloads 205 MB.
check-minilm: all check-tools
	$(run_python) scripts/onnx_models.py $(ONNX_MODELS) minilm
	export TENSORD_TEST_ONNX_MODELS=$(ONNX_MODELS); \
		$(run_pytest) -s tests/integration/formats/test_onnx_real_models.py \
		-k 'minilm_fp32 or quantised_minilm'
	$(run_pytest) tests/hub/test_minilm.py

EXTRA_DIST += tests/hub/test_minilm.py

check_PROGRAMS += tests/tools/tokenise
tests_tools_tokenise_LDADD = $(media_libraries) $(engine_libraries)

.PHONY: unicode-corrections
unicode-corrections:
	$(run_python) -m tests.tools.unicode_corrections

EXTRA_DIST += tests/tools/unicode_corrections.py

# Both download 30 MB of published tokenisers on the first run.
.PHONY: check-tokenisers bench-tokenisers
check-tokenisers: check-tools tests/tools/tokenise$(EXEEXT)
	$(run_pytest) $(PYTEST_FLAGS) tests/hub/test_tokenisers.py

bench-tokenisers: check-tools tests/tools/tokenise$(EXEEXT)
	$(run_python) -m tests.bench.tokeniser_speed

EXTRA_DIST += tests/bench/tokeniser_speed.py tests/hub/test_tokenisers.py
