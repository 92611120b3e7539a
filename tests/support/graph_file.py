"""Writes a Model as a graph file, which can give any operator any of its attributes."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.dtypes import NARROW_BITS
from tests.support.model import Model, Node, Subgraph, Tensor
from tests.support.tflite import plain

_MOST_INLINE_ELEMENTS = 16


def _spelled(value: Any) -> Any:
    """With text for the numbers that JSON lacks."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _declaration(tensor: Tensor) -> dict[str, Any]:
    datatype = "INT8" if tensor.type in NARROW_BITS else tensor.type
    entry: dict[str, Any] = {"name": tensor.name, "datatype": datatype}
    if quant := tensor.quant:
        entry |= {"scale": plain(quant.scales), "zero_point": plain(quant.zero_points)}
        entry |= {"block": quant.block} if quant.block else {"axis": quant.axis}
    return entry


def _shaped(tensor: Tensor) -> dict[str, Any]:
    shape = plain(tensor.shape or [])
    if not tensor.free_axes:
        return _declaration(tensor) | {"shape": shape}
    free = [-1 if axis in tensor.free_axes else size for axis, size in enumerate(shape)]
    return _declaration(tensor) | {"shape": free, "example_shape": shape}


def _constant(tensor: Tensor, file: Path | None) -> dict[str, Any]:
    data = tensor.data
    assert data is not None
    is_small = data.size <= _MOST_INLINE_ELEMENTS and data.itemsize < 8
    if file is None or is_small or tensor.type == "BF16":
        return _shaped(tensor) | {"data": _spelled(data.ravel().tolist())}
    np.save(file, data.astype(bytes) if tensor.type == "BYTES" else data)
    return _shaped(tensor) | {"file": file.name}


def _node(node: Node) -> dict[str, Any]:
    return {
        "op": node.op,
        "inputs": [tensor and tensor.name for tensor in node.inputs],
        "outputs": [_declaration(tensor) for tensor in node.outputs],
        "intermediates": [_declaration(tensor) for tensor in node.intermediates],
        "attributes": {name: _spelled(plain(value)) for name, value in node.attributes.items()},
    }


def _subgraph(subgraph: Subgraph, path: Path | None) -> dict[str, Any]:
    return {
        "inputs": [_shaped(tensor) for tensor in subgraph.inputs],
        "constants": [
            _constant(tensor, path and path.with_suffix(f".{subgraph.index}.{index}.npy"))
            for index, tensor in enumerate(subgraph.tensors)
            if tensor.data is not None
        ],
        "variables": [_shaped(tensor) for tensor in subgraph.tensors if tensor.is_variable],
        "nodes": [_node(node) for node in subgraph.nodes],
        "outputs": [tensor.name for tensor in subgraph.outputs],
    }


def text(model: Model, path: Path | None = None) -> str:
    """Given the file's path, larger constants go into .npy files beside it."""
    first, *others = (_subgraph(subgraph, path) for subgraph in model.subgraphs)
    return json.dumps({"tensord_graph": 1, **first, "subgraphs": others})


def write(model: Model, path: Path) -> None:
    path.write_text(text(model, path))
