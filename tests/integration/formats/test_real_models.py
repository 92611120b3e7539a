"""Published models, from the folder that TENSORD_TEST_MODELS names."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support import Serve, numpy_type, random_tensor, refusal, run_litert
from tests.support.tflite import serialise
from tests.support.whole_models import Reference


def test_models_agree_with_litert_and_across_modes(
    real_models: Path, serve: Serve, rng: np.random.Generator
) -> None:
    paths = sorted(real_models.glob("*.tflite"))
    assert paths
    default, exact = serve(*paths), serve(*paths, "--exact")
    plain = serve(*paths, "--disable-passes", "all", env={"TENSORD_CPU": "c"})
    faults = {}
    for path in paths:
        reference = Reference.of(path, 1 if path.stat().st_size > 1e6 else 3, rng)
        answer = reference.ask(default)
        faults[path.stem] = reference.fault(answer, exact=False)
        faults[path.stem, "exact"] = reference.fault(reference.ask(exact), exact=True)
        if reference.is_integer and all(output.dtype.kind in "iu" for output in answer):
            is_same = all(map(np.array_equal, answer, reference.ask(plain)))
            faults[path.stem, "plain"] = None if is_same else "other bits in C with no passes"
    assert not {name: fault for name, fault in faults.items() if fault}


def test_a_circle_model_equals_its_tflite_twin(
    real_models: Path, serve: Serve, rng: np.random.Generator
) -> None:
    name = "speech_recognition_fp32"
    twin = real_models / f"{name}.tflite"
    x = [random_tensor(rng, [1, 1960])]
    (answer,) = serve(real_models / "circle" / f"{name}.circle").infer(name, x)
    np.testing.assert_array_equal(answer, serve(twin).infer(name, x)[0])
    np.testing.assert_allclose(answer, run_litert(twin, x)[0], rtol=1e-4, atol=1e-6)


def test_circle_samples_give_what_litert_gives(
    real_models: Path, serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    """They use only what the two schemas share, so LiteRT runs them once they are relabelled."""
    names = ["sample_circle_plus", "sample_model_explorer", "sample_test_onnx"]
    server = serve(*(real_models / "circle" / f"{name}.circle" for name in names))
    for name in names:
        file = schema.ModelT.InitFromPackedBuf(
            (real_models / "circle" / f"{name}.circle").read_bytes()
        )
        file.version = 3
        (tmp_path / "twin.tflite").write_bytes(serialise(file))
        inputs = [
            random_tensor(rng, np.abs(port["shape"]), numpy_type(port["datatype"]), low=0)
            for port in server.metadata(name)["inputs"]
        ]
        expected = run_litert(tmp_path / "twin.tflite", inputs, "optimised")
        for actual, wanted in zip(server.infer(name, inputs), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def test_a_circle_model_is_refused_with_its_custom_operator(real_models: Path) -> None:
    assert "BatchMatMulV2" in refusal(real_models / "circle" / "sample_while.circle")
