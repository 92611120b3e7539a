"""The RNN operators and SVDF against LiteRT, and Circle's GRU against its definition."""

import itertools

import numpy as np

from tests.support import (
    Case,
    Model,
    Quant,
    Tensor,
    check,
    covers,
    random_quant,
    random_tensor,
    refusal,
)
from tests.support.recurrent import ACTIVATIONS, Layers, sequence_input

WEIGHTS = ["FP32", "INT8"]


def rnn_operands(layers: Layers, rows: int, features: int) -> list[Tensor]:
    units = int(layers.rng.integers(1, 40))
    weights = [layers.weights(units, features), layers.weights(units, units), layers.vector(units)]
    return [*weights, layers.model.variable([rows, units])]


def rnn(rng: np.random.Generator, weights: str, activation: str, time_major: bool | None) -> Case:
    m = Model()
    layers = Layers(rng, m, weights)
    rows, features = map(int, rng.integers(1, [4, 30]))
    attributes = layers.attributes | {"fused_activation_function": activation}
    if time_major is None:
        operator, x = "RNN", m.input(random_tensor(rng, [rows, features]))
    else:
        operator, x = (
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            sequence_input(rng, m, rows, features, time_major),
        )
        attributes["time_major"] = time_major
    operands = rnn_operands(layers, rows, features)
    m.output(*(m.op(operator, x, *operands, **attributes) for _ in range(2)))
    return layers.case()


@covers("RNN UNIDIRECTIONAL_SEQUENCE_RNN", types="FP32 HYBRID")
def test_rnn(rng: np.random.Generator) -> None:
    cases = [rnn(rng, *c) for c in itertools.product(WEIGHTS, ACTIVATIONS, [None, False, True])]
    check([*cases, rnn(rng, "FP32", "SIGN_BIT", None)])


def bidirectional_rnn(
    rng: np.random.Generator, weights: str, aux: str | None, merge: bool, time_major: bool
) -> Case:
    m = Model()
    layers = Layers(rng, m, weights)
    rows, features = map(int, rng.integers(1, [4, 20]))
    x = sequence_input(rng, m, rows, features, time_major)
    directions = [rnn_operands(layers, rows, features) for _ in range(2)]
    aux_weights = [
        layers.weights(*way[0].shape) if aux == "weighted" else None for way in directions
    ]
    results = m.node(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        *[x, *directions[0], *directions[1]],
        *[m.input(random_tensor(rng, x.shape)) if aux else None, *aux_weights],
        outputs=1 if merge else 2,
        fused_activation_function=rng.choice(ACTIVATIONS),
        merge_outputs=merge,
        time_major=time_major,
        **layers.attributes,
    )
    m.output(*results)
    return layers.case(aux)


@covers("BIDIRECTIONAL_SEQUENCE_RNN", types="FP32 HYBRID")
def test_bidirectional_rnn(rng: np.random.Generator) -> None:
    """Leaves out LiteRT's faults: with time first, its dynamic-range kernel runs the sequence once
    for each step; with rows first, it ignores the backward direction's own input."""
    forms = [("FP32", "backward", True)]
    for aux in None, "weighted":
        forms += [("FP32", aux, True), ("FP32", aux, False), ("INT8", aux, False)]
    check(
        bidirectional_rnn(rng, weights, aux, merge, time_major)
        for weights, aux, time_major in forms
        for merge in (False, True)
    )


def test_a_state_that_is_an_input_comes_back_as_an_output(rng: np.random.Generator) -> None:
    x, state = random_tensor(rng, [2, 3]), random_tensor(rng, [2, 4])
    w, r, bias = (random_tensor(rng, shape) for shape in ([4, 3], [4, 4], [4]))
    m = Model(".json")
    given = m.input(state)
    m.output(*m.node("RNN", m.input(x), w, r, bias, given, outputs=2))
    m.output(m.op("NEG", given))
    y = x @ w.T + state @ r.T + bias
    check(Case(m, expected=[y, y, -state], atol=1e-5))


