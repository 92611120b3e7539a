# The first run exports DETR, a download of 170 MB, in the environment of check-transformers. It is
# tried on the photos in $TENSORD_TEST_MODELS/photos.
detr_folder = $(abs_builddir)/detr

$(detr_folder)/expected.json: $(abs_srcdir)/tests/detr/export.py
	$(MAKE) $(AM_MAKEFLAGS) $(PYTHON_WITH_TORCH)
	HF_HUB_DISABLE_TELEMETRY=1 $(PYTHON_WITH_TORCH) $(abs_srcdir)/tests/detr/export.py \
		$(detr_folder) "$${TENSORD_TEST_MODELS:?}/photos"

.PHONY: check-detr
check-detr: tensord $(detr_folder)/expected.json
	export TENSORD_TEST_DETR=$(detr_folder); $(run_pytest) -s tests/detr

EXTRA_DIST += tests/detr/export.py tests/detr/test_detr.py
