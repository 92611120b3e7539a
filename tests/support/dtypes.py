"""Element types, by the names that the protocol gives them."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DType = npt.DTypeLike

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "INT8": np.dtype(np.int8),
    "UINT16": np.dtype(np.uint16),
    "INT16": np.dtype(np.int16),
    "UINT32": np.dtype(np.uint32),
    "INT32": np.dtype(np.int32),
    "UINT64": np.dtype(np.uint64),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "COMPLEX64": np.dtype(np.complex64),
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items()}

# Bits per element of the types that only constants have. Their values are held in int8 arrays.
NARROW_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


def type_name(dtype: DType) -> str:
    """The protocol's name for a NumPy type. Names in capitals pass through."""
    if isinstance(dtype, str) and dtype.isupper():
        return "BYTES" if dtype == "STRING" else dtype
    known = np.dtype(dtype)
    return "BYTES" if known.kind in "SU" else _NAMES[known]


def numpy_type(dtype: DType) -> np.dtype[Any]:
    name = type_name(dtype)
    return NUMPY_TYPES["INT8" if name in NARROW_BITS else name]


def strings(values: npt.ArrayLike) -> Array:
    """An array of `bytes` objects, from nested lists of text or bytes."""
    array = np.array(values, dtype=object)
    flat = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    return np.array(flat, dtype=object).reshape(array.shape)


def as_array(values: npt.ArrayLike, dtype: DType | None = None) -> Array:
    """NumPy values keep their type; Python numbers become INT32 or FP32."""
    if dtype is None:
        dtype = np.asarray(values).dtype
        if not isinstance(values, np.ndarray | np.generic):
            dtype = {"i": "INT32", "f": "FP32"}.get(dtype.kind, dtype)
    if type_name(dtype) == "BYTES":
        return strings(values)
    return np.array(values, dtype=numpy_type(dtype), order="C")
