"""RFFT2D and ROPE."""

from collections.abc import Sequence

import numpy as np

from tests.support import Array, Case, Model, check, covers, random_tensor, refusal


def rfft2d(
    rng: np.random.Generator, shape: Sequence[int], lengths: Sequence[int], by_numpy: bool = False
) -> Case:
    m = Model()
    x = random_tensor(rng, shape)
    m.output(m.op("RFFT2D", m.input(x), np.array(lengths, "i4"), dtype="COMPLEX64"))
    expected = [np.fft.rfft2(x.astype("f8"), lengths).astype("c8")] if by_numpy else None
    return Case(m, expected=expected, atol=1e-6 * np.sqrt(np.prod(lengths)))


@covers("RFFT2D", types="FP32")
def test_rfft2d(rng: np.random.Generator) -> None:
    cases = [rfft2d(rng, [37, 1, 400], [1, 512]), rfft2d(rng, [3, 1, 1], [1, 1], by_numpy=True)]
    cases.append(rfft2d(rng, [2, 5, 3], [4, 1], by_numpy=True))
    for _ in range(14):
        lengths = 2 ** rng.integers([0, 1], [7, 9])
        sizes = rng.integers(1, lengths * 3 // 2 + 1)
        cases.append(rfft2d(rng, [*rng.integers(1, 4, rng.integers(3)), *sizes], lengths))
    check(cases)


def test_rfft2d_needs_powers_of_two(rng: np.random.Generator) -> None:
    for lengths in [1, 12], [0, 8], [1, 1 << 21]:
        assert "power of two" in refusal(rfft2d(rng, [1, 8], lengths).model)


def rope(
    rng: np.random.Generator, shape: Sequence[int], table_shape: Sequence[int], mode: str
) -> tuple[Model, Array, Array, Array]:
    x, sin, cos = (random_tensor(rng, s) for s in (shape, table_shape, table_shape))
    m = Model()
    m.output(m.op("ROPE", m.input(x), m.input(sin), cos, mode=mode))
    return m, x, sin, cos


@covers("ROPE", types="FP32", oracle="NumPy")
def test_rope(rng: np.random.Generator) -> None:
    cases = []
    for mode in "GPT_NEOX", "GPT_J":
        for table in [2, 3, 5, 8], [1, 1, 5, 8], [2, 1, 5, 8], [5, 8], [8]:
            m, x, sin, cos = rope(rng, [2, 3, 5, 8], table, mode)
            if mode == "GPT_NEOX":
                turned = np.concatenate([-x[..., 4:], x[..., :4]], -1)
            else:
                turned = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
            cases.append(Case(m, expected=[x * cos + turned * sin]))
    check(cases)


def test_rope_refusals(rng: np.random.Generator) -> None:
    assert "even" in refusal(rope(rng, [2, 5], [5], "GPT_J")[0])
    assert "whole rows" in refusal(rope(rng, [2, 4], [2, 1], "GPT_J")[0])
    assert "whole rows" in refusal(rope(rng, [1, 4], [2, 4], "GPT_J")[0])
