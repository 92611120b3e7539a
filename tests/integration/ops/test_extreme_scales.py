"""A file may hold any scales. No oracle is defined on absurd ones, but every tier must agree."""

from pathlib import Path

import numpy as np
import pytest
from numpy.random import Generator

from tests.support import Model, Quant, numpy_type, random_tensor, serve
from tests.support.elementwise import QUANTISED

UNARY = "QUANTIZE RELU6 LEAKY_RELU ABS SQRT RSQRT LOG EXP HARD_SWISH LOGISTIC TANH"
BINARY = "ADD SUB MUL DIV PRELU SQUARED_DIFFERENCE EQUAL"
SCALES = (1e-45, 1e-30, 1e-9, 2**-15, 0.02, 1, 3e4, 1e12, 3e38)


def extreme_model(rng: Generator) -> Model:
    def quant(dtype: str, symmetric: bool) -> Quant:
        limits = np.iinfo(numpy_type(dtype))
        return Quant(rng.choice(SCALES), 0 if symmetric else rng.choice([limits.min, limits.max]))

    m = Model()
    for dtype in QUANTISED.split() * 8:
        for op in [*UNARY.split(), *BINARY.split()]:
            if (op, dtype) == ("SQUARED_DIFFERENCE", "INT16"):
                continue
            is_fixed = op in ("LOGISTIC", "TANH")
            operands = [
                m.input(random_tensor(rng, [70], dtype), quant(dtype, is_fixed))
                for _ in range(2 if op in BINARY.split() else 1)
            ]
            output = (
                Quant(2**-15 if dtype == "INT16" else 2**-8) if is_fixed else quant(dtype, False)
            )
            options = {"dtype": "BOOL"} if op == "EQUAL" else {"quant": output}
            m.output(m.op(op, *operands, **options))
    return m


@pytest.mark.parametrize("arguments", [(), ("--exact",)])
def test_extreme_scales_give_the_same_bits_on_every_tier(
    rng: Generator, tmp_path: Path, arguments: tuple
) -> None:
    m = extreme_model(rng)
    path = m.save(tmp_path / "extreme.tflite")
    answers = []
    for env in {}, {"TENSORD_CPU": "c"}:
        with serve(path, *arguments, env=env) as server:
            answers.append(server.infer(path.stem, [x.example for x in m.inputs]))
    for node, best, portable in zip(m.nodes, *answers, strict=True):
        np.testing.assert_array_equal(best, portable, node.op)
