"""Writes a draft as TFLite, and asks LiteRT's reference kernels."""

import os
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tests.generated.draft import F32, Draft, Node, Value
from tests.generated.verdict import (
    ILL_CONDITIONED,
    NOISE,
    NOISY_RUNS,
    Feed,
    Oracle,
    Unfit,
    Verdict,
    is_steady,
)
from tests.support import Array, Model, Subgraph, Tensor
from tests.support.litert import RESOLVERS

# The others are ONNX's names in capitals.
NAMES = {
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "Concat": "CONCATENATION",
    "HardSwish": "HARD_SWISH",
    "LeakyRelu": "LEAKY_RELU",
    "LogSoftmax": "LOG_SOFTMAX",
    "MatMul": "BATCH_MATMUL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Not": "LOGICAL_NOT",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceSum": "SUM",
    "Sigmoid": "LOGISTIC",
    "Slice": "STRIDED_SLICE",
    "Split": "SPLIT_V",
    "Unsqueeze": "EXPAND_DIMS",
    "Where": "SELECT_V2",
}


def silence() -> None:
    """LiteRT's kernels write their complaints to standard error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _listed(x: Value | None) -> Any:
    assert x and x.data is not None
    return x.data.tolist()


def _translated(g: Draft, node: Node) -> tuple[str, list[Any], dict[str, Any]]:
    op, options = NAMES.get(node.op, node.op.upper()), dict(node.attributes)
    inputs: list[Any] = list(node.inputs)
    x = inputs[0]
    options.pop("in_composite", None)
    match node.op:
        case "Transpose":
            inputs.append(options.pop("perm"))
        case "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceSum":
            options = {"keep_dims": options["keepdims"]}
        case "ArgMax" | "ArgMin":
            inputs, options = [x, options["axis"]], {"output_type": "INT64"}
        case "Softmax":
            options = {"beta": options.get("beta", 1.0)}
        case "LogSoftmax" | "Cast":
            options = {}
        case "Shape":
            options = {"out_type": "INT32"}
        case "Squeeze":
            inputs, options = [x], {"squeeze_dims": _listed(inputs[1])}
        case "Split":
            inputs, options = [*inputs, options["axis"]], {"num_splits": 2}
        case "Slice":
            start, end, axis, step = (_listed(operand)[0] for operand in inputs[1:])
            axis %= x.rank
            lists = [
                [v if i == axis else rest for i in range(x.rank)]
                for v, rest in ((start, 0), (end, 0), (step, 1))
            ]
            others = 2**x.rank - 1 - 2**axis
            inputs = [x, *lists]
            options = {"begin_mask": others, "end_mask": others | (abs(end) > 99) << axis}
        case "Pad":
            amounts, fill = np.int32(_listed(inputs[1])).reshape(2, -1).T, inputs[2]
            op, inputs = ("PADV2", [x, amounts, fill]) if fill else ("PAD", [x, amounts])
            if options.pop("mode") == "reflect":
                op, inputs, options = "MIRROR_PAD", [x, amounts], {"mode": "REFLECT"}
        case "MatMul":
            weights = inputs[1].data
            if weights is not None and weights.ndim == 2 and g.chance(0.7):
                op, inputs, options = (
                    "FULLY_CONNECTED",
                    [x, weights.T, None],
                    {"keep_num_dims": True},
                )
            for place, name in enumerate(("adj_x", "adj_y") if op == "BATCH_MATMUL" else ()):
                source = next((n for n in g.nodes if inputs[place] in n.outputs), None)
                rank = inputs[place].rank
                if source and source.attributes.get("perm") == [
                    *range(rank - 2),
                    rank - 1,
                    rank - 2,
                ]:
                    inputs[place], options[name] = source.inputs[0], True
    return op, inputs, options


def _declared(x: Value) -> Tensor:
    """As the converter does it, with a free axis as 1."""
    shape = [dim if isinstance(dim, int) else 1 for dim in x.shape]
    free = [axis for axis, dim in enumerate(x.shape) if not isinstance(dim, int)]
    return Tensor(x.dtype, x.quant, shape, x.name, x.data, free_axes=free)


def _add_node(g: Draft, node: Node, subgraph: Subgraph, tensors: dict[Value, Tensor]) -> None:
    op, inputs, options = _translated(g, node)
    for x in inputs:
        if isinstance(x, Value) and x not in tensors:
            tensors[x] = subgraph.add(_declared(x))
    operands = [tensors[x] if isinstance(x, Value) else x for x in inputs]
    outputs = subgraph.node(op, *operands, outputs=list(map(_declared, node.outputs)), **options)
    tensors.update(zip(node.outputs, outputs, strict=True))


def _as_call(g: Draft, node: Node, body: Subgraph) -> Node:
    passed = list(dict.fromkeys(x for x in node.inputs if x and x.data is None))
    tensors = {x: body.add(_declared(x)) for x in passed}
    body.inputs = list(tensors.values())
    _add_node(g, node, body, tensors)
    body.output(*(tensors[y] for y in node.outputs))
    options = {"decomposition_subgraph_index": body.index}
    return Node("STABLEHLO_COMPOSITE", [*passed], node.outputs, options, node.rounds)


def serialise(g: Draft) -> tuple[bytes, dict[Value, int]]:
    """With the number of each value's tensor."""
    model = Model()
    tensors = {x: model.add(_declared(x)) for x in g.inputs}
    model.inputs = list(tensors.values())
    for node in g.nodes:
        is_wrapped = "in_composite" in node.attributes
        _add_node(g, _as_call(g, node, model.subgraph()) if is_wrapped else node, model, tensors)
    for number, tensor in enumerate(model.tensors):
        tensor.name = tensor.name if tensor.data is None else f"c{number}"
    model.output(*(tensors[y] for y in g.outputs))
    return model.tflite(), {x: model.tensors.index(tensor) for x, tensor in tensors.items()}


