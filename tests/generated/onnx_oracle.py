"""Writes a draft as ONNX, and asks ONNX Runtime with its optimisations off."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.generated.draft import F32, Draft, Value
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

onnxruntime.disable_telemetry_events()

REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)

ROUNDED_ONCE = ("Add", "Sub", "Mul", "Div", "Sqrt", "Pow", "DynamicQuantizeLinear")
# ONNX Runtime has no RandomUniformLike after this. Only one operator that is drawn is any newer,
# and that it also knows by an older name.
PROBE_OPSET, PROBE_NAMES = 21, {"RMSNormalization": "SimplifiedLayerNormalization"}

# Valid requests that ONNX Runtime refuses, by its message. Any other refusal binds tensord too.
LIMITS = {
    "Only N can be zero": "ONNX Runtime's pools refuse an empty tensor",
    "must be at least 1, got 0": "ONNX Runtime's norms refuse an empty axis",
}


def session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # It would trust axes of one name to be of one size, and fail at random where they are not.
    options.enable_mem_reuse = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _add_noise(graph: onnx.GraphProto, op: str, name: str, size: float) -> None:
    """Makes `name` of its clean twin, with new errors for each element in each run."""
    source = name + "clean"
    # A long sum or an approximated function may be off by a fixed amount even near zero.
    for step, centre in [("Mul", 1)] if op in ROUNDED_ONCE else [("Add", 0), ("Mul", 1)]:
        bounds: dict[str, Any] = {"low": centre - size, "high": centre + size}
        noise, result = f"{name}{step}noise", name + "moved" * (step == "Add")
        seed = float(len(graph.node) * 7919)
        graph.node.append(
            helper.make_node("RandomUniformLike", [source], [noise], seed=seed, **bounds)
        )
        graph.node.add(op_type=step, input=[source, noise], output=[result])
        source = result


def serialise(g: Draft, is_probe: bool) -> bytes:
    """The probe is in FP32, disturbs each rounded result, and shows what the hazards test."""
    real = np.dtype("f2") if g.is_half and not is_probe else F32
    graph = onnx.GraphProto(name="generated")
    names: dict[Any, str] = {}
    names_axes, declares_outputs = g.chance(0.8), (g.chance(0.5) or g.batch == 1) and not is_probe

    def code(dtype: np.dtype[Any]) -> int:
        return helper.np_dtype_to_tensor_dtype(real if dtype == F32 else dtype)

    def declared(x: Value) -> onnx.ValueInfoProto:
        shape = [
            dim
            if isinstance(dim, int)
            else names.setdefault(dim, f"n{len(names)}")
            if names_axes
            else None
            for dim in x.shape
        ]
        return helper.make_tensor_value_info(x.name, code(x.dtype), shape)

    graph.input.extend(map(declared, g.inputs))
    for x in g.values:
        if x.data is not None:
            data = x.data.astype("f2").astype(real) if g.is_half and x.is_real else x.data
            graph.initializer.append(numpy_helper.from_array(data, x.name))
    for node in g.nodes:
        noisy = [y for y in node.outputs if is_probe and node.rounds and y.is_real]
        attributes: dict[str, Any] = {
            k: code(v) if k == "to" else v for k, v in node.attributes.items()
        }
        outputs = [y.name + "clean" * (y in noisy) for y in node.outputs]
        inputs = [x.name if x else "" for x in node.inputs]
        op = PROBE_NAMES.get(node.op, node.op) if is_probe else node.op
        graph.node.append(helper.make_node(op, inputs, outputs, **attributes))
        for y in noisy:
            _add_noise(graph, node.op, y.name, NOISE[g.is_half])
    shown = [x for hazard in g.hazards for x in hazard.values] if is_probe else []
    for y in dict.fromkeys([*g.outputs, *shown]):
        if declares_outputs:
            sizes = [1 if (i, dim, g.batch) == (0, 1, 1) else None for i, dim in enumerate(y.shape)]
            graph.output.append(helper.make_tensor_value_info(y.name, code(y.dtype), sizes))
        else:
            graph.output.add(name=y.name)
    imports = [helper.make_opsetid("", min(g.opset, PROBE_OPSET) if is_probe else g.opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()


def load(g: Draft) -> tuple[bytes, Oracle]:
    content = serialise(g, is_probe=False)
    needs_probe = g.hazards or not all(y.is_exact for y in g.outputs)
    try:
        plain = session(content)
        probe = session(serialise(g, is_probe=True)) if needs_probe else None
    except errors.NotImplemented as error:
        raise Unfit("the oracle lacks an operator for a type") from error
    except REFUSALS as error:
        raise Unfit("the oracle finds the graph invalid") from error
    names = [port.name for port in probe.get_outputs()] if probe else []

    def ask(feed: Feed) -> Verdict:
        try:
            outputs = plain.run(None, feed)
        except REFUSALS as error:
            limit = next((why for text, why in LIMITS.items() if text in str(error)), "")
            return Verdict(refusal=str(error), doubt=limit, is_wrong=bool(limit))
        wide = {name: x.astype(F32) if x.dtype.kind == "f" else x for name, x in feed.items()}
        for run in range(NOISY_RUNS if probe else 0):
            assert probe
            seen = dict(zip(names, probe.run(None, wide), strict=True))
            for hazard in g.hazards if run == 0 else []:
                if hazard.test(*(seen[x.name] for x in hazard.values)):
                    return Verdict(outputs, doubt=hazard.reason, is_wrong=hazard.voids_shapes)
            if not is_steady([seen[y.name] for y in g.outputs], outputs, g.is_half):
                return Verdict(outputs, doubt=ILL_CONDITIONED)
        return Verdict(outputs)

    return content, ask
