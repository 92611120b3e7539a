"""Softmax and the other normalisations."""

import itertools
from typing import Any

import numpy as np
import pytest

from tests.integration.ops.single import applied
from tests.support import (
    Array,
    Case,
    Quant,
    check,
    covers,
    quantise,
    random_quant,
    random_shape,
    random_tensor,
    refusal,
)

SOFTMAX_OUTPUTS = [
    ("FP32", "FP32", None),
    ("UINT8", "UINT8", Quant(1 / 256, 0)),
    ("INT8", "INT8", Quant(1 / 256, -128)),
    ("INT8", "INT16", Quant(1 / 65536, -32768)),
    ("INT16", "INT16", Quant(1 / 32768, 0)),
]
LENGTHS = [1, 2, 7, 12, 21, 64, 130, 1001]


def lines_of(rng: np.random.Generator, length: int, dtype: str) -> Array:
    shape = [*random_shape(rng, (0, 3), high=6 if length < 30 else 2), length]
    return random_tensor(rng, shape, dtype, *([-9, 9] if dtype == "FP32" else []))


@covers("SOFTMAX", "FP32 UINT8 INT8 INT16")
@covers("LOG_SOFTMAX L2_NORMALIZATION", "FP32 UINT8 INT8")
@covers("LOCAL_RESPONSE_NORMALIZATION", "FP32")
def test_against_litert(rng: np.random.Generator) -> None:
    cases = []
    for (dtype, output, output_quant), length in itertools.product(SOFTMAX_OUTPUTS, LENGTHS):
        x, quant = lines_of(rng, length, dtype), random_quant(rng, dtype, rng.choice([8, 40]))
        beta = float(rng.choice([1, rng.uniform(0.5, 2)]))
        cases.append(
            Case(applied("SOFTMAX", x, x_quant=quant, dtype=output, quant=output_quant, beta=beta))
        )
    for (dtype, middle), length in itertools.product(
        [("FP32", 0), ("UINT8", 128), ("INT8", 0)], LENGTHS
    ):
        x, quant = lines_of(rng, length, dtype), random_quant(rng, dtype, rng.choice([4, 40]))
        m = applied("LOG_SOFTMAX", x, x_quant=quant, quant=quant and Quant(1 / 16, middle + 127))
        cases.append(Case(m, steps=0))
        m = applied("L2_NORMALIZATION", x, x_quant=quant, quant=quant and Quant(1 / 128, middle))
        cases.append(Case(m, steps=0))
    cases.append(Case(applied("L2_NORMALIZATION", np.array([[0, 0], [1e-8, 0]], "f4"))))
    cases.append(Case(applied("SOFTMAX", np.array([[-np.inf, 1e30, 1e30]], "f4"), beta=1.0)))
    for radius, bias, beta in (0, 1, 0.5), (2, 2, 0.75), (5, 0, 1), (99, 0.1, 0.3):
        x = random_tensor(rng, [*random_shape(rng, 3, high=3), rng.integers(1, 50)])
        options = {"radius": radius, "bias": bias, "alpha": rng.uniform(0.1, 2), "beta": beta}
        m = applied("LOCAL_RESPONSE_NORMALIZATION", x, **options)
        cases.append(Case(m, kernels="optimised"))  # The reference drops the last neighbour.
    check(cases)


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def test_any_axis(rng: np.random.Generator) -> None:
    cases = []
    for shape, axis in ([5, 3, 37], 0), ([2, 21, 6, 7], 1), ([3, 300, 2], -2):
        x = random_tensor(rng, shape, "FP32", -9, 9)
        real = x.astype(float)
        windows = np.subtract.outer(range(shape[axis]), range(shape[axis]))
        squares = np.moveaxis(
            np.moveaxis(real**2, axis, -1) @ ((windows >= -1) & (windows <= 2)), -1, axis
        )
        for op, y, options in (
            ("SOFTMAX", softmax(real, axis), {}),
            ("LOG_SOFTMAX", np.log(softmax(real, axis)), {}),
            ("L2_NORMALIZATION", real / np.linalg.norm(real, axis=axis, keepdims=True), {}),
            ("LOCAL_RESPONSE_NORMALIZATION", real / np.sqrt(1 + squares), {"size": 4}),
        ):
            m = applied(op, x, suffix=".json", axis=axis, **options)
            cases.append(Case(m, expected=[y.astype("f4")]))
        x, output = random_tensor(rng, shape, "UINT8"), Quant(1 / 256)
        y = quantise(softmax(x * 0.1, axis), "UINT8", output)
        m = applied("SOFTMAX", x, x_quant=Quant(0.1), suffix=".json", quant=output, axis=axis)
        cases.append(Case(m, expected=[y], exact_steps=1))
    # LiteRT's reference aborts on sums as large as this one.
    x, output = np.zeros([1, 5000], "i1"), Quant(1 / 65536, -32768)
    m = applied("SOFTMAX", x, x_quant=Quant(0.1), dtype="INT16", quant=output, beta=1.0)
    cases.append(Case(m, expected=[quantise(x + 1 / 5000, "INT16", output)]))
    check(cases)


