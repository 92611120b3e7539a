"""Clip with bounds that are missing, infinite or reversed, against ONNX Runtime."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.support import Server
from tests.support.onnx_graphs import Graph

VALUES = [np.inf, -np.inf, np.nan, -3, 0, 0.5, 7]
BOUNDS = [None, -np.inf, 0.0, 6.0, np.inf]


@pytest.mark.parametrize(
    ("opset", "dtype"), [(6, "f4"), (11, "f4"), (11, "f2"), (13, "f4"), (13, "f2"), (13, "f8")]
)
def test_bounds(serve: Callable[..., Server], tmp_path: Path, opset: int, dtype: str) -> None:
    g = Graph(opset)
    x, cases = g.input(np.array(VALUES * 5, dtype)), []
    for pair in itertools.product(BOUNDS, BOUNDS):
        if opset < 11 and None not in pair and pair[0] > pair[1]:
            continue  # ONNX Runtime refuses these.
        for give in [g.constant, g.input] if opset >= 11 else [None]:
            if give:
                bounds = ["" if bound is None else give(np.array(bound, dtype)) for bound in pair]
                g.output(g.op("Clip", x, *bounds))
            elif pair[0] != np.inf and pair[1] != -np.inf:
                g.output(g.op("Clip", x, min=pair[0], max=pair[1]))
            else:
                continue
            cases.append(pair)
    answers = serve(g.save(tmp_path / "m.onnx")).infer("m", g.feed)
    for pair, ours, theirs in zip(cases, answers, g.expected(), strict=True):
        np.testing.assert_array_equal(ours, theirs, str(pair), strict=True)
