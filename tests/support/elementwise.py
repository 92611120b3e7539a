"""What the tests of elementwise operators share. Each case holds many nodes, to save time."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from tests.support.coverage import covers
from tests.support.dtypes import Array, numpy_type
from tests.support.randomness import random_shape, random_tensor

QUANTISED = "UINT8 INT8 INT16"
SIGNED = "INT8 INT16 INT32 INT64"
INTEGERS = f"{SIGNED} UINT8 UINT16 UINT32 UINT64"
REALS = "FP16 BF16 FP32 FP64"
NUMBERS = f"{INTEGERS} {REALS}"

# From operators to their types, each separated by spaces.
Table = Mapping[str, str]
Test = TypeVar("Test", bound=Callable[..., None])


def pairs(table: Table) -> Iterator[tuple[str, str]]:
    for operators, types in table.items():
        yield from ((op, dtype) for op in operators.split() for dtype in types.split())


def covers_table(table: Table, oracle: str = "LiteRT") -> Callable[[Test], Test]:
    def mark(test: Test) -> Test:
        for operators, types in table.items():
            test = covers(operators, types, oracle)(test)
        return test

    return mark


def broadcast_shapes(
    rng: np.random.Generator, count: int = 2, rank: int = 4, high: int = 6
) -> list[list[int]]:
    """Shapes that each lack some leading axes of one shape, and repeat along some others."""
    full = random_shape(rng, rank, 2, high)
    shapes = [[size if rng.random() < 0.7 else 1 for size in full] for _ in range(count)]
    return [shape[rng.integers(2) * rng.integers(rank + 1) :] for shape in shapes]


def edge_values(rng: np.random.Generator, dtype: str) -> Array:
    """Ordinary values of a number type, and those at which arithmetic goes wrong."""
    target = numpy_type(dtype)
    if dtype == "BOOL":
        return np.array([False, True])
    if dtype in REALS.split():
        edges = np.array([0, 1, -1, 0.5, -2.5, 3, np.inf, -np.inf, np.nan]).astype(target)
        return np.concatenate([edges, random_tensor(rng, [24], dtype, -4, 4)])
    least, most = np.iinfo(target).min, np.iinfo(target).max
    small = [n for n in (-7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 63, 64) if n >= least]
    edges = np.array([least, least + 1, most - 1, most, *small], target)
    return np.concatenate([edges, random_tensor(rng, [8], dtype, least, most)])
