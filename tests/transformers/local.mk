# PyTorch is large, so it gets an environment of its own, unless PYTHON_WITH_TORCH names a Python
# that has requirements.txt of this folder. The first run downloads 3.2 GB of models.
# Published vision models are tried on the photos in $TENSORD_TEST_MODELS/photos.
transformers_folder = $(abs_builddir)/transformers
transformers_source = $(abs_srcdir)/tests/transformers
PYTHON_WITH_TORCH = $(transformers_folder)/env/bin/python3

$(transformers_folder)/env/bin/python3:
	python3 -m venv $(transformers_folder)/env
	$@ -m pip install --quiet -r $(transformers_source)/requirements.txt || { rm $@; exit 1; }

# These go before that Python's own packages: pytest, what exports to ONNX, and a transformers that
# has Nomic BERT.
$(transformers_folder)/pytest $(transformers_folder)/exporters $(transformers_folder)/newer:
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target $@ \
		-r $(transformers_source)/requirements-$(@F).txt

run_transformers = cd $(abs_srcdir) && PYTHONDONTWRITEBYTECODE=1 HF_HUB_DISABLE_TELEMETRY=1 \
	TENSORD_BUILD=$(abs_builddir) \
	PYTHONPATH=$(transformers_folder)/pytest:$(transformers_folder)/exporters$$newer \
	$(PYTHON_WITH_TORCH) -m pytest -q --noconftest

.PHONY: check-sound check-transformers
check-sound: tensord $(PYTHON_WITH_TORCH) $(transformers_folder)/pytest
	newer=; $(run_transformers) tests/transformers/test_sound_files.py

check-transformers: tensord tests/tools/run_text $(PYTHON_WITH_TORCH) $(transformers_folder)/pytest \
		$(transformers_folder)/exporters $(transformers_folder)/newer
	newer=; $(run_transformers) tests/transformers -k 'not nomic'
	newer=:$(transformers_folder)/newer; $(run_transformers) tests/transformers \
		-k 'nomic or modernbert or test_exports or (test_vision and (test_small or saved))'

EXTRA_DIST += tests/transformers/requirements.txt tests/transformers/requirements-newer.txt \
	tests/transformers/requirements-exporters.txt tests/transformers/test_exports.py \
	tests/transformers/requirements-pytest.txt tests/transformers/test_transformers.py \
	tests/transformers/test_sound_files.py tests/transformers/test_vision.py
