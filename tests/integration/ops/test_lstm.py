"""TFLite's LSTM operators, against LiteRT."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.support import (
    Case,
    Model,
    Quant,
    Tensor,
    check,
    covers,
    quantise,
    random_quant,
    random_tensor,
    refusal,
)
from tests.support.recurrent import ACTIVATIONS, Layers, sequence_input

OPTIONS = ("no_input_gate", "peepholes", "projection", "normalised")
CHOICES = [
    {option for option, on in zip(OPTIONS, choice, strict=True) if on}
    for choice in itertools.product([False, True], repeat=len(OPTIONS))
]


def gates(options: set[str], make: Callable[[], Tensor | None]) -> list[Tensor | None]:
    return [None if gate == 0 and "no_input_gate" in options else make() for gate in range(4)]


def peepholes(options: set[str], make: Callable[[], Tensor | None]) -> list[Tensor | None]:
    if "peepholes" not in options:
        return [None] * 3
    return gates(options, make)[:3]


def float_weights(
    layers: Layers, options: set[str], features: int, units: int, outputs: int
) -> list[Tensor | None]:
    """One direction's 17 operands."""
    projects = "projection" in options
    recurrent = (units,) if "diagonal" in options else (units, outputs)
    from_state = layers.vector if "diagonal" in options else layers.weights
    return [
        *gates(options, lambda: layers.weights(units, features)),
        *gates(options, lambda: from_state(*recurrent)),
        *peepholes(options, lambda: layers.weights(units)),
        *gates(options, lambda: layers.vector(units)),
        layers.weights(outputs, units) if projects else None,
        layers.vector(outputs) if projects and layers.rng.random() < 0.7 else None,
    ]


def float_attributes(layers: Layers) -> dict[str, Any]:
    """Never the activation NONE, with which LiteRT reads gates that it has not written."""
    rng = layers.rng
    return layers.attributes | {
        "fused_activation_function": "TANH" if rng.random() < 0.6 else rng.choice(ACTIVATIONS[1:]),
        "cell_clip": rng.choice([0, 0.4]),
        "proj_clip": rng.choice([0, 0.3]),
    }


def output_count(rng: np.random.Generator, options: set[str], units: int) -> int:
    """LiteRT overruns its scratch if a float projection widens."""
    return int(rng.integers(1, units)) if "projection" in options else units


def float_lstm(rng: np.random.Generator, operator: str, options: set[str], weights: str) -> Case:
    m = Model()
    layers = Layers(rng, m, weights)
    features, units, rows = map(int, rng.integers([1, 3, 1], [20, 40, 4]))
    outputs = output_count(rng, options, units)
    attributes = float_attributes(layers)
    if operator == "LSTM":
        x = m.input(random_tensor(rng, [rows, features]))
    else:
        attributes["time_major"] = bool(rng.integers(2))
        attributes["diagonal_recurrent_tensors"] = "diagonal" in options
        x = sequence_input(rng, m, rows, features, attributes["time_major"])
    operands = [
        *float_weights(layers, options, features, units, outputs),
        m.variable([rows, outputs]),
        m.variable([rows, units]),
        *(gates(options, lambda: layers.vector(units)) if "normalised" in options else [None] * 4),
    ]
    # A second node on the same variables shows that the first updated them.
    m.output(*(m.op(operator, x, *operands, **attributes) for _ in range(2)))
    return layers.case(sorted(options))


@covers("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", types="FP32 HYBRID")
def test_float_and_dynamic_range_lstm(rng: np.random.Generator) -> None:
    sequence = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    cases = [
        float_lstm(rng, operator, options, weights)
        for options in CHOICES
        for operator in ("LSTM", sequence)
        for weights in ("FP32", "INT8")
    ]
    cases += [float_lstm(rng, sequence, {"diagonal"}, weights) for weights in ("FP32", "INT8")]
    check([*cases, float_lstm(rng, sequence, set(), "UINT8")])