def svdf(rng: np.random.Generator, dtype: str, weights: str, rank: int | None = None) -> Case:
    """Several nodes share the state, so that its memory fills and shifts."""
    m = Model()
    layers = Layers(rng, m, weights)
    rows, features, units, filter_rank, memory = map(int, rng.integers(1, [4, 30, 9, 4, 6]))
    filters = units * filter_rank
    attributes = layers.attributes | {"rank": rank or filter_rank}
    if dtype == "FP32":
        attributes["fused_activation_function"] = rng.choice(ACTIVATIONS)
        time, bias = layers.weights(filters, memory), layers.vector(units)
        state = m.variable([rows, filters * memory])
    else:
        attributes["fused_activation_function"] = "RELU"
        time = m.constant(random_tensor(rng, [filters, memory], "INT16", -3000, 3000), Quant(3e-4))
        bias = m.constant(random_tensor(rng, [units], "INT32", -1e6, 1e6), Quant(1e-7))
        state = m.variable([rows, filters * memory], "INT16", Quant(4e-4))
    operands = [
        layers.weights(filters, features),
        time,
        bias if rng.random() < 0.7 else None,
        state,
    ]
    for _ in range(memory + 1):
        x = m.input(random_tensor(rng, [rows, features], dtype), random_quant(rng, dtype))
        m.output(m.op("SVDF", x, *operands, quant=random_quant(rng, dtype), **attributes))
    return Case(m, steps=0, atol=1e-5)


@covers("SVDF", types="FP32 HYBRID INT8")
def test_svdf(rng: np.random.Generator) -> None:
    check(svdf(rng, *types) for types in [("FP32", "FP32"), ("FP32", "INT8"), ("INT8", "INT8")] * 4)


def gru(
    rng: np.random.Generator, biased: bool, sequences: bool, time_major: bool | None, rows: int
) -> Case:
    steps, features, units = map(int, rng.integers([2, 1, 1], [6, 20, 40]))
    x, hidden = random_tensor(rng, [steps, rows, features]), random_tensor(rng, [rows, units])
    w, r = (random_tensor(rng, [3 * units, depth]) / 4 for depth in (features, units))
    w_bias, r_bias = (random_tensor(rng, [3 * units]) * biased for _ in range(2))
    m = Model()
    operands = [r, r_bias, w, w_bias] if biased else [r, w]
    given = m.input(x if time_major is not False else x.swapaxes(0, 1))
    attributes = {"return_sequences": sequences, "time_major": bool(time_major)}
    m.output(m.op("GRU", given, *operands, hidden, **attributes))

    outputs = []
    for step in x:
        (xz, xr, xn), (hz, hr, hn) = (
            np.split(s, 3, 1) for s in (step @ w.T + w_bias, hidden @ r.T + r_bias)
        )
        kept, reset = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
        hidden = kept * hidden + (1 - kept) * np.tanh(xn + reset * hn)
        outputs.append(hidden)
    y = np.stack(outputs if sequences else outputs[-1:])
    return Case(m, expected=[y if time_major is not False else y.swapaxes(0, 1)], atol=1e-5)


@covers("GRU", types="FP32", oracle="NumPy")
def test_gru(rng: np.random.Generator) -> None:
    cases = [
        gru(rng, *flags, rows) for *flags, rows in itertools.product(*[[False, True]] * 3, [1, 3])
    ]
    # As ONE writes it: time comes first, yet the flag is not set.
    check([*cases, gru(rng, True, False, None, 1)])


def test_refusals(rng: np.random.Generator) -> None:
    assert "multiple of the rank" in refusal(svdf(rng, "FP32", "FP32", rank=97).model)
    m = bidirectional_rnn(rng, "FP32", "weighted", False, False).model
    m.nodes[0].inputs[9] = None
    assert "input 9 is left out" in refusal(m)
    m = bidirectional_rnn(rng, "FP32", None, True, False).model
    m.nodes[0].attributes["merge_outputs"] = False
    assert "merge_outputs" in refusal(m)
