"""Each rewrite happens where it is safe, and only there. `check` compares on with off."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.integration.ops.layers import FORMATS, SUM_TOLERANCE, random_layer
from tests.support import (
    BINARY,
    Array,
    Case,
    Model,
    Quant,
    check,
    covers,
    random_tensor,
    refusal,
    run_litert,
    serve,
)
from tests.support.onnx_graphs import steps_of
from tests.support.oracle import MODES
from tests.support.tflite import serialise, to_schema

UNIT = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
SPATIAL_PADS = np.array([[0, 0], [1, 2], [0, 1], [0, 0]], np.int32)


def steps(model: Model, folder: Path) -> list[str]:
    path = model.save(folder / "model.tflite")
    command = [BINARY, "bench", path, "--profile", "--json", "--runs", "1"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [step["op"] for step in report["profile"]]


def padded_and_clamped(rng: np.random.Generator, name: str, *, keeps_all: bool = False) -> Model:
    layer = random_layer(rng, FORMATS[name], [1, 6, 5, 4], [7, 3, 3, 4])
    m = layer.model
    padded = m.op("PAD", layer.x, SPATIAL_PADS)
    y = m.op("CONV_2D", padded, layer.weights, layer.bias, quant=layer.output_quant, **UNIT)
    m.output(m.op("RELU6", y), *([padded, y] if keeps_all else []))
    return m


def with_other_sign(rng: np.random.Generator, scale: float) -> Model:
    m = Model()
    x = m.input(random_tensor(rng, [1, 9], "UINT8"), Quant(scale, 131))
    signed = m.op("QUANTIZE", x, dtype="INT8", quant=Quant(0.5, 3))
    weights = m.constant(random_tensor(rng, [5, 9], "INT8", -127, 127), Quant(0.01))
    m.output(m.op("FULLY_CONNECTED", signed, weights, None, quant=Quant(2.0, -7)))
    return m


def test_neighbours_are_absorbed_only_where_nothing_is_lost(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    expectations = [
        (padded_and_clamped(rng, "fp32"), ["CONV_2D"]),
        (padded_and_clamped(rng, "uint8"), ["CONV_2D"]),
        (padded_and_clamped(rng, "int8", keeps_all=True), ["PAD", "CONV_2D", "RELU6"]),
        (with_other_sign(rng, 0.5), ["FULLY_CONNECTED"]),
        (with_other_sign(rng, 0.25), ["QUANTIZE", "FULLY_CONNECTED"]),
    ]
    for model, expected in expectations:
        assert steps(model, tmp_path) == expected
    check(Case(model, atol=SUM_TOLERANCE) for model, _ in expectations)


def test_an_empty_image_can_be_padded(rng: np.random.Generator, tmp_path: Path) -> None:
    m, bias = Model(), random_tensor(rng, [7])
    padded = m.op("PAD", m.input(np.zeros([1, 0, 2, 4], np.float32)), SPATIAL_PADS)
    m.output(m.op("CONV_2D", padded, random_tensor(rng, [7, 3, 3, 4]), bias, **UNIT))
    assert steps(m, tmp_path) == ["CONV_2D"]
    check(Case(m, expected=[bias.reshape(1, 1, 1, 7)]))


def large_block(rng: np.random.Generator, name: str) -> Model:
    """Large enough to run depth first, and to be shared between threads."""
    layer = random_layer(rng, FORMATS[name], [1, 120, 120, 8], [64, 3, 3, 8])
    m = layer.model
    y = m.op("CONV_2D", layer.x, layer.weights, layer.bias, quant=layer.output_quant, **UNIT)
    weights = random_layer(rng, FORMATS[name], [1], [1, 3, 3, 64], axis=3).weights
    options = {**UNIT, "stride_h": 2, "stride_w": 2, "depth_multiplier": 1}
    m.output(m.op("DEPTHWISE_CONV_2D", y, m.constant(weights.data, weights.quant), None, **options))
    return m


@pytest.mark.concurrency
def test_bands_and_threads_change_no_bit(rng: np.random.Generator, tmp_path: Path) -> None:
    models = {f"m{i}": large_block(rng, name) for i, name in enumerate(["uint8", "int8", "fp32"])}
    assert steps(models["m0"], tmp_path) == ["CONV_2D+DEPTHWISE_CONV_2D"]
    paths = [model.save(tmp_path / f"{name}.tflite") for name, model in models.items()]
    inputs = {name: {m.inputs[0].name: m.inputs[0].example} for name, m in models.items()}
    with serve(*paths, "--threads", "1", "--disable-passes", "all") as server:
        alone = {name: server.infer(name, inputs[name])[0] for name in models}
    with serve(*paths, "--workers", "3", "--threads", "3") as server:
        for name in list(models) * 3:
            np.testing.assert_array_equal(server.infer(name, inputs[name])[0], alone[name])


# ---- Fusions in TFLite and graph files ----

SUFFIXES = [".tflite", ".json"]
LAST = np.array([-1], np.int32)


def number(value: float, rank: int = 0) -> Array:
    return np.full([1] * rank, value, np.float32)


def assert_fused(expectations: list[tuple[Model, list[str]]], suffix: str, folder: Path) -> None:
    """LiteRT judges the answers, with the passes on and off."""
    for index, (model, expected) in enumerate(expectations):
        found = steps_of(model.save(folder / f"model{index}{suffix}"))
        assert [op for op in found if op != "IDENTITY"] == expected, str(model)
    modes = [mode for mode in MODES if mode.name in ("default", "no passes", "portable C")]
    check((Case(model, atol=SUM_TOLERANCE, suffix=suffix) for model, _ in expectations), modes)


def layer_norm(rng: np.random.Generator, form: str, width: int = 12, **last: str) -> Model:
    m = Model()
    x = m.input(random_tensor(rng, [2, 3, width]))
    gain, bias = random_tensor(rng, [12]), random_tensor(rng, [1, 1, 12])
    mean = m.op("MEAN", x, LAST, keep_dims=True)
    variance = m.op("MEAN", m.op("SQUARED_DIFFERENCE", x, mean), LAST, keep_dims=True)
    factor = m.op("RSQRT", m.op("ADD", variance, number(1e-3, 3)))
    if form == "keras":
        factor = m.op("MUL", factor, gain)
        y, bias_term = m.op("MUL", x, factor), m.op("SUB", bias, m.op("MUL", mean, factor))
        m.output(m.op("ADD", y, bias_term, **last))
    else:
        y = m.op("MUL", m.op("MUL", m.op("SUB", x, mean), factor), gain)
        m.output(m.op("ADD", y, bias, **last))
    return m


def swish(rng: np.random.Generator, dtype: str = "FP32", **last: str) -> Model:
    m = Model()
    is_real = dtype == "FP32"
    x = m.input(random_tensor(rng, [2, 9], dtype), None if is_real else Quant(0.05, 3))
    gate = m.op("LOGISTIC", x, quant=None if is_real else Quant(1 / 256, -128))
    m.output(m.op("MUL", x, gate, **last))
    return m


def gelu(rng: np.random.Generator, **inner: str) -> Model:
    m = Model()
    x = m.input(random_tensor(rng, [2, 9], "FP32", -3, 3))
    cubic = m.op("ADD", x, m.op("MUL", m.op("POW", x, number(3)), number(0.044715)), **inner)
    gate = m.op("ADD", m.op("TANH", m.op("MUL", cubic, number(0.7978846))), number(1))
    m.output(m.op("MUL", m.op("MUL", x, number(0.5)), gate))
    return m


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_formulas_are_fused(rng: np.random.Generator, tmp_path: Path, suffix: str) -> None:
    clamped = {"fused_activation_function": "RELU"}
    expectations = [
        (layer_norm(rng, "keras"), ["LAYER_NORM"]),
        (layer_norm(rng, "keras", **clamped), ["LAYER_NORM", "RELU"]),
        (layer_norm(rng, "torch"), ["LAYER_NORM"]),
        (layer_norm(rng, "torch", width=1), ["LAYER_NORM", "MUL", "ADD"]),
        (swish(rng), ["SWISH"]),
        (swish(rng, **clamped), ["SWISH", "RELU"]),
        (swish(rng, "INT8"), ["LOGISTIC", "MUL"]),
        (gelu(rng), ["GELU"]),
        (gelu(rng, **clamped), ["POW", "MUL", "ADD", "MUL", "TANH", "ADD", "MUL", "MUL"]),
    ]
    assert_fused(expectations, suffix, tmp_path)


def attention(
    rng: np.random.Generator, *, beta: float = 1, adjoints: bool = False, **masking: str
) -> Model:
    m = Model()
    heads_first, length_last = (np.array(order, np.int32) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    orders = (
        [length_last, heads_first, length_last]
        if adjoints
        else [heads_first, length_last, heads_first]
    )
    q, k, v = (m.op("TRANSPOSE", m.input(random_tensor(rng, [2, 5, 3, 4])), o) for o in orders)
    scores = m.op("MUL", m.op("BATCH_MATMUL", q, k, adj_x=adjoints, adj_y=adjoints), number(0.5))
    scores = m.op("ADD", scores, m.input(random_tensor(rng, [2, 1, 1, 5])), **masking)
    y = m.op("BATCH_MATMUL", m.op("SOFTMAX", scores, beta=beta), v, adj_y=adjoints)
    m.output(m.op("TRANSPOSE", y, heads_first))
    return m


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_attention_is_fused(rng: np.random.Generator, tmp_path: Path, suffix: str) -> None:
    written_out = ["BATCH_MATMUL", "MUL", "ADD", "SOFTMAX", "BATCH_MATMUL"]
    expectations = [
        (attention(rng), ["ATTENTION"]),
        (attention(rng, beta=2.5), ["ATTENTION"]),
        (attention(rng, adjoints=True), ["ATTENTION"]),
        (
            attention(rng, fused_activation_function="RELU"),
            ["TRANSPOSE"] * 3 + written_out + ["TRANSPOSE"],
        ),
    ]
    assert_fused(expectations, suffix, tmp_path)


def projected(rng: np.random.Generator, form: str, sources: str) -> Model:
    """Attention on three dense layers. `sources` names the input of each."""
    layer = random_layer(rng, FORMATS[form], [2, 5, 12], [12, 12])
    m, operands = layer.model, []
    inputs = {"x": layer.x, "y": m.op("NEG", layer.x)}
    for source, order in zip(sources, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True):
        weights = m.constant(rng.permutation(layer.weights.data), quant=layer.weights.quant)
        y = m.op("FULLY_CONNECTED", inputs[source], weights, random_tensor(rng, [12]))
        heads = m.op("RESHAPE", y, np.int32([2, 5, 3, 4]))
        operands.append(m.op("TRANSPOSE", heads, np.int32(order)))
    shares = m.op("SOFTMAX", m.op("BATCH_MATMUL", *operands[:2]), beta=1.0)
    m.output(m.op("TRANSPOSE", m.op("BATCH_MATMUL", shares, operands[2]), np.int32([0, 2, 1, 3])))
    return m


def test_projections_are_joined(rng: np.random.Generator, tmp_path: Path) -> None:
    cases = []
    for form in "fp32", "dynamic per channel":
        for sources, layers in ("xxx", 1), ("xxy", 2), ("yxx", 2), ("xyx", 3):
            cases.append(Case(m := projected(rng, form, sources), atol=1e-4))
            assert steps(m, tmp_path).count("FULLY_CONNECTED") == layers
    check(cases)


def scaled_layer(
    rng: np.random.Generator,
    shape: list[int],
    name: str = "fp32",
    *,
    own: str = "NONE",
    last: str = "NONE",
) -> Model:
    """Without keep_num_dims, the layer's output has two axes."""
    layer = random_layer(rng, FORMATS[name], [2, 3, 8], [5, 8])
    m = layer.model
    y = m.op("FULLY_CONNECTED", layer.x, layer.weights, None, fused_activation_function=own)
    y = m.op("ADD", y, random_tensor(rng, shape))
    m.output(m.op("MUL", y, random_tensor(rng, shape), fused_activation_function=last))
    return m


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_factors_are_folded(rng: np.random.Generator, tmp_path: Path, suffix: str) -> None:
    expectations = [
        (scaled_layer(rng, [5]), ["FULLY_CONNECTED"]),
        (scaled_layer(rng, [1, 5], last="RELU6"), ["FULLY_CONNECTED"]),
        (scaled_layer(rng, [5], "dynamic"), ["FULLY_CONNECTED", "MUL"]),
        (scaled_layer(rng, [5], own="RELU"), ["FULLY_CONNECTED", "ADD", "MUL"]),
        (scaled_layer(rng, [1, 1, 5]), ["FULLY_CONNECTED", "ADD", "MUL"]),
    ]
    assert_fused(expectations, suffix, tmp_path)


