"""ONNX's own node test cases, taken from the onnx package and run through the server."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from tests import support
from tests.support import Array, Server, coverage, covers
from tests.support.oracle import difference
from tests.support.server import ROOT

MANUAL = (ROOT / "docs" / "onnx.md").read_text()
OUR_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}

# Cases of listed operators that do not pass. docs/onnx.md gives the reasons.
EXCEPTIONS = re.compile(
    "test_(training_dropout.*"
    "|logsoftmax_small_log_probability_.*_expanded(_ver18)?"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|scan_sum)"
)


def listed_operators() -> set[str]:
    section = MANUAL.split("\n## Operators\n")[1].split("\nIn the domain")[0]
    rows = re.findall(r"^\| [A-Z][a-z ]+ \| (.*) \|$", section, re.MULTILINE)[1:]
    return {name for row in rows for name in row.split(", ")}


def operators_of(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def as_array(value: Any) -> Array:
    array = np.asarray(
        onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    )
    return support.strings(array) if array.dtype.kind in "OUS" else array


def fault_in(server: Server, case: TestCase) -> str | None:
    for inputs, outputs in case.data_sets:
        names = (port.name for port in case.model.graph.input)
        try:
            answers = server.infer(case.name, dict(zip(names, map(as_array, inputs), strict=True)))
        except support.RequestError as error:
            return str(error)
        for answer, expected in zip(answers, map(as_array, outputs), strict=True):
            # As in ONNX's own runner: integers are exact, and BF16 gets two last places.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            tolerance = (rtol, case.atol) if "float" in expected.dtype.name else ()
            if fault := difference(answer, expected, *tolerance):
                return fault
    return None


@pytest.fixture(scope="module")
def cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose as they are made.
        every = load_model_tests(kind="node")
    return [
        case
        for case in every
        if all(
            port.type.tensor_type.elem_type in OUR_TYPES
            for port in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


@covers("ONNX_POOL ONNX_GRID_SAMPLE ONNX_DYNAMIC_QUANTIZE_LINEAR", "FP32", oracle="NumPy")
@covers("ONNX_LOOP", "INT64", oracle="NumPy")
def test_every_listed_operator_passes_its_cases(cases: list[TestCase], tmp_path: Path) -> None:
    listed = listed_operators()
    tried = [case for case in cases if set(operators_of(case.model.graph)) <= listed]
    for case in tried:
        onnx.save(case.model, tmp_path / f"{case.name}.onnx")
    with support.serve(tmp_path, "--log-level", "error", wait_for="/v2/health/live") as server:
        index = server.settled_index(len(tried))
        faults = {c.name: index[c.name].get("reason") or fault_in(server, c) for c in tried}
    assert not {name: why for name, why in faults.items() if why and not EXCEPTIONS.fullmatch(name)}

    passed = [case for case in tried if not faults[case.name]]
    coverage.record(tmp_path / f"{case.name}.onnx" for case in passed)
    assert len(listed) >= 130
    assert len(passed) >= 0.85 * len(cases)
    assert listed <= {op for case in passed for op in operators_of(case.model.graph)}
    # The cases that are excepted may pass or fail by chance, so they are not counted.
    count = sum(not EXCEPTIONS.fullmatch(case.name) for case in passed)
    claim = f"{len(listed)} operators pass {count:,} of the {len(cases):,}"
    assert claim in " ".join(MANUAL.split())


def test_the_manual_names_every_operator_that_is_left_out(cases: list[TestCase]) -> None:
    used = {op for case in cases for op in operators_of(case.model.graph)}
    left_out = MANUAL.split("\nIn the domain")[1]
    missing = {op.rpartition(".")[0] or op for op in used - listed_operators()}
    assert not {name for name in missing if not re.search(rf"\b{name}\b", left_out)}
