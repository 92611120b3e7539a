"""How a test says what it proves. docs/operators.md and the coverage check are made from this."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

import pytest

from tests.support.dtypes import NARROW_BITS, DType, type_name
from tests.support.model import Model
from tests.support.server import tool

# Each operator and type that the current test claims, and has not yet been seen to run.
unproven: set[tuple[str, str]] = set()


def covers(
    operators: str | Iterable[str], types: str | Iterable[DType], oracle: str = "LiteRT"
) -> pytest.MarkDecorator:
    """Marks a test, or a pytest.param, as comparing each operator in each type with the oracle.

    Lists may be words separated by spaces. Beside element types there are "INT4" (weights),
    "HYBRID" (float activations with integer weights) and "NONE" (no operands). `oracle` is
    "LiteRT", "NumPy" or "ONNX Runtime". A test may have several of these marks. It fails unless the
    models that it has passed to `check` or to `record` bear them out, and may not be skipped.
    """
    names = operators.split() if isinstance(operators, str) else list(operators)
    kinds = types.split() if isinstance(types, str) else list(types)
    return pytest.mark.covers(operators=names, types=[type_name(t) for t in kinds], oracle=oracle)


def claims(item: pytest.Item) -> set[tuple[str, str, str]]:
    """Each operator, type and oracle in a test's marks."""
    return {
        (operator, kind, mark.kwargs["oracle"])
        for mark in item.iter_markers("covers")
        for operator in mark.kwargs["operators"]
        for kind in mark.kwargs["types"]
    }


def record(files: Iterable[Path]) -> None:
    """For models that tensord has answered rightly. Their operators are those that it reads."""
    if not unproven:
        return
    report = subprocess.check_output([tool("read_operators"), *files], text=True)
    for operator, *types in map(str.split, set(report.splitlines())):
        if "FP32" in types and {"INT8", "UINT8"} & {*types}:
            types.append("HYBRID")
        unproven.difference_update((operator, kind) for kind in types or ["NONE"])


def record_narrow_weights(model: Model, file: Path) -> None:
    """tensord widens these as it reads them, so only the model's description shows their type."""
    pairs = unproven & {
        (node.op, tensor.type)
        for subgraph in model.subgraphs
        for node in subgraph.nodes
        for tensor in node.inputs
        if tensor and tensor.type in NARROW_BITS
    }
    if pairs:
        operators = subprocess.check_output([tool("read_operators"), file], text=True).split()
        unproven.difference_update(pair for pair in pairs if pair[0] in operators)
