"""Builds a model of one operator."""

from typing import Any

from tests.support import Array, Model, Quant


def applied(
    op: str,
    x: Array,
    *constants: Any,
    x_quant: Quant | None = None,
    suffix: str = ".tflite",
    **options: Any,
) -> Model:
    """`x` is the only input; `options` are as for `Model.op`."""
    m = Model(suffix)
    m.output(m.op(op, m.input(x, x_quant), *constants, **options))
    return m