def test_folding_leaves_a_shared_buffer_alone(rng: np.random.Generator, tmp_path: Path) -> None:
    m, weights = Model(), random_tensor(rng, [5, 8])
    x = m.input(random_tensor(rng, [2, 8]))
    twins = [m.constant(weights), m.constant(weights)]
    scaled, plain = (m.op("FULLY_CONNECTED", x, twin, None) for twin in twins)
    m.output(m.op("MUL", scaled, number(3)), plain)
    schema = to_schema(m)
    first, second = (schema.subgraphs[0].tensors[m.tensors.index(twin)] for twin in twins)
    second.buffer = first.buffer
    path = tmp_path / "shared.tflite"
    path.write_bytes(serialise(schema))
    assert steps_of(path) == ["FULLY_CONNECTED"] * 2
    with serve(path) as server:
        answers = server.infer("shared", [x.example])
    for ours, theirs in zip(answers, run_litert(m), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=SUM_TOLERANCE)


def test_transposes_that_cancel_keep_their_scales(rng: np.random.Generator, tmp_path: Path) -> None:
    m = Model()
    x = m.input(random_tensor(rng, [2, 3, 4], "INT8"), Quant(0.1, 5))
    for order in [1, 2, 0], [1, 2, 0]:
        x = m.op("TRANSPOSE", x, np.array(order, np.int32))
    m.output(m.op("ADD", x, x, quant=Quant(0.3, -2)))
    assert_fused([(m, ["TRANSPOSE", "ADD"])], ".tflite", tmp_path)


