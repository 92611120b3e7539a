"""`softmax`, `detect` and masks, against their definitions in NumPy, and LiteRT for real models."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from PIL import Image, ImageOps
from scipy.special import expit, softmax
from tritonclient.utils import InferenceServerException

from tests.support import Array, Model, Quant, Serve, Server, rpc, run_litert
from tests.support import serving as s
from tests.support.commands import tensord
from tests.support.onnx_graphs import Graph

Found = list[tuple[int, float, Array]]  # Class, score and box.

WIDTH, HEIGHT = 192, 128
ANCHORS = 24 * 16 + 12 * 8 + 6 * 4
NAMES = ["cat", "dog's bowl", "<b>é</b>"]
RECTANGLE = (110, 40, 180, 130)  # In a photo of 300 x 200.
PNG = {"Accept": "image/png"}
RESIZES = {
    "stretch": {},
    "letterbox": {"resize": "letterbox", "image_size": "64"},
    "crop": {"resize": "shorter", "image_size": "72", "crop": "64"},
}
RNG = np.random.default_rng(18)


def scattered(count: int, extra: int) -> Array:
    """Rows of centre, size and `extra` scores, crowded enough for suppression to matter."""
    centres = RNG.uniform(0.2, 0.8, (count, 2)) * (WIDTH, HEIGHT)
    scores = RNG.random((count, extra)) ** 3
    return np.hstack([centres, RNG.uniform(40, 70, (count, 2)), scores]).astype("f4")


def corners(boxes: Array) -> Array:
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


V8, V5 = scattered(ANCHORS, 3), scattered(3 * ANCHORS, 4)
SHARES = np.array([WIDTH, HEIGHT] * 2 + [1] * 3, "f4")
FINISHED = np.zeros((300, 6), "f4")
FINISHED[:40] = np.hstack([corners(V8[:40]), V8[:40, 4:5], RNG.integers(0, 3, (40, 1))])
QUERIES = V8[:20, :4] / SHARES[:4]
LOGITS = RNG.normal(0, 2, (20, 4)).astype("f4")
MAP = RNG.normal(0, 1, (5, HEIGHT // 16, WIDTH // 16)).astype("f4")


def with_metadata(g: Graph, **properties: Any) -> bytes:
    model = g.model()
    onnx.helper.set_model_props(model, {key: str(value) for key, value in properties.items()})
    return bytes(model.SerializeToString())


def ultralytics(task: str = "detect", **more: Any) -> dict[str, Any]:
    names = dict(enumerate(NAMES))
    return {"stride": 32, "task": task, "imgsz": [HEIGHT, WIDTH], "names": names, **more}


def giving(free: tuple[int, ...] = (0,), **outputs: Array) -> Graph:
    """Gives these for every image."""
    g = Graph()
    pixels = g.input(np.zeros((1, 3, HEIGHT, WIDTH), "f4"), free)
    zero = g.op("Mul", g.op("ReduceMean", pixels, axes=[1, 2, 3], keepdims=0), 0.0)
    for name, value in outputs.items():
        rows = g.op("Reshape", zero, [-1] + [1] * value.ndim)
        g.op("Add", rows, value[None].astype("f4"))
        g.proto.node[-1].output[0] = name
        g.output(name)
    return g


def red_finder() -> Graph:
    """A detector that really looks: its one box is that of the red pixels."""
    g = Graph()
    pixels = g.input(np.zeros((1, 3, 64, 64), "f4"))
    red = g.op("Greater", g.op("Gather", pixels, 0, axis=1), 200.0)
    steps = np.arange(64, dtype="f4")
    sides = [
        g.op(reduce, g.op("Where", red, at + edge, other), axes=[1, 2])
        for reduce, edge, other in [("ReduceMin", 0, 99.0), ("ReduceMax", 1, 0.0)]
        for at in (steps, steps[:, None])
    ]
    return g.output(g.op("Concat", *sides, np.array([[[0.75, 2]]], "f4"), axis=2))


def colour_segmenter(ending: str) -> Graph:
    """The classes are red, green and blue."""
    g = Graph()
    pixels = g.input(np.zeros((1, 3, 64, 64), "f4"), [0])
    if ending == "positions":
        return g.output(g.op("ArgMax", pixels, axis=1, keepdims=0))
    return g.output(g.op("Transpose", pixels, perm=[0, 2, 3, 1]))


def ssd() -> bytes:
    """Outputs in the order of TensorFlow 2's converter. The second anchor is the best."""
    m = Model()
    pixels = m.input(np.zeros((1, HEIGHT, WIDTH, 3), "f4"))
    zero = m.op("MUL", m.op("MEAN", pixels, np.array([1, 2, 3], "i4")), np.zeros(1, "f4"))
    scores = np.array([[[0, 0.5, 0, 0], [0, 0, 0, 0.75], [0, 0, 0.25, 0]]], "f4")
    anchors = np.array([[0.2, 0.3, 0.2, 0.4], [0.5, 0.9, 0.5, 0.4], [0.8, 0.1, 0.1, 0.1]], "f4")
    boxes, classes, best, count = m.node(
        "TFLite_Detection_PostProcess",
        np.zeros((1, 3, 4), "f4"),
        m.op("ADD", zero, scores),
        anchors,
        outputs=["FP32"] * 4,
        **{"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3},
        **{"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5},
        **{f"{axis}_scale": 1.0 for axis in "xyhw"},
    )
    m.output(best, boxes, count, classes)
    return m.tflite()


def classifier(has_softmax: bool) -> bytes:
    m = Model()
    x = m.input(np.zeros((1, 4), "i1"), Quant(0.25, 3), name="x")
    if has_softmax:
        shares = m.op("SOFTMAX", x, beta=1.0, quant=Quant(1 / 256, -128))
        m.output(m.op("DEQUANTIZE", shares, dtype="FP32"))
    else:
        m.output(m.op("RESHAPE", x, np.array([-1, 4, 1, 1], "i4")))
    return m.tflite()


LABEL_FILES = {
    "plain": "a\nb\nc\n",
    "background": "???\na\nb\nc",
    "windows": "\ufeffBackground\r\na\r\nb\r\nc\r\n\r\n",
    "spaced": "a\n\nb\n\nc\n",
    "blank": "\na\nb\nc\n",
    "short": "a\nb\n",
}
OFFSETS = np.hstack([V8, V8[:, 4:5]])


def models() -> Iterator[tuple[str, Graph | bytes, dict[str, str], dict[str, str]]]:
    """The name, the model, its parameters and the files beside it."""
    declared: dict[str, tuple[Graph, dict[str, Any]]] = {
        "v8": (giving(y=V8.T), ultralytics()),
        "v8-free": (giving((0, 2, 3), y=V8.T), ultralytics()),
        "v8-bare": (giving(y=V8.T), {}),
        "v8-shares": (giving(y=(V8 / SHARES).T), {}),
        "v8-segment": (giving(y=np.vstack([V8.T, 9 * V8.T]), masks=MAP), ultralytics("segment")),
        "v8-pose": (giving(y=np.vstack([V8.T, 9 * V8.T[:6]])), ultralytics("pose")),
        "v5": (giving(y=V5), {"stride": 32, "names": dict(enumerate(NAMES))}),
        "v5-free": (giving((0, 2, 3), y=V5), {"stride": 32, "names": dict(enumerate(NAMES))}),
        "v5-bare": (giving(y=V5), {}),
        "v5-one": (giving(y=V5[:, :6]), {}),
        "finished": (giving(y=FINISHED), ultralytics(end2end=True)),
        "finished-old": (giving(y=FINISHED), ultralytics()),
        "finished-bare": (giving(y=FINISHED), {}),
        "finished-pose": (
            giving(y=np.hstack([FINISHED, FINISHED])),
            ultralytics("pose", args={"nms": True}),
        ),
        "centres": (
            giving(y=np.hstack([V8[:40, :4] / SHARES[:4], FINISHED[:40, 4:]])),
            ultralytics(head="RTDETRDecoder"),
        ),
        "rotated": (giving(y=OFFSETS.T), ultralytics("obb")),
        "offsets": (giving(y=OFFSETS), {}),
        "unscaled": (giving(y=(V8 * 3).T), {}),
        "table": (giving(y=V8[:30, :6] / SHARES[:6]), {}),
        "shares": (giving(y=FINISHED / SHARES[:6]), {}),
        "raw-ssd": (giving(a=QUERIES, b=LOGITS), {}),
        "detr-bare": (giving(logits=LOGITS, pred_boxes=QUERIES), {}),
        "focal-bare": (giving(logits=LOGITS - 4, pred_boxes=QUERIES), {}),
        "logits": (giving(y=MAP), {}),
        "matte": (giving(y=MAP[:1]), {}),
    }
    for name, (graph, properties) in declared.items():
        yield name, with_metadata(graph, **properties), {}, {}
    for name, width in [("detr", 4), ("focal", 3)]:
        config = {"config.json": json.dumps({"id2label": dict(enumerate(NAMES))})}
        yield name, giving(pred_boxes=QUERIES, logits=LOGITS[:, :width]), {}, config
    masked = giving(logits=LOGITS, pred_boxes=QUERIES)
    masked.input(np.ones((1, HEIGHT, WIDTH), "i8"), [0])
    masked.proto.input[-1].name = "pixel_mask"
    yield "detr-masked", masked, {"resize": "longer"}, {}
    for name, text in LABEL_FILES.items():
        yield f"ssd-{name}", ssd(), {"labels": "labels.txt"}, {"../labels.txt": text}
    for name, settings in RESIZES.items():
        yield f"finder-{name}", red_finder(), settings, {}
        for ending in ("scores", "positions"):
            labels = {"../labels.txt": "\n".join(NAMES)}
            segmenter = colour_segmenter(ending)
            yield f"{ending}-{name}", segmenter, settings | {"labels": "labels.txt"}, labels
    yield "classifier", classifier(has_softmax=False), {}, {}
    yield "probabilities", classifier(has_softmax=True), {}, {}


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("answers")
    for name, model, parameters, files in models():
        data = model.serialised() if isinstance(model, Graph) else model
        config = "".join(
            f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
            for key, value in ({"mean": "0", "std": "1"} | parameters).items()
        )
        file = "model.tflite" if data[4:8] == b"TFL3" else "model.onnx"
        s.put(folder / name, {f"1/{file}": data, "config.pbtxt": config})
        for path, text in files.items():
            (folder / name / "1" / path).write_bytes(text.encode())
    return folder


@pytest.fixture(scope="module")
def served(repository: Path) -> Iterator[rpc.Served]:
    with rpc.serve(repository) as running:
        yield running


@pytest.fixture(scope="module")
def server(served: rpc.Served) -> Server:
    return served.http


def stored(upright: Image.Image, orientation: int = 1, form: str = "PNG") -> bytes:
    """As a camera stores it: turned, with a tag that turns it back."""
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    upright = upright.copy()
    upright.info["exif"] = exif.tobytes()
    exif[0x0112] = orientation
    file = io.BytesIO()
    ImageOps.exif_transpose(upright).save(file, form, exif=exif, quality=98)
    return file.getvalue()


def scene() -> Image.Image:
    photo = Image.new("RGB", (300, 200), "blue")
    photo.paste("red", RECTANGLE)
    return photo


BLANK = stored(Image.new("RGB", (2 * WIDTH, 2 * HEIGHT)))


def post(server: Server, model: str, query: str, body: Any = BLANK, **headers: str) -> Any:
    return server.post(f"/v2/models/{model}/infer?{query}", body, headers)


def detect(server: Server, model: str, query: str, body: Any = BLANK) -> list[Any]:
    (found,) = post(server, model, f"output=&{query}", body).checked().json()["detections"]
    return list(found)


def refusal(server: Server, model: str, query: str, body: Any = BLANK, **headers: str) -> str:
    reply = post(server, model, query, body, **headers)
    assert reply.status == 400, reply.body[:200]
    return str(reply.json()["error"])


def overlap_of(a: Array, b: Array) -> float:
    shared = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return float(shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared))


def best_classes(boxes: Array, scores: Array, threshold: float) -> Found:
    found = [(row.argmax(), row.max(), box) for box, row in zip(boxes, scores, strict=True)]
    return sorted((x for x in found if x[1] >= threshold), key=lambda x: -x[1])


def suppressed(found: Found, overlap: float) -> Found:
    kept: Found = []
    for index, score, box in found:
        if all(other != index or overlap_of(box, rival) <= overlap for other, _, rival in kept):
            kept.append((index, score, box))
    assert len(kept) < len(found)
    return kept


def assert_found(actual: list[Any], expected: Found, labels: list[str] | None) -> None:
    """In BLANK, which has twice the input's size."""
    assert expected and [x["index"] for x in actual] == [x[0] for x in expected]
    assert [x["label"] for x in actual] == [labels[x[0]] if labels else "" for x in expected]
    np.testing.assert_allclose([x["score"] for x in actual], [x[1] for x in expected], rtol=1e-5)
    boxes = 2 * np.clip([x[2] for x in expected], 0, SHARES[:4])
    np.testing.assert_allclose([x["box"] for x in actual], boxes, atol=1e-3)


def test_yolo_with_a_score_for_each_class(server: Server) -> None:
    candidates = best_classes(corners(V8), V8[:, 4:], 0.75)
    expected = suppressed(candidates, 0.7)
    for model in ("v8", "v8-free", "v8-segment", "v8-pose"):
        assert_found(detect(server, model, "detect=0.75"), expected, NAMES)
    for model in ("v8-bare", "v8-shares"):
        assert_found(detect(server, model, "detect=.75"), expected, None)
    assert_found(detect(server, "v8", "detect=0.75&iou=0.2"), suppressed(candidates, 0.2), NAMES)
    everything = best_classes(corners(V8), V8[:, 4:], 0)
    assert_found(detect(server, "v8", "detect=0&iou=1"), everything[:300], NAMES)
    assert detect(server, "v8", "detect=1") == []


def test_yolo_with_objectness(server: Server) -> None:
    for model, labels, end in [("v5", NAMES, 8), ("v5-bare", None, 8), ("v5-one", None, 6)]:
        expected = suppressed(best_classes(corners(V5), V5[:, 4:5] * V5[:, 5:end], 0.4), 0.45)
        assert_found(detect(server, model, "detect=0.4"), expected, labels)


def test_yolo_from_end_to_end(server: Server) -> None:
    rows = sorted(FINISHED[:40], key=lambda row: -row[4])
    expected = [(int(row[5]), row[4], row[:4]) for row in rows]
    for model in ("finished", "finished-old", "finished-pose", "centres"):
        assert_found(detect(server, model, "detect=0"), expected, NAMES)
    above = [x for x in expected if x[1] >= 0.3]
    assert_found(detect(server, "finished-bare", "detect=0.3"), above, None)


def test_detr_with_a_class_for_no_object_and_without(server: Server) -> None:
    boxes = corners(V8[:20])
    expected = best_classes(boxes, softmax(LOGITS, 1)[:, :3], 0.3)
    assert_found(detect(server, "detr", "detect=0.3"), expected, NAMES)
    assert_found(detect(server, "detr-bare", "detect=0.3"), expected, None)
    scores = expit(LOGITS[:, :3])
    ranked = [(i % 3, scores.flat[i], boxes[i // 3]) for i in np.argsort(-scores, None)]
    assert_found(detect(server, "focal", "detect=0.1"), ranked[:20], NAMES)


@pytest.mark.parametrize("labels", LABEL_FILES)
def test_post_processing_with_a_label_file(server: Server, labels: str) -> None:
    reply = post(server, f"ssd-{labels}", "detect=0.5").checked().json()
    boxes = np.array([[0.7, 0.25, 1.1, 0.75], [0.1, 0.1, 0.5, 0.3]]) * SHARES[:4]
    names = ["a", "b", "" if labels == "short" else "c"]
    assert_found(reply["detections"][0], [(2, 0.75, boxes[0]), (0, 0.5, boxes[1])], names)
    assert len(reply["outputs"]) == 4
    assert ("2 labels, but the detector has 3" in reply.get("warning", "")) == (labels == "short")
    assert (f"ssd-{labels}: there are" in server.log) == (labels == "short")


@pytest.mark.parametrize("resize", RESIZES)
def test_boxes_lie_on_the_upright_photo(server: Server, resize: str) -> None:
    for orientation in range(1, 9):
        (found,) = detect(server, f"finder-{resize}", "detect=0.5", stored(scene(), orientation))
        np.testing.assert_allclose(found["box"], RECTANGLE, atol=300 / 64)


def test_a_model_that_is_told_of_the_padding_measures_the_photo_alone(server: Server) -> None:
    photo = stored(Image.new("RGB", (100, 400)))
    found = detect(server, "detr-masked", "detect=0.3", photo)
    expected = best_classes(corners(QUERIES), softmax(LOGITS, 1)[:, :3], 0.3)
    shares = np.divide([x["box"] for x in found], [100, 400] * 2)
    np.testing.assert_allclose(shares, np.clip([x[2] for x in expected], 0, 1), atol=1e-5)


def test_every_way_to_ask(server: Server) -> None:
    photos = [stored(scene()), stored(scene().resize((150, 100)), 6)]
    boxes = np.array([RECTANGLE, np.divide(RECTANGLE, 2)])
    name = server.metadata("finder-stretch")["inputs"][0]["name"]
    output = server.metadata("finder-stretch")["outputs"][0]["name"]
    data = [{"b64": base64.b64encode(photo).decode()} for photo in photos]
    body = {"inputs": [{"name": name, "datatype": "BYTES", "shape": [2], "data": data}]}
    asked = {"parameters": {"detect": 0.75}}
    replies = [
        post(server, "finder-stretch", query, request).checked().json()["detections"]
        for query, request in [
            ("detect=1", body | asked),
            ("", body | {"outputs": [{"name": output} | asked]}),
        ]
    ]
    stream = server.post("/v2/models/finder-stretch/infer_stream", body | asked).checked()
    events = sorted(map(json.loads, stream.body.splitlines()[:-1]), key=lambda x: x["row"])
    for images in [*replies, [event["detections"][0] for event in events]]:
        np.testing.assert_allclose([found["box"] for (found,) in images], boxes, atol=300 / 64)

    pixels = np.zeros((3, 64, 64), "f4")
    pixels[0, 10:20, 30:50] = 255
    np.save(file := io.BytesIO(), pixels)
    (found,) = detect(server, "finder-crop", "detect=0.5", file.getvalue())
    assert found == {"index": 2, "label": "", "score": 0.75, "box": [30, 10, 50, 20]}
    assert "detections" not in post(server, "finder-crop", "", file.getvalue()).checked().json()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("logits", "not those of TFLite's detection post-processing, DETR or YOLO"),
        ("raw-ssd", "not those of"),
        ("rotated", "rotated"),
        ("offsets", "some with offsets"),
        ("unscaled", "a score from 0 to 1"),
        ("table", "a class"),
        ("shares", "corners, or centres"),
        ("focal-bare", "config.json"),
    ],
)
def test_what_is_no_detector_or_ambiguous_is_refused(
    server: Server, model: str, reason: str
) -> None:
    message = refusal(server, model, "detect=0.5")
    assert f"model '{model}' is no detector" in message and reason in message


def test_wrong_options_are_refused(server: Server) -> None:
    for value in ("", "high", "50", "-0.1", "nan", "0,5", "0.5x", "0" * 99):
        assert "from 0 to 1" in refusal(server, "v8", f"detect={value}")
    assert "'iou'" in refusal(server, "v8", "detect=0.5&iou=2")
    assert "JSON" in refusal(server, "v8", "detect=0.5", Accept="application/x-npy")
    assert "no output ''" in refusal(server, "v8", "output=")
    assert "no logits" in refusal(server, "positions-crop", "softmax")


def test_top_on_a_detector_points_to_detect(server: Server) -> None:
    for model in ("ssd-plain", "detr", "v8", "v8-free", "v5-free", "v5-bare", "finished"):
        assert "use 'detect'" in refusal(server, model, "top=2")
        answers = [x.get("parameters", {}).get("answer") for x in server.metadata(model)["outputs"]]
        assert [answer for answer in answers if answer] == ["detections"]
        post(server, model, "classification=2").checked()
    post(server, "table", "top=2").checked()  # Its shape alone proves nothing.
    scores = server.metadata("ssd-plain")["outputs"][0]["name"]
    (best,) = post(server, "ssd-plain", f"top=2&output={scores}").checked().json()["outputs"]
    assert best["data"] == [0.75, 0.5] and "labels" not in best and "'detect'" in best["warning"]


STORED = np.array([[7, -20, 3, 11], [127, -128, 0, 126]], "i1")
PROBABILITIES = softmax((STORED - 3.0) * 0.25, 1)


def test_softmax(server: Server) -> None:
    (whole,) = server.infer("classifier", [STORED], softmax=True)
    assert whole.shape == (2, 4, 1, 1)
    np.testing.assert_allclose(whole[..., 0, 0], PROBABILITIES, rtol=1e-5)
    (best,) = server.infer("classifier", [STORED], softmax=True, top=2)
    np.testing.assert_allclose(best, -np.sort(-PROBABILITIES)[:, :2], rtol=1e-5)
    (text,) = server.infer("classifier", [STORED], softmax=True, classification=1)
    assert text[0, 0] == b"%f:3" % PROBABILITIES[0, 3]
    reply = server.post("/v1/models/classifier:predict?softmax", {"instances": STORED.tolist()})
    np.testing.assert_allclose(np.squeeze(reply.json()["predictions"]), PROBABILITIES, rtol=1e-5)
    (once,) = server.infer("probabilities", [STORED], softmax=True)
    np.testing.assert_allclose(once, PROBABILITIES, atol=1 / 256)

    for model, expected in [("logits", softmax(MAP, 0)), ("matte", expit(MAP[:1]))]:
        reply = post(server, model, "softmax", Accept="application/x-npy").checked()
        np.testing.assert_allclose(np.load(io.BytesIO(reply.body))[0], expected, rtol=1e-5)


def test_over_grpc(served: rpc.Served) -> None:
    x = triton.InferInput("x", STORED.shape, "INT8").set_data_from_numpy(STORED)
    name = served.http.metadata("v8")["inputs"][0]["name"]
    photo = triton.InferInput(name, [1], "BYTES").set_data_from_numpy(np.array([BLANK], object))
    with triton.InferenceServerClient(served.address, channel_args=rpc.OPTIONS) as client:
        result = client.infer("classifier", [x], parameters={"softmax": True})
        values = result.as_numpy(result.get_response().outputs[0].name)
        np.testing.assert_allclose(values.squeeze(), PROBABILITIES, rtol=1e-5)
        with pytest.raises(InferenceServerException, match="'detect' needs a v2 JSON reply"):
            client.infer("v8", [photo], parameters={"detect": "0.5"})


def mask_of(server: Server, model: str, body: bytes = BLANK, query: str = "") -> Any:
    reply = post(server, model, query, body, **PNG).checked()
    assert reply.headers["Content-Type"] == "image/png"
    return Image.open(io.BytesIO(reply.body))


def enlarged(planes: Array, size: tuple[int, int]) -> Array:
    return np.array([Image.fromarray(x).resize(size, Image.Resampling.BILINEAR) for x in planes])


def test_a_mask_interpolates_scores_and_then_picks(server: Server) -> None:
    scores = enlarged(MAP, (2 * WIDTH, 2 * HEIGHT))
    mask = mask_of(server, "logits")
    picked = np.take_along_axis(scores, np.asarray(mask)[None], 0)[0]
    np.testing.assert_allclose(picked, scores.max(0), atol=1e-5)
    assert mask.mode == "P" and mask.getpalette()[:12] == [
        0,
        0,
        0,
        128,
        0,
        0,
        0,
        128,
        0,
        128,
        128,
        0,
    ]
    matte = mask_of(server, "matte", query="softmax")
    assert matte.mode == "L"
    np.testing.assert_allclose(matte, 255 * enlarged(expit(MAP[:1]), matte.size)[0], atol=0.501)
    assert "'softmax'" in refusal(server, "matte", "", **PNG)


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("ending", ["scores", "positions"])
def test_a_mask_lies_on_the_upright_photo(server: Server, ending: str, resize: str) -> None:
    for orientation in (1, 3, 6, 7):
        mask = mask_of(server, f"{ending}-{resize}", stored(scene(), orientation))
        assert mask.size == (300, 200)
        assert mask.text == {"class 0": NAMES[0], "class 2": NAMES[2]}
        classes = np.asarray(mask)
        inner = classes[5:-5]  # A letterbox's padding is as red as it is blue.
        red = np.add(Image.fromarray(inner == 0).getbbox(), [0, 5, 0, 5])
        np.testing.assert_allclose(red, RECTANGLE, atol=300 / 64 / 2 + 1)
        seen = Image.fromarray(classes != 255).getbbox()
        margin = 100 * 64 / 72
        cropped = (150 - margin, 100 - margin, 150 + margin, 100 + margin)
        np.testing.assert_allclose(seen, cropped if resize == "crop" else (0, 0, 300, 200), atol=1)


def test_a_mask_is_refused_where_there_is_none(server: Server) -> None:
    for model in ("v8", "v8-segment", "detr", "table"):
        assert "gives none" in refusal(server, model, "", **PNG)
    for accept in ("image/png,*/*;q=0.8", "image/png, application/json"):
        assert "outputs" in post(server, "detr", "", Accept=accept).checked().json()
    assert post(server, "logits", "", Accept="image/png;q=0.5, application/json").json()
    np.save(file := io.BytesIO(), np.zeros((2, 3, 64, 64), "f4"))
    assert "one image" in refusal(server, "scores-crop", "", file.getvalue(), **PNG)
    assert "JSON" in refusal(server, "logits", "top=1", **PNG)
    assert server.metadata("logits")["outputs"][0]["parameters"] == {"answer": "mask"}


def test_the_run_command(repository: Path, tmp_path: Path) -> None:
    (photo := tmp_path / "scene.png").write_bytes(stored(scene(), 6))
    model = repository / "ssd-plain/1/model.tflite"
    flags = ["--mean", 0, "--std", 1, "--labels", repository / "ssd-background/labels.txt"]
    lines = tensord("run", model, photo, *flags, "--detect", 0.6).stdout.splitlines()
    assert [line.split() for line in lines[1:]] == [["0.7500", "210", "50", "300", "150", "2", "c"]]
    assert "detect" in tensord("run", model, photo, *flags, "--top", 2, code=1).stderr
    reply = tensord("run", repository / "v8/1/model.onnx", photo).stdout
    assert json.loads(reply)["outputs"][0]["shape"] == [1, 7, ANCHORS]

    model = repository / "scores-stretch/1/model.onnx"
    tensord("run", model, photo, *flags[:4], "--mask", tmp_path / "out")
    mask = Image.open(tmp_path / "out/scene.mask.png")
    assert (mask.size, mask.getpixel((150, 100)), mask.getpixel((9, 9))) == ((300, 200), 0, 2)
    np.save(tmp_path / "x.npy", STORED[:1])
    model = repository / "classifier/1/model.tflite"
    printed = tensord("run", model, tmp_path / "x.npy", "--softmax", "--top", 1).stdout
    assert printed.split()[-2:] == [f"{PROBABILITIES[0, 3]:.4f}", "3"]


def packed_labels(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return archive.read(archive.namelist()[0]).decode().splitlines()


def test_published_models(serve: Serve, real_models: Path) -> None:
    detector = real_models / "ssd_mobilenet_v1_coco_uint8.tflite"
    segmenter = real_models / "deeplabv3_257_fp32.tflite"
    server = serve(detector, segmenter)
    for file, label in [("owl.jpg", "bird"), ("hot_dog.jpg", "hot dog"), ("cat_720p.jpg", "cat")]:
        photo = Image.open(real_models / "photos" / file).convert("RGB")
        pixels = np.asarray(photo.resize((300, 300), Image.Resampling.BILINEAR))[None]
        boxes, classes, scores, _ = (x[0] for x in run_litert(detector, [pixels], "optimised"))
        assert packed_labels(detector)[int(classes[0])] == label
        for orientation in (1, 6, 3):
            best = detect(server, detector.stem, "detect=0.5", stored(photo, orientation, "JPEG"))[
                0
            ]
            assert (best["index"], best["label"]) == (classes[0], label)
            assert best["score"] == pytest.approx(scores[0], abs=0.06)
            shares = np.divide(best["box"], photo.size * 2)
            np.testing.assert_allclose(shares, boxes[0, [1, 0, 3, 2]].clip(0, 1), atol=0.02)

    photo = Image.open(real_models / "photos/owl.jpg").convert("RGB")
    pixels = np.asarray(photo.resize((257, 257), Image.Resampling.BILINEAR), "f4")[None]
    (logits,) = run_litert(segmenter, [pixels / 127.5 - 1], "optimised")
    expected = enlarged(logits[0].transpose(2, 0, 1), photo.size).argmax(0)
    mask = mask_of(server, segmenter.stem, stored(photo, 8, "JPEG"))
    assert (np.asarray(mask) == expected).mean() > 0.99 and mask.text["class 3"] == "bird"
