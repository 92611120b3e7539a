"""The operators that have ONNX's own operands, in graph files, against ONNX Runtime."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx.helper
import onnxruntime

from tests.support import (
    Array,
    Case,
    Model,
    check,
    covers,
    random_tensor,
    refusal,
    request_error,
)

NAMES = {"ROI_ALIGN": "RoiAlign", "NON_MAX_SUPPRESSION": "NonMaxSuppression"}
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
CURVES = {
    "Sigmoid": (), "Tanh": (), "Relu": (), "Softsign": (), "Softplus": (), "LeakyRelu": (0.2,),
    "Elu": (0.7,), "ThresholdedRelu": (0.1,), "HardSigmoid": (0.3, 0.4), "Affine": (0.5, 0.1),
    "ScaledTanh": (0.8, 1.3),
}  # fmt: skip


def run_onnxruntime(
    operator: str, operands: Sequence[Array | None], output_count: int, attributes: dict[str, Any]
) -> list[Array]:
    inputs = {f"x{i}": value for i, value in enumerate(operands) if value is not None}
    node = onnx.helper.make_node(
        NAMES.get(operator, operator),
        ["" if value is None else f"x{i}" for i, value in enumerate(operands)],
        [f"y{i}" for i in range(output_count)],
        **attributes,
    )
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in inputs.items()
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = onnx.helper.make_graph([node], "case", declared, outputs)
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 16)], ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_default_logger_severity(3)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def graph_file(
    operator: str,
    operands: Sequence[Array | None],
    types: int | list[str],
    attributes: dict[str, Any],
    constants: Sequence[int] = (),
) -> Model:
    m = Model(".json")
    given = [x if x is None or i in constants else m.input(x) for i, x in enumerate(operands)]
    # Graph files may list the names, or put spaces between them.
    if "activations" in attributes and operator != "LSTM":
        attributes = attributes | {"activations": " ".join(attributes["activations"])}
    m.output(*m.node(f"ONNX_{operator}", *given, outputs=types, **attributes))
    return m


def cell_operands(rng: np.random.Generator, operator: str, ways: int) -> list[Array | None]:
    steps, rows, features, units = map(int, rng.integers(1, [6, 4, 20, 35]))
    sums = GATES[operator] * units
    optional = [
        random_tensor(rng, [ways, 2 * sums]) / 2,
        random_tensor(rng, [rows], "INT32", 1, steps),
        random_tensor(rng, [ways, rows, units]),
    ]
    if operator == "LSTM":
        optional += [random_tensor(rng, [ways, rows, units]), random_tensor(rng, [ways, 3 * units])]
    weights = [random_tensor(rng, [ways, sums, depth]) / depth**0.5 for depth in (features, units)]
    x = random_tensor(rng, [steps, rows, features])
    return [x, *weights, *(value if rng.random() < 0.6 else None for value in optional)]


def cell(
    rng: np.random.Generator,
    operator: str,
    direction: str,
    layout: int,
    curves: list[str] | None = None,
    **attributes: object,
) -> Case:
    ways = 2 if direction == "bidirectional" else 1
    operands = cell_operands(rng, operator, ways)
    attributes |= {"direction": direction, "hidden_size": operands[2].shape[2]}
    if curves:
        attributes["activations"] = curves * ways
        for index, name in enumerate(["activation_alpha", "activation_beta"]):
            if values := [CURVES[c][index] for c in curves * ways if len(CURVES[c]) > index]:
                attributes[name] = values
    count = 3 if operator == "LSTM" else 2
    expected = run_onnxruntime(operator, operands, count, attributes)
    if layout:  # Which ONNX Runtime lacks.
        operands = [
            x.swapaxes(0, 1) if x is not None and i in (0, 5, 6) else x
            for i, x in enumerate(operands)
        ]
        expected = [expected[0].transpose(2, 0, 1, 3), *(y.swapaxes(0, 1) for y in expected[1:])]
    constants = (1, 2, 3, 7) if rng.random() < 0.8 else ()
    m = graph_file(operator, operands, count, attributes | {"layout": layout}, constants)
    return Case(m, expected=expected, rtol=1e-4, atol=1e-5)


@covers("ONNX_LSTM ONNX_GRU ONNX_RNN", types="FP32", oracle="ONNX Runtime")
def test_cells(rng: np.random.Generator) -> None:
    cases = []
    for direction, layout in itertools.product(["forward", "reverse", "bidirectional"], [0, 1]):
        cases += [cell(rng, operator, direction, layout) for operator in GATES]
        cases.append(cell(rng, "GRU", direction, layout, linear_before_reset=1))
    cases += [cell(rng, operator, "forward", 0, clip=0.4) for operator in GATES]
    cases.append(cell(rng, "GRU", "forward", 0, clip=0.4, linear_before_reset=1))
    cases.append(cell(rng, "LSTM", "forward", 0, input_forget=1))
    cases += [cell(rng, "GRU", "bidirectional", 0, ["Sigmoid", name]) for name in CURVES]
    cases.append(cell(rng, "LSTM", "bidirectional", 0, ["HardSigmoid", "LeakyRelu", "Softsign"]))
    cases.append(cell(rng, "RNN", "bidirectional", 0, ["Relu"]))
    check(cases)


def test_cell_refusals(rng: np.random.Generator) -> None:
    x, w, r = cell_operands(rng, "GRU", 1)[:3]

    def gru(*more: Array | None, **attributes: object) -> Model:
        return graph_file("GRU", [x, w, r, *more], 1, attributes, constants=(1, 2))

    assert "Cosine" in refusal(gru(activations=["Tanh", "Cosine"]))
    assert "expected 2" in refusal(gru(activations=["Tanh"]))
    assert "shape" in refusal(gru(direction="bidirectional"))
    assert "expected a length" in request_error(gru(None, np.full(x.shape[1], len(x) + 1, "i4")))


@covers("ONNX_NON_MAX_SUPPRESSION", types="FP32 FP16", oracle="ONNX Runtime")
def test_non_max_suppression(rng: np.random.Generator) -> None:
    cases = []
    for centres, given, dtype in itertools.product([0, 1], range(4), ["f4", "f2"]):
        images, classes, count = map(int, rng.integers(1, [3, 4, 60]))
        scores = rng.permutation(images * classes * count).reshape(images, classes, count) / 512
        operands = [random_tensor(rng, [images, count, 4], dtype, 0, 1), scores.astype(dtype)]
        operands += [rng.integers(1, 30, 1), *random_tensor(rng, [2, 1], dtype, 0, 0.4)][:given]
        attributes = {"center_point_box": centres}
        widened = [x.astype("f4") if x.dtype == dtype else x for x in operands]
        expected = run_onnxruntime("NON_MAX_SUPPRESSION", widened, 1, attributes)
        m = graph_file("NON_MAX_SUPPRESSION", operands, ["INT64"], attributes)
        cases.append(Case(m, expected=expected))
    check(cases)


@covers("ONNX_ROI_ALIGN", types="FP32", oracle="ONNX Runtime")
def test_roi_align(rng: np.random.Generator) -> None:
    cases = []
    for mode, origin, ratio in itertools.product(
        ["avg", "max"], ["half_pixel", "output_half_pixel"], [0, 1, 3]
    ):
        x = random_tensor(rng, rng.integers(1, [3, 5, 12, 12]))
        regions = np.sort(random_tensor(rng, [6, 2, 2], "FP32", -5, 25), 1).reshape(6, 4)
        operands = [x, regions, rng.integers(len(x), size=6)]
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": origin,
            "sampling_ratio": ratio,
            "spatial_scale": 0.5,
            "output_height": int(rng.integers(1, 5)),
            "output_width": int(rng.integers(1, 5)),
        }
        expected = run_onnxruntime("ROI_ALIGN", operands, 1, attributes)
        cases.append(
            Case(graph_file("ROI_ALIGN", operands, 1, attributes), expected=expected, atol=1e-5)
        )
    check(cases)
