"""What an oracle says of a request, and how near an answer must come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tests.support import Array

Feed = dict[str, Array]

# An element may be off by TOLERANCE * (1 + its size). Integers and flags must be equal.
#
# A request counts only if the oracle's own answer stays within half of that while it is disturbed
# by NOISE: 16 times FP32's rounding error, or all of FP16's. Keys say whether the graph is FP16.
TOLERANCE = {False: 1e-4, True: 2e-2}
NOISE = {False: 2.0**-20, True: 2.0**-11}
NOISY_RUNS = 3
ILL_CONDITIONED = "rounding errors move the oracle's own answer"


class Unfit(Exception):
    """The oracle cannot load the graph."""


@dataclass
class Verdict:
    outputs: list[Array] | None = None  # None if it refuses.
    refusal: str = ""
    doubt: str = ""  # Why its values do not count.
    is_wrong: bool = False  # Nor do its shapes, or its refusal.
    may_be_answered: bool = False  # Though it refuses, and in some modes only.


Oracle = Callable[[Feed], Verdict]


def close(actual: Array, expected: Array, tolerance: float) -> Array:
    if expected.dtype.kind != "f":
        return np.asarray(actual == expected)
    a, e = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        near = np.abs(a - e) <= tolerance * (1 + np.abs(e))
    return np.asarray(near & np.isfinite(e) | (a == e) | np.isnan(a) & np.isnan(e))


def is_steady(disturbed: Sequence[Array], outputs: Sequence[Array], is_half: bool) -> bool:
    return all(
        a.shape == b.shape and close(a, b, TOLERANCE[is_half] / 2).all()
        for a, b in zip(disturbed, outputs, strict=True)
    )
