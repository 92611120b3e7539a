"""Random shapes, tensors and quantisation, from a seeded generator such as the `rng` fixture."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tests.support.dtypes import Array, DType, numpy_type, strings, type_name
from tests.support.model import Quant

_NARROW_RANGES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}


def _range(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(numpy_type(dtype))
    return _NARROW_RANGES.get(type_name(dtype), (limits.min, limits.max))


def random_shape(
    rng: np.random.Generator, rank: int | tuple[int, int] = (1, 4), low: int = 1, high: int = 6
) -> list[int]:
    """`rank` is one rank or a range. All ranges include both ends."""
    count = rng.integers(*rank, endpoint=True) if isinstance(rank, tuple) else rank
    return [int(size) for size in rng.integers(low, high, count, endpoint=True)]


def random_tensor(
    rng: np.random.Generator,
    shape: Sequence[int],
    dtype: DType = "FP32",
    low: float | None = None,
    high: float | None = None,
) -> Array:
    """Uniform from `low` to `high`, both included.

    By default floats lie within 1 of zero, integers of up to 16 bits fill their type, and wider
    ones lie within 1000 of zero.
    """
    name, target, shape = type_name(dtype), numpy_type(dtype), tuple(shape)
    if name == "BOOL":
        return np.asarray(rng.random(shape) < 0.5)
    if name == "BYTES":
        lengths = rng.integers(0, 7, shape).flat
        return strings([bytes(rng.integers(97, 123, n).tolist()) for n in lengths]).reshape(shape)
    if target.kind in "iu":
        least, most = _range(dtype)
        if target.itemsize > 2:
            least, most = max(least, -1000), 1000
        least, most = least if low is None else int(low), most if high is None else int(high)
        return np.asarray(rng.integers(least, most, shape, target, endpoint=True))
    parts = rng.uniform(-1 if low is None else low, 1 if high is None else high, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if name == "COMPLEX64" else parts[0]).astype(target)


def random_quant(
    rng: np.random.Generator,
    dtype: DType,
    reach: float = 4.0,
    *,
    symmetric: bool = False,
    channels: int | None = None,
    axis: int = 0,
) -> Quant | None:
    """Quantisation that spans roughly -reach to reach; None for a type that has none.

    INT16, narrow types and `channels` scales along `axis` are always symmetric.
    """
    name = type_name(dtype)
    if name not in ("UINT8", "INT8", "INT16", *_NARROW_RANGES):
        return None
    least, most = _range(dtype)
    scale = np.float32(2 * reach / (most - least) * rng.uniform(0.5, 1.5, channels))
    zero_point = (least + most + 1) // 2
    if name in ("UINT8", "INT8") and not symmetric and channels is None:
        zero_point += int(rng.integers(-64, 64))
    return Quant(float(scale) if channels is None else scale, zero_point, axis)


def quantise(values: npt.ArrayLike, dtype: DType, quant: Quant | None) -> Array:
    """Real values as a tensor of `dtype` stores them."""
    real = np.asarray(values, np.float64)
    if quant:
        shape = [-1 if axis == quant.axis else 1 for axis in range(real.ndim)]
        stored = real / quant.scales.reshape(shape) + quant.zero_points.reshape(shape)
        real = np.asarray(np.rint(stored).clip(*_range(dtype)))
    return real.astype(numpy_type(dtype))
