"""TFLite's detection and suppression operators, against LiteRT."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    check,
    covers,
    quantise,
    random_quant,
    random_tensor,
    refusal,
    request_error,
    run_litert,
)

DETECTION = "TFLite_Detection_PostProcess"
Operand = tuple[Array, Quant | None]


def detector(operands: Iterable[Operand], **attributes: object) -> Model:
    m = Model()
    boxes, scores, anchors = operands
    inputs = m.input(*boxes), m.input(*scores), m.constant(*anchors)
    m.output(*m.node(DETECTION, *inputs, outputs=["FP32"] * 4, **attributes))
    return m


def random_detection(
    rng: np.random.Generator, dtype: str, regular: bool, labels: int, images: int = 1
) -> tuple[list[Operand], dict[str, Any]]:
    count, classes, background = map(int, rng.integers([1, labels, 0], [150, 90, 2]))
    box_quant, score_quant, anchor_quant = (
        [None] * 3
        if dtype == "FP32"
        else [random_quant(rng, dtype), Quant(1 / 256), Quant(1 / 200)]
    )
    # Within a box no scores tie, because LiteRT's order of its classes is then unspecified.
    scores = np.array([rng.permutation(256)[: classes + background] for _ in range(images * count)])
    scores = scores.reshape(images, count, -1) / 256
    operands = [
        (random_tensor(rng, [images, count, 4 + 2 * rng.integers(2)], dtype), box_quant),
        (quantise(scores, dtype, score_quant), score_quant),
        (quantise(rng.uniform(0.2, 0.8, (count, 4)), dtype, anchor_quant), anchor_quant),
    ]
    attributes = {
        "max_detections": int(rng.integers(1, 30)),
        "max_classes_per_detection": labels,
        "detections_per_class": int(rng.integers(1, 5)),
        "use_regular_nms": regular,
        "nms_score_threshold": float(rng.choice([0, 0.5, 250 / 256])),
        "nms_iou_threshold": float(rng.uniform(0.1, 0.7)),
        "num_classes": classes,
        **{"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0},
    }
    return operands, attributes


def litert_detections(operands: list[Operand], attributes: dict[str, Any]) -> list[Array]:
    """With zeros where LiteRT leaves its outputs unwritten."""
    *lists, count = run_litert(detector(operands, **attributes))
    labels = 1 if attributes["use_regular_nms"] else attributes["max_classes_per_detection"]
    for values in lists:
        values[:, int(count[0]) * labels :] = 0
    return [*lists, count]


def as_int8(operand: Operand) -> Operand:
    values, quant = operand
    return (values ^ 128).view("i1"), Quant(quant.scale, quant.zero_point - 128)


@covers(DETECTION, types="FP32 UINT8 INT8")
def test_detection(rng: np.random.Generator) -> None:
    cases = []
    for dtype, regular, labels in itertools.product(["FP32", "UINT8"], [False, True], [1, 1, 3]):
        operands, attributes = random_detection(rng, dtype, regular, labels)
        expected = litert_detections(operands, attributes)
        cases.append(Case(detector(operands, **attributes), expected=expected))
        if dtype == "UINT8":
            cases.append(Case(detector(map(as_int8, operands), **attributes), expected=expected))
    check(cases)


def test_each_image_of_a_batch_has_its_own_detections(rng: np.random.Generator) -> None:
    (boxes, scores, anchors), attributes = random_detection(rng, "UINT8", False, 1, images=3)
    alone = [
        [(boxes[0][i : i + 1], boxes[1]), (scores[0][i : i + 1], scores[1]), anchors]
        for i in range(3)
    ]
    answers = [litert_detections(operands, attributes) for operands in alone]
    expected = [np.concatenate(output) for output in zip(*answers, strict=True)]
    check(
        Case(detector(operands, **attributes), [boxes[0], scores[0]], expected)
        for operands in ([boxes, scores, anchors], alone[0])
    )


def test_detection_refusals(rng: np.random.Generator) -> None:
    operands, attributes = random_detection(rng, "FP32", False, 1)
    assert "background" in refusal(detector(operands, **attributes | {"num_classes": 500}))
    assert "h_scale" in refusal(detector(operands, **attributes | {"h_scale": 0.0}))
    operands[0] = (operands[0][0][..., :3], None)
    assert "at least 4" in refusal(detector(operands, **attributes))


def suppression(
    rng: np.random.Generator, limit: int, sigma: float | None = None, constant_limit: bool = True
) -> Model:
    m = Model()
    count = int(rng.integers(1, 80))
    limit = np.int32(limit)
    operands = [
        m.input(random_tensor(rng, [count, 4])),
        m.input(random_tensor(rng, [count], "FP32", 0, 1)),
        limit if constant_limit else m.input(limit),
        *(m.input(np.float32(rng.uniform(0.1, 0.6))) for _ in range(2)),
    ]
    if sigma is None:
        m.output(*m.node("NON_MAX_SUPPRESSION_V4", *operands, outputs=["INT32"] * 2))
    else:
        operands.append(m.input(np.float32(sigma)))
        m.output(*m.node("NON_MAX_SUPPRESSION_V5", *operands, outputs=["INT32", "FP32", "INT32"]))
    return m


@covers("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", types="FP32")
def test_non_max_suppression(rng: np.random.Generator) -> None:
    choices = itertools.product([0, 1, 7, 100], [None, 0, 0.1, 0.5], [False, True])
    check(Case(suppression(rng, *choice)) for choice in choices)


def test_suppression_refusals(rng: np.random.Generator) -> None:
    assert "0 or more" in refusal(suppression(rng, -1))
    assert "0 or more" in request_error(suppression(rng, 5, sigma=-1))
