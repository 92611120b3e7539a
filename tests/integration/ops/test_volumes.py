"""Convolutions over three axes."""

import numpy as np

from tests.support import Case, Model, check, covers, random_shape, random_tensor, refusal


@covers("CONV_3D CONV_3D_TRANSPOSE", "FP32")
def test_volume_convolutions(rng: np.random.Generator) -> None:
    cases = []
    for trial in range(24):
        window, strides, dilations = (np.array(random_shape(rng, 3, high=n)) for n in (3, 3, 2))
        reach = (window - 1) * dilations + 1
        volume = reach + random_shape(rng, 3, low=0, high=9 if trial < 4 else 3)
        images, channels, filters = (int(rng.integers(1, most)) for most in (3, 9, 70))
        options = {
            "padding": "SAME" if trial % 2 else "VALID",
            "fused_activation_function": ["NONE", "RELU", "RELU_N1_TO_1"][trial % 3],
        }
        for axis, stride, dilation in zip("dhw", strides, dilations, strict=True):
            options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation}
        weights = random_tensor(rng, [*window, channels, filters])
        wide = [images, *volume.tolist(), channels]
        grid = -((volume if trial % 2 else volume - reach + 1) // -strides)
        has_bias = int(rng.integers(2))

        m = Model()
        x, bias = m.input(random_tensor(rng, wide)), [random_tensor(rng, [filters])] * has_bias
        m.output(m.op("CONV_3D", x, weights, *bias, **options))
        x = m.input(random_tensor(rng, [images, *grid, filters]))
        bias = [random_tensor(rng, [channels])] * has_bias
        m.output(m.op("CONV_3D_TRANSPOSE", wide, weights, x, *bias, dtype="FP32", **options))
        # Sums of up to 2000 products of numbers within 1 of zero.
        cases.append(Case(m, atol=1e-4))
    check(cases)


def test_explicit_pads(rng: np.random.Generator) -> None:
    x, weights = random_tensor(rng, [1, 3, 4, 5, 2]), random_tensor(rng, [2, 3, 2, 2, 4])
    m = Model(".json")
    m.output(m.op("CONV_3D", m.input(x), weights, pads=[1, 0, 3, 0, 2, 1]))
    padded = np.pad(x, [(0, 0), (1, 0), (0, 2), (3, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (2, 3, 2), (1, 2, 3))
    check(Case(m, expected=[np.einsum("ndhwcijk,ijkco->ndhwo", patches, weights)], atol=1e-5))


def test_weights_must_fit_the_volume() -> None:
    m = Model()
    m.output(m.op("CONV_3D", m.input(shape=[1, 2, 2, 2, 3]), np.ones((1, 1, 1, 4, 5), "f4")))
    assert "weights of shape [1,1,1,4,5] do not fit a volume of shape [1,2,2,2,3]" in refusal(m)
