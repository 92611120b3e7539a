"""How a test says what it proves. docs/operators.md and the coverage check are made from this."""

from collections.abc import Iterable

import pytest

from tests.support.dtypes import NARROW_BITS, DType, type_name
from tests.support.model import Model

# Each operator and type that `check` has compared during the current test.
compared: set[tuple[str, str]] = set()


def covers(
    operators: str | Iterable[str], types: str | Iterable[DType], oracle: str = "LiteRT"
) -> pytest.MarkDecorator:
    """Marks a test, or a pytest.param, as comparing each operator in each type with the oracle.

    Lists may be words separated by spaces. Beside element types there are "INT4" (weights),
    "HYBRID" (float activations with integer weights) and "NONE" (no operands). `oracle` is
    "LiteRT", "NumPy" or "ONNX Runtime". A test may have several of these marks. If it uses `check`,
    it fails unless its cases bear them out.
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


def record(model: Model) -> None:
    for subgraph in model.subgraphs:
        for node in subgraph.nodes:
            types = {tensor.type for tensor in [*node.inputs, *node.outputs] if tensor}
            if "FP32" in types and types & {"INT8", "UINT8", *NARROW_BITS}:
                types.add("HYBRID")
            compared.update((node.op, kind) for kind in types or ["NONE"])
