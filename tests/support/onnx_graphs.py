"""Small ONNX models for tests, and ONNX Runtime as their oracle.

g = Graph()
x = g.input(random_tensor(rng, [2, 3], "FP32"), free=[0])
g.output(g.op("Softmax", g.op("MatMul", x, weights), axis=-1))  # Arrays become initializers.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.dtypes import Array
from tests.support.server import BINARY

onnxruntime.disable_telemetry_events()

# The inputs of each integer product that are its weights and their zero point.
WEIGHT_INPUTS = {
    "MatMulInteger": (1, 3),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}


def session(model: Path | bytes, optimised: bool = False) -> Any:
    """Unless `optimised`, it runs each node as written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Against saturation, as with_unsigned_weights, but it acts only when optimised.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Adds 128 to signed weights and their zero points, which leaves the meaning as it was.

    On a CPU without VNNI, ONNX Runtime's sums of uint8 by int8 saturate; of uint8 by uint8, not.
    """
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    for number, node in enumerate(model.graph.node):
        places = WEIGHT_INPUTS.get(node.op_type)
        weights = constants.get(node.input[places[0]]) if places else None
        if places is None or weights is None or weights.dtype != np.int8:
            continue
        node.input.extend([""] * (places[1] + 1 - len(node.input)))
        for place in places:
            signed = constants[node.input[place]] if node.input[place] else np.zeros([], np.int8)
            node.input[place] = f"unsigned_{number}_{place}"
            unsigned = np.asarray(signed.astype(np.int16) + 128, np.uint8)
            model.graph.initializer.append(numpy_helper.from_array(unsigned, node.input[place]))
    return model


def steps_of(path: Path) -> list[str]:
    """The operator of each step that one run of the model takes."""
    command = [str(BINARY), "bench", str(path), "--profile", "--json", "--runs", "1"]
    command += ["--warm-up", "0"]
    steps = json.loads(subprocess.check_output(command))["profile"]
    return [op for step in steps for op in step["op"].split("+")]


class Graph:
    def __init__(self, opset: int = 17, prefix: str = "v") -> None:
        """Nested graphs need prefixes of their own."""
        self.opset, self.prefix, self.names = opset, prefix, 0
        self.proto = onnx.GraphProto(name=prefix)
        self.functions: list[onnx.FunctionProto] = []
        self.feed: dict[str, Array] = {}

    def _name(self) -> str:
        self.names += 1
        return f"{self.prefix}{self.names}"

    def input(self, example: Array, free: Sequence[int] = ()) -> str:
        name = self._name()
        shape = [f"axis{i}" if i in free else size for i, size in enumerate(example.shape)]
        code = helper.np_dtype_to_tensor_dtype(example.dtype)
        self.proto.input.append(helper.make_tensor_value_info(name, code, shape))
        self.feed[name] = example
        return name

    def constant(self, value: Any) -> str:
        """Python's floats become FP32, and its integers INT64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        self.proto.initializer.append(numpy_helper.from_array(array, self._name()))
        return self.proto.initializer[-1].name

    def ops(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A node with several outputs. The input "" is left out."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self._name() for _ in range(count)]
        self.proto.node.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(1, op, *inputs, **attributes)[0]

    def output(self, *names: str, dtype: Any = None) -> "Graph":
        for name in names:
            info = self.proto.output.add(name=name)
            if dtype:
                info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self

    def model(self) -> onnx.ModelProto:
        domains = [("", self.opset), ("com.microsoft", 1), ("local", 1)]
        imports = [helper.make_opsetid(*domain) for domain in domains]
        return helper.make_model(
            self.proto, opset_imports=imports, ir_version=10, functions=self.functions
        )

    def serialised(self) -> bytes:
        return self.model().SerializeToString()

    def save(self, path: Path) -> Path:
        path.write_bytes(self.serialised())
        return path

    def expected(self, feed: dict[str, Array] | None = None) -> list[Array]:
        exact = with_unsigned_weights(self.model()).SerializeToString()
        return list(session(exact).run(None, feed or self.feed))
