"""NNAPI's operations on boxes and regions, and PRIOR_BOX, against NumPy statements of them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    Tensor,
    check,
    covers,
    quantise,
    refusal,
    request_error,
)

TYPES = ["FP32", "UINT8", "INT8"]
LAYOUTS = ["NHWC", "NCHW"]


class Builder:
    """A graph file whose scores have one type, and whose boxes are UINT16 if that is quantised."""

    def __init__(self, dtype: str, layout: str = "NHWC") -> None:
        self.model, self.layout = Model(".json"), layout
        is_float = dtype.startswith("FP")
        self.scores = Tensor(
            dtype, None if is_float else Quant(1 / 100, 128 if dtype == "UINT8" else 0)
        )
        self.boxes = Tensor(dtype) if is_float else Tensor("UINT16", Quant(1 / 8))

    def laid_out(self, values: Array) -> Array:
        return (
            values.transpose(0, 3, 1, 2) if self.layout == "NCHW" and values.ndim == 4 else values
        )

    def input(self, values: npt.ArrayLike, kind: Tensor) -> Array:
        """Adds an input, and gives the real values that it holds."""
        stored = quantise(values, kind.dtype, kind.quant)
        self.model.input(self.laid_out(stored), kind.quant)
        real = stored.astype("f8")
        return (real - kind.quant.zero_point) * kind.quant.scales[0] if kind.quant else real

    def indices(self, values: npt.ArrayLike) -> Array:
        self.model.input(np.asarray(values, "i4"))
        return values

    def case(
        self, operator: str, outputs: Sequence[tuple[Any, Tensor]], **attributes: object
    ) -> Case:
        """Each output is its real values and its kind."""
        m = self.model
        declared = [Tensor(kind.dtype, kind.quant) for _, kind in outputs]
        m.output(*m.node(operator, *m.inputs, outputs=declared, **attributes))
        expected = [self.laid_out(quantise(y, kind.dtype, kind.quant)) for y, kind in outputs]
        return Case(
            m, expected=expected, exact_steps=1, atol=None if self.scores.dtype == "FP16" else 1e-4
        )


INDEX = Tensor("INT32")


def random_boxes(rng: np.random.Generator, count: int, reach: float) -> Array:
    low = rng.uniform(0, reach / 2, (count, 2))
    return np.hstack([low, low + rng.uniform(reach / 8, reach / 2, (count, 2))])


def overlap(a: Array, b: Array) -> float:
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(
    boxes: Array,
    scores: Array,
    threshold: float,
    decay: Callable[[float], float],
    floor: float = 1e-09,
) -> list[tuple[int, float]]:
    """The index and final score of each box that is kept, best first."""
    left, kept = {i: score for i, score in enumerate(scores) if score > threshold}, []
    while left:
        best = max(left, key=left.get)
        kept.append((best, left.pop(best)))
        left = {i: score * decay(overlap(boxes[i], boxes[best])) for i, score in left.items()}
        left = {i: score for i, score in left.items() if score >= floor}
    return kept


def moved(boxes: Array, deltas: Array, image_size: Array) -> Array:
    size = boxes[..., 2:] - boxes[..., :2]
    centre = boxes[..., :2] + size / 2 + deltas[..., :2] * size
    half = np.exp(deltas[..., 2:]) * size / 2
    return np.concatenate([centre - half, centre + half], -1).clip(
        0, np.tile(image_size[..., ::-1], 2)
    )


@covers("AXIS_ALIGNED_BBOX_TRANSFORM", types="FP32 UINT16", oracle="NumPy")
def test_bbox_transform(rng: np.random.Generator) -> None:
    cases = []
    for dtype in [*TYPES, "FP16"]:
        b = Builder(dtype)
        boxes = b.input(random_boxes(rng, 7, 60), b.boxes)
        deltas = b.input(rng.uniform(-1, 1, (7, 12)), b.scores).reshape(7, 3, 4)
        images = b.indices(rng.integers(2, size=7))
        sizes = b.input([[40, 70], [64, 30]], b.boxes)
        y = moved(boxes[:, None], deltas, sizes[images, None]).reshape(7, 12)
        cases.append(b.case("AXIS_ALIGNED_BBOX_TRANSFORM", [(y, b.boxes)]))
    check(cases)


def box_with_nms_limit(rng: np.random.Generator, dtype: str, kernel: str, limit: int) -> Case:
    b = Builder(dtype)
    scores = b.input((rng.permutation(100)[:96] + 1).reshape(24, 4) / 100, b.scores)
    boxes = b.input(random_boxes(rng, 96, 50).reshape(24, 16), b.boxes).reshape(24, 4, 4)
    images = b.indices(np.sort(rng.choice([0, 1, 3], 24)))
    decay = {
        "HARD": lambda iou: iou < 0.21,
        "LINEAR": lambda iou: 1 if iou < 0.21 else 1 - iou,
        "GAUSSIAN": lambda iou: np.exp(-iou * iou / 0.3),
    }[kernel]
    rows = []
    for image in np.unique(images):
        own_scores, own_boxes = scores[images == image], boxes[images == image]
        found = [
            (score, own_boxes[i, label], label, image)
            for label in (1, 2, 3)
            for i, score in suppress(own_boxes[:, label], own_scores[:, label], 0.255, decay, 0.205)
        ]
        found.sort(key=lambda row: -row[0])
        rows += sorted(found if limit < 0 else found[:limit], key=lambda row: row[2])
    outputs = zip(zip(*rows, strict=True), [b.scores, b.boxes, INDEX, INDEX], strict=True)
    attributes = {"score_threshold": 0.255, "iou_threshold": 0.21, "nms_score_threshold": 0.205}
    return b.case(
        "BOX_WITH_NMS_LIMIT",
        list(outputs),
        nms_kernel=kernel,
        max_detections=limit,
        sigma=0.3,
        **attributes,
    )


@covers("BOX_WITH_NMS_LIMIT", types=[*TYPES, "FP16"], oracle="NumPy")
def test_box_with_nms_limit(rng: np.random.Generator) -> None:
    choices = itertools.product([*TYPES, "FP16"], ["HARD", "LINEAR", "GAUSSIAN"], [-1, 4])
    check(box_with_nms_limit(rng, *choice) for choice in choices)


def generate_proposals(
    rng: np.random.Generator, dtype: str, layout: str, before: int, after: int
) -> Case:
    b = Builder(dtype, layout)
    scores = b.input(rng.uniform(0.05, 1, (2, 4, 5, 3)), b.scores)
    deltas = b.input(rng.uniform(-0.5, 0.5, (2, 4, 5, 12)), b.scores)
    anchor_kind = Tensor("INT16", Quant(1 / 8)) if b.scores.quant else b.scores
    anchors = b.input(random_boxes(rng, 3, 30) - 8, anchor_kind)
    sizes = b.input([[30, 44], [36, 25]], b.boxes)
    shifts = np.array([[x * 8, y * 6] * 2 for y in range(4) for x in range(5)])
    anchors = (shifts[:, None] + anchors).reshape(-1, 4)
    rows = []
    for image, own_scores in enumerate(scores.reshape(2, -1)):
        boxes = moved(anchors, deltas[image].reshape(-1, 4), sizes[image])
        ranked = np.argsort(-own_scores, kind="stable")[: before or None]
        ranked = ranked[(boxes[ranked, 2:] - boxes[ranked, :2] > 2.01).all(1)]
        kept = suppress(boxes[ranked], own_scores[ranked], 0, lambda iou: iou < 0.31)
        rows += [(score, boxes[ranked[i]], image) for i, score in kept[: after or None]]
    outputs = zip(zip(*rows, strict=True), [b.scores, b.boxes, INDEX], strict=True)
    limits = {"pre_nms_top_n": before, "post_nms_top_n": after, "min_size": 2.01}
    return b.case(
        "GENERATE_PROPOSALS",
        list(outputs),
        stride_h=6,
        stride_w=8,
        iou_threshold=0.31,
        layout=layout,
        **limits,
    )


@covers("GENERATE_PROPOSALS", types=[*TYPES, "FP16"], oracle="NumPy")
def test_generate_proposals(rng: np.random.Generator) -> None:
    choices = itertools.product([*TYPES, "FP16"], LAYOUTS, [(0, 0), (20, 6)])
    check(generate_proposals(rng, dtype, layout, *limits) for dtype, layout, limits in choices)


def detection_postprocessing(rng: np.random.Generator, regular: bool, background: bool) -> Case:
    b = Builder("FP32")
    scores = b.input(rng.uniform(0, 1, (2, 30, 4)), b.scores)[..., 1:]
    codes = b.input(rng.uniform(-1, 1, (2, 30, 4)), b.scores) / [10, 8, 5, 4]
    anchors = b.input(rng.uniform(0.3, 0.7, (30, 4)), b.scores)
    centre = anchors[:, :2] + codes[..., :2] * anchors[:, 2:]
    half = np.exp(codes[..., 2:]) * anchors[:, 2:] / 2
    boxes = np.concatenate([centre - half, centre + half], -1)
    slots = 8 if regular else 16
    y, counts = np.zeros((2, slots, 6)), []
    for image, own in enumerate(scores):
        columns = own.T if regular else [own.max(1)]
        kept = [suppress(boxes[image], column, 0.5, lambda iou: iou < 0.3) for column in columns]
        if regular:
            found = [(i, label) for label, best in enumerate(kept) for i, _ in best[:3]]
            found = sorted(found, key=lambda pair, own=own: -own[pair])[:8]
        else:
            found = [(i, label) for i, _ in kept[0][:8] for label in np.argsort(-own[i])[:2]]
        y[image, : len(found)] = [[own[i, c], *boxes[image, i], c + background] for i, c in found]
        counts.append(len(found) * 8 // slots)
    return b.case(
        "DETECTION_POSTPROCESSING",
        [(y[..., 0], b.scores), (y[..., 1:5], b.boxes), (y[..., 5], INDEX), (counts, INDEX)],
        **{"y_scale": 10, "x_scale": 8, "h_scale": 5, "w_scale": 4},
        **{"max_detections": 8, "max_classes_per_detection": 2, "detections_per_class": 3},
        **{"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3},
        use_regular_nms=regular,
        is_background_in_label=background,
    )


@covers("DETECTION_POSTPROCESSING", types="FP32", oracle="NumPy")
def test_detection_postprocessing(rng: np.random.Generator) -> None:
    check(
        detection_postprocessing(rng, *flags)
        for flags in itertools.product([False, True], repeat=2)
    )


def bin_weights(low: float, high: float, bins: int, samples: int, size: int) -> Array:
    """How much each cell of an axis adds to each bin."""
    step = max(high - low, 1) / bins
    samples = samples or int(np.ceil(step))
    points = (low + (np.arange(bins * samples) + 0.5) * step / samples).clip(0, size - 1)
    return (1 - abs(points[:, None] - np.arange(size))).clip(0).reshape(bins, samples, size).mean(1)


def bin_slices(low: float, high: float, bins: int) -> list[slice]:
    low, high = np.floor(low + 0.5), np.floor(high + 0.5)
    edges = low + np.arange(bins + 1) * (high - low + 1) / bins
    return [slice(int(first), int(np.ceil(end))) for first, end in itertools.pairwise(edges)]


def region_case(
    rng: np.random.Generator,
    operator: str,
    dtype: str,
    layout: str,
    samples: Sequence[int] = (0, 0),
) -> Case:
    b = Builder(dtype, layout)
    x = b.input(rng.uniform(-1, 1, (2, 9, 11, 3)), b.scores)
    regions = b.input(random_boxes(rng, 5, 1) * [44, 18, 44, 18], b.boxes) / [4, 2, 4, 2]
    attributes = {
        "output_height": 2,
        "output_width": 4,
        "stride_h": 2,
        "stride_w": 4,
        "layout": layout,
    }
    y = []
    for image, (left, top, right, bottom) in zip(
        b.indices(rng.integers(2, size=5)), regions, strict=True
    ):
        if operator == "ROI_ALIGN":
            attributes |= {"sampling_h": samples[0], "sampling_w": samples[1]}
            down = bin_weights(top, bottom, 2, samples[0], 9)
            across = bin_weights(left, right, 4, samples[1], 11)
            y.append(np.einsum("ih,jw,hwc->ijc", down, across, x[image]))
        else:
            bins = itertools.product(bin_slices(top, bottom, 2), bin_slices(left, right, 4))
            cells = [x[image][pair].reshape(-1, 3) for pair in bins]
            y.append(np.reshape([c.max(0) if c.size else np.zeros(3) for c in cells], (2, 4, 3)))
    return b.case(operator, [(y, b.scores)], **attributes)


@covers("ROI_ALIGN ROI_POOLING", types=TYPES, oracle="NumPy")
def test_roi_align_and_pooling(rng: np.random.Generator) -> None:
    cases = []
    for choice in itertools.product(TYPES, LAYOUTS):
        cases += [region_case(rng, "ROI_ALIGN", *choice, samples) for samples in [(0, 0), (3, 2)]]
        cases.append(region_case(rng, "ROI_POOLING", *choice))
    check(cases)


def test_bad_regions_fail_the_request(rng: np.random.Generator) -> None:
    m = region_case(rng, "ROI_ALIGN", "FP32", "NHWC").model
    x, regions, images = (tensor.example for tensor in m.inputs)
    assert "image's index" in request_error(m, [x, regions, images + 2])
    for factor in np.nan, 1e9:
        assert "finite sides" in request_error(m, [x, regions * np.float32(factor), images])


def refined_peak(heat: Array) -> list[float]:
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    g = np.pad(heat, 1, "reflect")[row : row + 3, column : column + 3]
    slope = np.array([g[1, 2] - g[1, 0], g[2, 1] - g[0, 1]]) / 2
    mixed = (g[2, 2] - g[2, 0] - g[0, 2] + g[0, 0]) / 4
    curvature = np.array([[g[1] @ [1, -2, 1], mixed], [mixed, g[:, 1] @ [1, -2, 1]]])
    step = (
        -np.linalg.solve(curvature, slope) if abs(np.linalg.det(curvature)) > 1e-5 else np.zeros(2)
    )
    step *= 1.5 / max(1.5, *abs(step))
    return [g[1, 1] + slope @ step + step @ curvature @ step / 2, *(step + 0.5 + [column, row])]


@covers("HEATMAP_MAX_KEYPOINT", types=TYPES, oracle="NumPy")
def test_heatmap_max_keypoint(rng: np.random.Generator) -> None:
    cases = []
    for dtype, layout, size in itertools.product(TYPES, LAYOUTS, [2, 5]):
        b = Builder(dtype, layout)
        maps = b.input(rng.uniform(-1, 1, (3, size, size, 4)), b.scores)
        boxes = b.input(random_boxes(rng, 3, 20) + 20, b.boxes)[:, None]
        peaks = np.array([[refined_peak(heat[..., k]) for k in range(4)] for heat in maps])
        points = boxes[..., :2] + peaks[..., 1:] / size * (boxes[..., 2:] - boxes[..., :2])
        outputs = [(peaks[..., 0], b.scores), (points, b.boxes)]
        cases.append(b.case("HEATMAP_MAX_KEYPOINT", outputs, layout=layout))
    check(cases)


def prior_box(dtype: str, layout: str, plain: bool) -> Case:
    b = Builder(dtype, layout)
    b.input(np.zeros((1, 3, 4, 2)), b.scores)
    if plain:
        b.input(np.zeros((1, 30, 48, 3)), b.scores)
        attributes = {"min_sizes": [9], "aspect_ratios": [1, 4], "flip": False, "variances": 0.3}
        sizes, steps, offset = [[9, 9], [18, 4.5]], [12, 10], 0.5
    else:
        attributes = {
            "min_sizes": [4, 18],
            "max_sizes": [9, 32],
            "aspect_ratios": [4, 0.25],
            "clip": True,
        }
        attributes |= {
            "image_height": 30,
            "image_width": 48,
            "step_h": 8,
            "step_w": 11,
            "offset": 0.25,
        }
        attributes["variances"] = [0.1, 0.2, 0.3, 0.4]
        sizes = [[4, 4], [6, 6], [8, 2], [2, 8], [18, 18], [24, 24], [36, 9], [9, 36]]
        steps, offset = [11, 8], 0.25
    centres = (np.array([[[x, y]] for y in range(3) for x in range(4)]) + offset) * steps
    half = np.array(sizes) / 2
    boxes = np.concatenate([centres - half, centres + half], -1) / [48, 30, 48, 30]
    rows = [
        boxes if plain else boxes.clip(0, 1),
        np.broadcast_to(attributes["variances"], boxes.shape),
    ]
    return b.case(
        "PRIOR_BOX", [(np.reshape(rows, (2, -1)), Tensor("FP32"))], layout=layout, **attributes
    )


@covers("PRIOR_BOX", types=[*TYPES, "FP16"], oracle="NumPy")
def test_prior_box() -> None:
    check(
        prior_box(*choice) for choice in itertools.product([*TYPES, "FP16"], LAYOUTS, [False, True])
    )


def test_prior_box_refusals() -> None:
    for name, value in (
        ("max_sizes", [9]),
        ("variances", [1, 2]),
        ("min_sizes", [0, 1]),
        ("image_width", 0),
    ):
        m = prior_box("FP32", "NHWC", plain=False).model
        m.nodes[0].attributes[name] = value
        assert name in refusal(m)