@covers("BYTE_LOOKUP", "UINT8 INT8", oracle="NumPy")
def test_byte_lookup(rng: np.random.Generator) -> None:
    cases = []
    for dtype, shape in ("UINT8", [2, 9, 7, 5]), ("INT8", [9001]), ("INT8", [256]):
        m, table = Model(".json"), random_tensor(rng, [256], "INT8")
        x = random_tensor(rng, shape, dtype)
        m.output(m.op("BYTE_LOOKUP", m.input(x), m.input(table), dtype="INT8"))
        cases.append(Case(m, expected=[table[x.view(np.uint8)]]))
    check(cases)


def test_a_variable_is_read_where_the_graph_reads_it(rng: np.random.Generator) -> None:
    """Its gate is taken before the recurrent layer changes it, and its product after."""
    m = Model()
    x, state = m.input(random_tensor(rng, [1, 3])), m.variable([1, 4])
    gate = m.op("LOGISTIC", state)
    parts = [random_tensor(rng, shape) for shape in ([4, 3], [4, 4], [4])]
    m.output(m.op("RNN", x, *parts, state, fused_activation_function="TANH"))
    m.output(m.op("MUL", state, gate))
    after = np.tanh(x.example @ parts[0].T + parts[2])
    check(Case(m, expected=[after, after * np.float32(0.5)], atol=SUM_TOLERANCE))


def test_what_is_refused_stays_refused(rng: np.random.Generator, tmp_path: Path) -> None:
    mistyped = Model()
    x = mistyped.input(random_tensor(rng, [4]))
    mistyped.output(mistyped.op("MUL", x, mistyped.op("LOGISTIC", x, dtype="INT32")))
    unreadable = attention(rng)
    next(node for node in unreadable.nodes if node.op == "SOFTMAX").attributes["beta"] = "one"
    for model, cause in (mistyped, "declared INT32"), (unreadable, "beta"):
        path = model.save(tmp_path / "model.json")
        assert cause in refusal(path)
        assert cause in refusal(path, "--disable-passes", "all")