def bidirectional_lstm(
    rng: np.random.Generator, weights: str, aux: str | None, merge: bool
) -> Case:
    m = Model()
    layers = Layers(rng, m, weights)
    options = CHOICES[rng.integers(len(CHOICES))]
    features, rows = map(int, rng.integers(1, [20, 4]))
    # LiteRT misplaces the states of rows that come first, if it merges the outputs.
    time_major = (merge and rows > 1) or rng.random() < 0.5
    x = sequence_input(rng, m, rows, features, time_major)
    operands, states, aux_weights = [], [], []
    units = int(rng.integers(2, 20))
    outputs = output_count(rng, options, units)
    for _ in range(2):
        operands += float_weights(layers, options, features, units, outputs)
        states += [m.variable([rows, outputs]), m.variable([rows, units])]
        aux_weights += gates(
            options, lambda: layers.weights(units, features) if aux == "weighted" else None
        )
    aux_input = m.input(random_tensor(rng, x.shape)) if aux else None
    results = m.node(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        *[x, *operands, *states, aux_input, *aux_weights],
        outputs=1 if merge else 2,
        time_major=time_major,
        merge_outputs=merge,
        **float_attributes(layers),
    )
    m.output(*results)
    return layers.case(aux)


@covers("BIDIRECTIONAL_SEQUENCE_LSTM", types="FP32 HYBRID")
def test_bidirectional_lstm(rng: np.random.Generator) -> None:
    choices = itertools.product(["FP32", "INT8"], [None, "weighted", "backward"], [False, True])
    check(bidirectional_lstm(rng, *choice) for choice in choices)


def integer_lstm(
    rng: np.random.Generator,
    operator: str,
    options: set[str],
    cell_power: float,
    intermediate_count: int = 5,
) -> Case:
    m = Model()
    features, units, rows = map(int, rng.integers([1, 4, 1], [30, 70, 4]))
    # LiteRT applies only as many peephole weights as there are outputs.
    narrows = "projection" in options and "peepholes" not in options
    outputs = int(rng.integers(1, 40)) if narrows else units

    def constant(dtype: str, reach: float, *shape: int) -> Tensor:
        quant = random_quant(rng, dtype, reach, symmetric=True)
        return m.constant(
            random_tensor(rng, shape, dtype, -127 if dtype == "INT8" else None), quant
        )

    def bias(size: int) -> Tensor:
        return m.constant(random_tensor(rng, [size], "INT32", -9000, 9000), Quant(1e-4))

    hidden = random_quant(rng, "INT8", 1)
    state = random_quant(rng, "INT8", 1.5) if "projection" in options else hidden
    attributes = {"cell_clip": rng.choice([0, 0.7, 10]), "proj_clip": rng.choice([0, 0.5])}
    shape = [rows, features]
    if operator != "LSTM":
        attributes["time_major"] = bool(rng.integers(2))
        shape.insert(0 if attributes["time_major"] else 1, int(rng.integers(2, 12)))
    x = m.input(random_tensor(rng, shape, "INT8"), random_quant(rng, "INT8", 2))
    projection = [constant("INT8", 0.5, outputs, units), bias(outputs)]
    norms = gates(options, lambda: constant("INT16", 2, units))
    operands = [
        *gates(options, lambda: constant("INT8", 1, units, features)),
        *gates(options, lambda: constant("INT8", 0.7, units, outputs)),
        *peepholes(options, lambda: constant("INT16", 1, units)),
        *gates(options, lambda: bias(units)),
        *(projection if "projection" in options else [None] * 2),
        m.variable([rows, outputs], "INT8", state),
        m.variable([rows, units], "INT16", Quant(2.0**cell_power)),
        *(norms if "normalised" in options else [None] * 4),
    ]
    scales = [random_quant(rng, "INT16", 8) for _ in range(4)]
    for _ in range(2):
        inner = [*(Tensor("INT16", scale, [0]) for scale in scales), Tensor("INT8", hidden, [0])]
        y = m.op(
            operator,
            *[x, *operands],
            quant=state,
            intermediates=inner[:intermediate_count],
            fused_activation_function="TANH",
            **attributes,
        )
        m.output(y)
    return Case(m, label=str(sorted(options)), steps=0)


