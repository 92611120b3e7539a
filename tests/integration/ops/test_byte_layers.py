"""The short cuts of 8-bit layers, at and beyond the limits within which they are exact. The
portable tier takes none of them, and every mode must give its bits."""

from typing import Any

import numpy as np

from tests.support import Array, Case, Model, Quant, Tensor, check, random_tensor

SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def layer(
    m: Model, x: Tensor, weights: Tensor, bias: Array, quant: Quant, **attributes: Any
) -> Tensor:
    assert x.quant
    assert weights.quant
    biases = m.constant(bias.astype(np.int32), Quant(x.quant.scales * weights.quant.scales))
    op = "DEPTHWISE_CONV_2D" if "depth_multiplier" in attributes else "CONV_2D"
    return m.op(op, x, weights, biases, quant=quant, **SAME | attributes)


def with_odd_channel(rng: np.random.Generator, bias: int, factor: float) -> Case:
    """A rectified layer. The first channel has this bias, and this factor for its sums."""
    m, factors, biases = Model(), np.full(20, 2.0**-8), rng.integers(-9999, 9999, 20)
    factors[0], biases[0] = factor, bias
    x = m.input(random_tensor(rng, [1, 5, 7, 16], "INT8"), Quant(1.0, -128))
    weights = m.constant(random_tensor(rng, [20, 1, 1, 16], "INT8", -127, 127), Quant(factors, 0))
    m.output(layer(m, x, weights, biases, Quant(1.0, -128)))
    return Case(m, label=f"bias {bias}, factor {factor}")


def channels_with_large_biases(rng: np.random.Generator) -> list[Case]:
    biases = 2**23 - 600_000, 2**23, 2**26, 2**28, 2**30, -(2**23), -(2**30) - 2**28
    return [
        *(with_odd_channel(rng, bias, 2.0**-n) for bias in biases for n in (2, 15, 16, 30)),
        with_odd_channel(rng, 2**30, 99 * 2.0**-30),  # Constant.
        with_odd_channel(rng, 2**30, 99.5 * 2.0**-30),  # Not quite.
    ]


def with_outliers(rng: np.random.Generator, zero: int, count: int, shape: list[int]) -> Case:
    """Most weights are near their zero point, as in a trained layer."""
    values = (zero + rng.integers(-40, 40, shape)).clip(0, 255).astype(np.uint8)
    values.flat[rng.integers(0, values.size, count)] = 0 if zero > 128 else 255
    m, is_depthwise = Model(), shape[0] == 1
    x = m.input(random_tensor(rng, [1, 7, 6, shape[3]], "UINT8"), Quant(1.0, 100))
    bias = rng.integers(-999, 999, shape[3 if is_depthwise else 0])
    attributes = {"depth_multiplier": 1} if is_depthwise else {}
    weights, quant = m.constant(values, Quant(1.0, zero)), Quant(500.0, int(rng.choice([0, 120])))
    m.output(layer(m, x, weights, bias, quant, **attributes))
    return Case(m, label=f"{count} outliers from {zero}")


def weights_of_nine_bits(rng: np.random.Generator) -> list[Case]:
    shapes = [8, 3, 3, 3], [90, 1, 1, 42], [1, 3, 3, 104], [1, 5, 5, 24]
    limits = (0, 1), (1, 4), (100, 3), (170, 0), (170, 40), (255, 2)
    return [with_outliers(rng, zero, count, shape) for zero, count in limits for shape in shapes]


def three_by_three(
    x: Array, zero: int, weights: Array, weight_zero: int, **attributes: Any
) -> Case:
    m = Model()
    reach = np.abs(weights.astype(int) - weight_zero).sum(axis=(1, 2, 3)).max()
    scale = 3.0 * reach if np.ptp(weights) == 0 else reach / 8
    operands = m.input(x, Quant(1.0, zero)), m.constant(weights, Quant(1.0, weight_zero))
    m.output(layer(m, *operands, np.arange(len(weights)), Quant(scale, 100), **attributes))
    return Case(m, label=f"3x3 on {x.shape}")


def winograd_tiles(rng: np.random.Generator) -> list[Case]:
    signed = random_tensor(rng, [2, 19, 23, 65], "INT8")
    weights = random_tensor(rng, [121, 3, 3, 65], "INT8", -127, 127)
    unsigned = random_tensor(rng, [1, 16, 12, 64], "UINT8")
    cases = [
        three_by_three(signed, 5, weights, 0),
        three_by_three(signed[:, 1:, 1:], -128, weights, 0, padding="VALID"),
    ]
    for weight, zero in (227, 0), (228, 0), (0, 227), (0, 228):
        # Some inputs are left out, so that the sums stay within their own limit.
        large = np.full([64, 3, 3, 64], zero, np.uint8)
        large[..., :40] = weight
        cases.append(three_by_three(unsigned, 128, large, zero))
    for depth in 115, 116:  # Sums on each side of 2^25.
        x = np.full([1, 16, 16, depth], 127, np.int8)
        cases.append(three_by_three(x, -128, np.full([64, 3, 3, depth], -127, np.int8), 0))
    return cases


def pixel_pairs(rng: np.random.Generator) -> list[Case]:
    """Layers of few outputs, on widths that can be paired and that cannot."""
    cases = []
    for outputs, side, stride, inputs in (8, 3, 2, 3), (3, 3, 1, 5), (4, 5, 3, 1), (1, 2, 1, 90):
        for dtype, zero, width in ("INT8", 0, 12), ("UINT8", 131, 24), ("INT8", 0, 13):
            m, padding = Model(), str(rng.choice(["SAME", "VALID"]))
            x = m.input(random_tensor(rng, [2, 6, width, inputs], dtype), Quant(1.0, zero - 9))
            values = random_tensor(rng, [outputs, side, side, inputs], dtype).clip(zero - 127)
            scales = 1.0 if zero else rng.uniform(0.5, 1, outputs)
            weights, bias = m.constant(values, Quant(scales, zero)), np.arange(outputs) * 999
            quant = Quant(150.0 * side * inputs**0.5, zero)
            window = {"padding": padding, "stride_h": stride, "stride_w": stride}
            m.output(layer(m, x, weights, bias, quant, **window))
            cases.append(Case(m, label=f"{outputs} outputs, {padding} on {width}"))
    return cases


def two_layers(rng: np.random.Generator, dtype: str, *, shows_both: bool) -> Model:
    m, middle = Model(), 128 * (dtype == "UINT8")
    y = m.input(random_tensor(rng, [1, 4, 5, 16], dtype), Quant(1.0, middle))
    outputs = []
    for scale, zero in (600.0, -30), (600.0 * 800, 20):
        weights = m.constant(random_tensor(rng, [16, 3, 3, 16], dtype), Quant(1.0, middle))
        quant = Quant(scale, middle + zero)
        y = layer(m, y, weights, np.arange(16), quant, fused_activation_function="RELU")
        outputs.append(y)
    m.output(*outputs[not shows_both :])
    return m


def test_short_cuts_change_no_bit(rng: np.random.Generator) -> None:
    pairs = [
        two_layers(rng, t, shows_both=both) for t in ("INT8", "UINT8") for both in (False, True)
    ]
    check(
        [
            *channels_with_large_biases(rng),
            *weights_of_nine_bits(rng),
            *winograd_tiles(rng),
            *pixel_pairs(rng),
            *map(Case, pairs),
        ]
    )