def standardised(
    x: Array, axes: int | tuple[int, ...], epsilon: float, centre: bool = True
) -> Array:
    x = x.astype(float)
    x -= x.mean(axes, keepdims=True) * centre
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


@covers("LAYER_NORM RMS_NORM INSTANCE_NORM", "FP32", "NumPy")
def test_layer_and_instance_norms(rng: np.random.Generator) -> None:
    cases = []

    def add(op: str, x: Array, y: Array, *features: Any, suffix: str, **options: Any) -> None:
        m = applied(op, x, *features, suffix=suffix, epsilon=0.01, **options)
        cases.append(Case(m, expected=[y.astype("f4")], atol=1e-5))

    for length in LENGTHS:
        x = lines_of(rng, length, "FP32")
        axis = int(rng.integers(-x.ndim, 0))
        scale, bias = random_tensor(rng, [2, *x.shape[axis:]])
        y = standardised(x, tuple(range(axis, 0)), 0.01) * scale
        add("LAYER_NORM", x, y + bias, scale, bias, suffix=".json", axis=axis)
        add("LAYER_NORM", x, y, scale, suffix=".json", axis=axis)
        scale = random_tensor(rng, [rng.choice([1, length])])
        add("RMS_NORM", x, standardised(x, -1, 0.01, False) * scale, scale, suffix=".circle")
    for channels in 1, 3, 16, 35:
        x = random_tensor(rng, [2, *random_shape(rng, 2, high=20), channels])
        scale, bias = (
            random_tensor(rng, [channels]),
            random_tensor(rng, [rng.choice([1, channels])]),
        )
        y = standardised(x, (1, 2), 0.01) * scale + bias
        add(
            "INSTANCE_NORM",
            x,
            y.clip(0),
            scale,
            bias,
            suffix=".circle",
            fused_activation_function="RELU",
        )
        x, y = (array.transpose(0, 3, 1, 2) for array in (x, y))
        add("INSTANCE_NORM", x, y, scale, bias, suffix=".json", axis=1)
        x, y = (array.reshape(2, channels, -1) for array in (x, y))
        add("INSTANCE_NORM", x, y, scale, bias, suffix=".circle")
    # A large mean must not cancel the variance away.
    x = np.array([[4095, 4097] * 32], "f4")
    add("LAYER_NORM", x, standardised(x, -1, 0.01), suffix=".json")
    check(cases)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("SOFTMAX", "i1", "0.00390625 and -128"),
        ("SOFTMAX", "i2", "3.05176e-05 and 0"),
        ("LOG_SOFTMAX", "u1", "0.0625 and 255"),
        ("L2_NORMALIZATION", "u1", "0.0078125 and 128"),
    ],
)
def test_fixed_output_scales(op: str, dtype: str, expected: str) -> None:
    m = applied(op, np.zeros([1, 4], dtype), x_quant=Quant(0.5), output_name="scores")
    assert f"'scores' has scale 0.5 and zero point 0; expected {expected}" in refusal(m)


def test_a_scale_must_fit_the_features() -> None:
    m = applied("LAYER_NORM", np.zeros([2, 4], "f4"), np.ones(3, "f4"), suffix=".json")
    assert "has 3 values; expected 1 or 4" in refusal(m)
