"""ONNX's own node test cases, taken from the onnx package and run through the server."""

import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from tests import support
from tests.support import Array, Server, coverage, covers
from tests.support.onnx_agreement import as_sent
from tests.support.onnx_graphs import session
from tests.support.oracle import difference
from tests.support.server import ROOT

MANUAL = (ROOT / "docs" / "onnx.md").read_text()
OUR_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}

# ONNX Runtime passes these, and they stay out: they train.
TRAINING = re.compile("test_training_dropout.*")
# Cases of listed operators that do not pass. docs/onnx.md gives the reasons.
EXCEPTIONS = re.compile(
    "test_(training_dropout.*"
    "|logsoftmax_small_log_probability_.*_expanded(_ver18)?"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|dft_inverse(_opset19)?)"
)

Answerer = Callable[[dict[str, Array]], list[Array]]


def listed_operators() -> set[str]:
    section = MANUAL.split("\n## Operators\n")[1].split("\nThese have no node case")[0]
    rows = re.findall(r"^\| [A-Z][a-z ]+ \| (.*) \|$", section, re.MULTILINE)[1:]
    return {name for row in rows for name in row.split(", ")}


def operators_of(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def as_array(value: Any) -> Array:
    return np.asarray(
        onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    )


def fault_in(answer: Answerer, case: TestCase) -> str | None:
    for inputs, outputs in case.data_sets:
        names = (port.name for port in case.model.graph.input)
        answers = answer(dict(zip(names, map(as_array, inputs), strict=True)))
        for ours, expected in zip(answers, map(as_array, outputs), strict=True):
            # As in ONNX's own runner: integers are exact, and BF16 gets two last places.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            tolerance = (rtol, case.atol) if "float" in expected.dtype.name else ()
            if fault := difference(as_sent(ours), as_sent(expected), *tolerance):
                return fault
    return None


def our_fault(server: Server, case: TestCase) -> str | None:
    try:
        return fault_in(
            lambda feed: server.infer(case.name, {k: as_sent(x) for k, x in feed.items()}), case
        )
    except support.RequestError as error:
        return str(error)


def passes_in_onnx_runtime(case: TestCase) -> bool:
    """It cannot take BF16 from NumPy, so a case of that type counts as passed once it loads."""
    ports = [*case.model.graph.input, *case.model.graph.output]
    try:
        peer = session(case.model.SerializeToString())
        if any(port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for port in ports):
            return True
        return not fault_in(lambda feed: peer.run(None, feed), case)
    except Exception:  # Its errors share no other base.
        return False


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


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("node-cases")


@pytest.fixture(scope="module")
def faults(cases: list[TestCase], folder: Path) -> dict[str, str | None]:
    for case in cases:
        onnx.save(case.model, folder / f"{case.name}.onnx")
    with support.serve(folder, "--log-level", "error", wait_for="/v2/health/live") as server:
        index = server.settled_index(len(cases))
        return {c.name: index[c.name].get("reason") or our_fault(server, c) for c in cases}


def assert_none_fail(names: list[str], faults: dict[str, str | None]) -> None:
    failed = [f"{name}: {faults[name]}" for name in names if faults[name]]
    assert not failed, "\n".join(failed)


def test_every_case_that_onnx_runtime_passes_passes(
    cases: list[TestCase], faults: dict[str, str | None]
) -> None:
    theirs = [case.name for case in cases if passes_in_onnx_runtime(case)]
    assert len(theirs) > len(cases) / 2
    assert_none_fail([name for name in theirs if not TRAINING.fullmatch(name)], faults)


@covers("ONNX_POOL ONNX_GRID_SAMPLE ONNX_DYNAMIC_QUANTIZE_LINEAR", "FP32", oracle="NumPy")
@covers("ONNX_LOOP", "INT64", oracle="NumPy")
def test_every_listed_operator_passes_its_cases(
    cases: list[TestCase], faults: dict[str, str | None], folder: Path
) -> None:
    listed = listed_operators()
    tried = [case for case in cases if set(operators_of(case.model.graph)) <= listed]
    assert_none_fail([case.name for case in tried if not EXCEPTIONS.fullmatch(case.name)], faults)

    passed = [case for case in tried if not faults[case.name]]
    coverage.record(folder / f"{case.name}.onnx" for case in passed)
    assert len(listed) >= 130
    assert len(passed) >= 0.85 * len(cases)
    assert listed <= {op for case in passed for op in operators_of(case.model.graph)}
    # The cases that are excepted may pass or fail by chance, so they are not counted.
    count = sum(not EXCEPTIONS.fullmatch(case.name) for case in passed)
    claim = f"{len(listed)} operators pass {count:,} of the {len(cases):,}"
    assert claim in " ".join(MANUAL.split())


def test_the_manual_names_every_operator_that_is_left_out(cases: list[TestCase]) -> None:
    used = {op for case in cases for op in operators_of(case.model.graph)}
    left_out = MANUAL.split("\nThese have no node case")[1]
    missing = {op.rpartition(".")[0] or op for op in used - listed_operators()}
    assert not {name for name in missing if not re.search(rf"\b{name}\b", left_out)}