@covers("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", types="INT8")
def test_integer_lstm_has_the_same_bits_in_both_modes(rng: np.random.Generator) -> None:
    sequence = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    cases = [integer_lstm(rng, sequence, set(), power) for power in range(-15, -8)]
    for options, operator in itertools.product(CHOICES, ["LSTM", sequence]):
        cases.append(integer_lstm(rng, operator, options, rng.integers(-13, -9)))
    check(cases)


def byte_gate_lstm(rng: np.random.Generator) -> Case:
    m = integer_lstm(rng, "LSTM", {"no_input_gate", "projection", "normalised"}, -15).model
    # LiteRT loses the state's share of the output gate, by reading past the end of an array.
    m.nodes[0].inputs[8].data[:] = 0
    for node in m.nodes:
        node.intermediates = []
    for _ in range(12):
        quant = random_quant(rng, "INT8", 4)
        for node in m.nodes:
            node.intermediates.append(m.add(Tensor("INT8", quant, [0])))
    return Case(m, steps=0)


def test_integer_lstm_with_8_bit_gates(rng: np.random.Generator) -> None:
    check(byte_gate_lstm(rng) for _ in range(12))


def basic_lstm(rng: np.random.Generator, dtype: str) -> Case:
    m = Model()
    features, units, rows = map(int, rng.integers(1, [20, 40, 4]))
    is_float = dtype == "FP32"
    wide = "FP32" if is_float else "INT16"
    narrow, cell, gate = (
        [None] * 3 if is_float else [Quant(2**-7, 128), Quant(2**-11), Quant(2**-12)]
    )
    weights = random_quant(rng, dtype, 1)
    bias = None if is_float else Quant(weights.scale / 128)
    results = m.node(
        "LSTM",
        m.input(random_tensor(rng, [rows, features], dtype), narrow),
        m.input(random_tensor(rng, [rows, units], dtype), narrow),
        m.constant(random_tensor(rng, [4 * units, features + units], dtype), weights),
        m.constant(
            quantise(rng.normal(size=4 * units), "FP32" if is_float else "INT32", bias), bias
        ),
        m.input(random_tensor(rng, [rows, units], wide), cell),
        outputs=[
            Tensor(dtype, narrow),
            Tensor(wide, cell),
            Tensor(dtype, narrow),
            Tensor(wide, gate),
        ],
        kernel_type="BASIC",
        fused_activation_function="TANH",
    )
    m.output(*results)
    return Case(m, steps=0, atol=1e-5)


@covers("LSTM", types="FP32 UINT8")
def test_basic_lstm(rng: np.random.Generator) -> None:
    check(basic_lstm(rng, dtype) for dtype in ["FP32", "UINT8"] * 3)


def test_lstm_refusals(rng: np.random.Generator) -> None:
    def spoiled(index: int, change: Callable[[Model], Tensor | None]) -> str:
        m = float_lstm(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", set(), "FP32").model
        m.nodes[0].inputs[index] = change(m)
        return refusal(m)

    assert "input 7 is left out" in spoiled(7, lambda m: None)
    assert "'odd'" in spoiled(3, lambda m: m.constant(np.zeros((99, 99), "f4"), name="odd"))
    assert "'odd'" in spoiled(13, lambda m: m.constant(np.zeros(99, "f4"), name="odd"))
    assert "'odd'" in spoiled(19, lambda m: m.variable([1, 999], name="odd"))
    m = float_lstm(rng, "LSTM", set(), "FP32").model
    m.nodes[0].inputs[4] = m.input(m.nodes[0].inputs[4].data)
    assert "not constant" in refusal(m)
    assert "power of two" in refusal(integer_lstm(rng, "LSTM", set(), -11.5).model)
    assert "intermediates" in refusal(integer_lstm(rng, "LSTM", set(), -11, 4).model)
