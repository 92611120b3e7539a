"""Models whose requests choose how much memory they take, and a cgroup to take it in."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import serving
from tests.support.model import Model
from tests.support.server import Server

MIB = 1 << 20


def _constant(datatype: str, data: Any) -> dict[str, Any]:
    return {"datatype": datatype, "data": data}


def _graph(datatype: str, shape: list[int], *nodes: dict[str, Any]) -> str:
    inputs = [{"name": "x", "datatype": datatype, "shape": shape}]
    return json.dumps({"tensord_graph": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]})


def _node(op: str, output: str, *inputs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "outputs": [{"name": output, "datatype": "FP32"}]}


def _counter(floats: int) -> bytes:
    m = Model()
    start = m.subgraph()
    m.node("CALL_ONCE", outputs=[], init_subgraph_index=start.index)
    first, handle = (g.op("VAR_HANDLE", dtype="RESOURCE", shared_name="total") for g in (start, m))
    start.node("ASSIGN_VARIABLE", first, np.zeros([1, floats], "f4"), outputs=[])
    before = m.op("READ_VARIABLE", handle, dtype="FP32", output_shape=[1, floats])
    total = m.op("ADD", before, m.input(np.zeros([1, 1], "f4"), name="x"))
    m.node("ASSIGN_VARIABLE", handle, total, outputs=[])
    m.output(m.op("REDUCE_MAX", total, np.array([1], "i4"), keep_dims=True))
    return m.tflite()


def put_models(folder: Path) -> Path:
    """`fill` gives "x" halves. `sum` adds up a row. `outer` gives the largest product of two of a
    row's elements, by way of all of them. `count` keeps a sequence's total in 1 MiB of state."""
    column, axes = _constant("INT32", [-1, 1]), _constant("INT32", [0, 1])
    files: dict[str, bytes | str] = {
        "fill.json": _graph("INT32", [1], _node("FILL", "y", "x", _constant("FP32", 0.5))),
        "sum.json": _graph("FP32", [1, -1], _node("SUM", "y", "x", axes)),
        "outer.json": _graph(
            "FP32",
            [1, -1],
            _node("RESHAPE", "column", "x", column),
            _node("MUL", "products", "column", "x"),
            _node("REDUCE_MAX", "y", "products", axes),
        ),
        "count.tflite": _counter(MIB // 4),
        "spin.tflite": serving.spinner(),
    }
    return serving.put(folder, files)


def row(count: int) -> bytes:
    """`count` ones, but for a last element of 2."""
    tensor = b'{"name":"x","datatype":"FP32","shape":[1,%d],"data":[' % count
    return b'{"inputs":[' + tensor + b"1, " * (count - 1) + b"2]}]}"


def size(count: int, **parameters: Any) -> bytes:
    tensor = {"name": "x", "datatype": "INT32", "shape": [1], "data": [count]}
    return json.dumps({"inputs": [tensor], "parameters": parameters}).encode()


def mock_cgroup(folder: Path, mib: int, name: str = "memory.max") -> tuple[str, Path]:
    """The flag that has a server believe in a limit. Nothing enforces it."""
    return "--cgroup-root", serving.put(folder, {name: str(mib * MIB)})


def memory_mib(server: Server, field: str = "VmRSS") -> float:
    """VmHWM is the peak."""
    status = serving.process_file(server, "status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024
