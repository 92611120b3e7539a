"""Kokoro, a speech model, against ONNX Runtime. `make check-kokoro` fetches and runs it.

It takes the sine of a phase of thousands of radians, and then the phase of that signal's spectrum,
which jumps by 2 pi wherever rounding changes a sign. No two runs that round differently give the
same samples, so the model is cut at those two places and each part is compared on equal inputs.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from scripts.onnx_models import fetch
from tests.support import Array, Serve
from tests.support.onnx_graphs import session

GENERATOR = "/decoder/decoder/generator/"
PHASE = GENERATOR + "m_source/l_sin_gen/Resize_1_output_0"
SPECTRUM = GENERATOR + "STFT_output_0"


def distance(a: Array, b: Array) -> float:
    return float(np.linalg.norm(a.astype("f8") - b) / np.linalg.norm(b))


def test_each_part_agrees_and_the_whole_is_chaotic(serve: Serve, tmp_path: Path) -> None:
    path = os.environ.get("TENSORD_TEST_KOKORO")
    if not path:
        pytest.skip("needs downloads: run `make check-kokoro`")
    model = onnx.load(fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", Path(path)))
    cuts = {PHASE: ("phase", 3), SPECTRUM: ("spectrum", 4)}
    for name in cuts:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    feed = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.float32(np.random.default_rng(0).normal(0, 0.1, (1, 256))),
        "speed": np.float32([1.5]),
    }
    oracle = session(model.SerializeToString())
    expected = oracle.run(None, feed)
    nudged = oracle.run(None, feed | {"style": np.nextafter(feed["style"], np.float32(np.inf))})

    for node in model.graph.node:
        node.input[:] = [cuts[name][0] if name in cuts else name for name in node.input]
    for (name, rank), value in zip(cuts.values(), expected[1:], strict=True):
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [None] * rank))
        feed[name] = value
    onnx.save(model, tmp_path / "parts.onnx")
    ours = serve(tmp_path / "parts.onnx").infer("parts", feed)

    for i, name in enumerate(["samples", "phase", "spectrum"]):
        gap, their_own = distance(ours[i], expected[i]), distance(nudged[i], expected[i])
        print(f"{name}: {gap:.1e}; ONNX Runtime from itself, nudged: {their_own:.1e}")
        assert gap < 1e-4
    assert distance(nudged[0], expected[0]) > 0.01