def load(g: Draft) -> tuple[bytes, Oracle]:
    content, indices = serialise(g)
    g.leave_out(
        "LiteRT's kernels do not expect an empty tensor", [d for x in g.values for d in x.shape]
    )

    def interpreter(kernels: str) -> Any:
        resolver = RESOLVERS[kernels]
        return Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=bool(g.hazards),
        )._interpreter

    kernels = "reference"
    try:
        interpreter(kernels)
    except ValueError:
        kernels = "optimised"  # Some operators have one kernel, which only this resolver lists.
        try:
            interpreter(kernels)
        except ValueError as error:
            raise Unfit("the oracle finds the graph invalid") from error

    def run(loaded: Any, feed: Feed) -> list[Array]:
        for index, x in zip(loaded.InputIndices(), feed.values(), strict=True):
            loaded.SetTensor(index, x, 0)
        loaded.Invoke(0)
        return [loaded.GetTensor(index, 0) for index in loaded.OutputIndices()]

    def disturbed(x: Array) -> Array:
        if x.dtype != F32:
            return x
        gain, offset = g.rng.uniform(-NOISE[False], NOISE[False], (2, *x.shape))
        return np.asarray(np.where(np.abs(x) < 1e6, x * (1 + gain) + offset, x), F32)

    def ask(feed: Feed) -> Verdict:
        loaded = interpreter(kernels)
        try:
            for index, x in zip(loaded.InputIndices(), feed.values(), strict=True):
                loaded.ResizeInputTensor(index, np.array(x.shape, np.int32), False, 0)
            loaded.AllocateTensors(0)
            outputs = [np.asarray(y) for y in run(loaded, feed)]
        except (RuntimeError, ValueError) as error:
            return Verdict(refusal=str(error))
        for hazard in g.hazards:
            if hazard.test(*(loaded.GetTensor(indices[x], 0) for x in hazard.values)):
                return Verdict(outputs, doubt=hazard.reason, is_wrong=hazard.voids_shapes)
        for _ in range(NOISY_RUNS if any(x.dtype == F32 for x in feed.values()) else 0):
            noisy = run(loaded, {name: disturbed(x) for name, x in feed.items()})
            if not is_steady([np.asarray(y) for y in noisy], outputs, is_half=False):
                return Verdict(outputs, doubt=ILL_CONDITIONED)
        return Verdict(outputs)

    return content, ask
