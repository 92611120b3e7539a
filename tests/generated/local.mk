# For example: make check-generated COUNT=2000 SEED=7, or GRAPH=onnx-17 to repeat and save one.
.PHONY: check-generated
check-generated: all check-tools
	$(run_python) -m tests.generated $${COUNT:+--count $$COUNT} $${SEED:+--seed $$SEED} \
		$${GRAPH:+--graph $$GRAPH} --save $(abs_builddir)/generated

EXTRA_DIST += tests/generated
