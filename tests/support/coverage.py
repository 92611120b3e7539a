"""How a test says what it proves. docs/operators.md and the coverage check are made from this."""

from collections.abc import Iterable

import pytest

from tests.support.dtypes import DType, type_name


def covers(
    operators: str | Iterable[str], types: str | Iterable[DType], oracle: str = "LiteRT"
) -> pytest.MarkDecorator:
    """Marks a test, or a pytest.param, as comparing each operator in each type with the oracle.

    Lists may be words separated by spaces. Beside element types there are "INT4" (weights) and
    "HYBRID" (float activations with integer weights). `oracle` is "LiteRT", "NumPy" or "ONNX
    Runtime". A test may have several of these marks.
    """
    names = operators.split() if isinstance(operators, str) else list(operators)
    kinds = types.split() if isinstance(types, str) else list(types)
    return pytest.mark.covers(operators=names, types=[type_name(t) for t in kinds], oracle=oracle)
