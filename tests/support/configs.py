"""Small ONNX models with named tensors, and pieces of config.pbtxt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

Shape = Sequence[int | str]


def port(name: str, shape: Shape, dtype: str = "float32") -> Any:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def node(operator: str, inputs: str, outputs: str, **attributes: Any) -> Any:
    return helper.make_node(operator, inputs.split(), outputs.split(), **attributes)


def onnx_model(nodes: list[Any], inputs: list[Any], outputs: list[Any], **constants: Any) -> bytes:
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "m", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return bytes(model.SerializeToString())


def tensor(
    role: str, name: str, dims: Sequence[int] = (1,), more: str = "", kind: str = "FP32"
) -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: {list(dims)} {more} }}\n'


def step(model: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> str:
    maps = (
        f'{role}_map {{ key: "{key}" value: "{value}" }}'
        for role, pairs in [("input", inputs), ("output", outputs)]
        for key, value in pairs.items()
    )
    return f'step {{ model_name: "{model}" model_version: -1 {" ".join(maps)} }}\n'


def ensemble(*steps: str, ports: str = tensor("input", "x") + tensor("output", "y")) -> str:
    scheduling = f"ensemble_scheduling {{\n{''.join(steps)}}}\n"
    return f'platform: "ensemble" max_batch_size: 8\n{ports}{scheduling}'


def chain(*models: str) -> str:
    """An ensemble that passes "x" through models that each turn an "x" into a "y"."""
    names = ["x", *(f"t{i}" for i in range(1, len(models))), "y"]
    return ensemble(*(step(m, {"x": names[i]}, {"y": names[i + 1]}) for i, m in enumerate(models)))
