"""Photos become inputs as models declare, against Pillow doing what their libraries document.

Every model here gives its input back."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image, ImageOps

from tests import support
from tests.support import Array, Serve, Server
from tests.support.commands import tensord
from tests.support.images import saved, turned

Size = tuple[int, int]
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Far enough from 0 and 255 that no filter's overshoot is clipped between its two passes.
PHOTO = Image.fromarray(np.random.default_rng(0).integers(60, 196, (61, 101, 3), np.uint8))
FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
RAW = {"mean": "0", "std": "1"}
FREE = ("h", "w")


def shorter(image: Image.Image, side: int, how: Image.Resampling) -> Image.Image:
    least = min(image.size)
    return image.resize((side * image.width // least, side * image.height // least), how)


def cropped(image: Image.Image, side: int, halve: Callable[[float], int] = int) -> Image.Image:
    left, top = (halve((length - side) / 2) for length in image.size)
    return image.crop((left, top, left + side, top + side))


def boxed(image: Image.Image, size: Size, grey: int, *, is_centred: bool = True) -> Image.Image:
    scale = min(size[0] / image.width, size[1] / image.height)
    small = image.resize((round(image.width * scale), round(image.height * scale)), BILINEAR)
    frame = Image.new("RGB", size, (grey,) * 3)
    frame.paste(
        small,
        ((size[0] - small.width) // 2 * is_centred, (size[1] - small.height) // 2 * is_centred),
    )
    return frame


def processor(kind: str, **members: Any) -> dict[str, Any]:
    scaling = {"image_mean": MEAN, "image_std": STD}
    return {"preprocessor_config.json": {"image_processor_type": kind} | scaling | members}


def configured(**settings: str) -> dict[str, str]:
    entry = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}\n'
    return {"config.pbtxt": "".join(entry.format(*pair) for pair in settings.items())}


TIMM = {"input_size": [3, 24, 24], "crop_pct": 0.875, "mean": MEAN, "std": STD}
CLIP = processor("CLIPImageProcessor", size={"shortest_edge": 32}, crop_size=25)
DETR = processor("DetrImageProcessor", size={"shortest_edge": 40, "longest_edge": 60})
YOLO = {"task": "detect", "imgsz": "[128, 160]", "names": """{0: 'a', 1: "b's", 2: 'c'}"""}

# The input's height and width, the files, the image expected, and its mean and deviation.
Case = tuple[Any, dict[str, Any], Callable[[Image.Image], Image.Image], Any, Any]
CASES: dict[str, Case] = {
    "timm": (
        FREE,
        {"config.json": {"pretrained_cfg": TIMM}},
        lambda x: cropped(shorter(x, 27, BICUBIC), 24, round),
        MEAN,
        STD,
    ),
    "timm_larger": (
        (48, 48),
        {"config.json": {"pretrained_cfg": TIMM}},
        lambda x: cropped(shorter(x, 54, BICUBIC), 48, round),
        MEAN,
        STD,
    ),
    "clip": (FREE, CLIP, lambda x: cropped(shorter(x, 32, BICUBIC), 25), MEAN, STD),
    "convnext": (
        FREE,
        processor("ConvNextFeatureExtractor", size=28, resample=3),
        lambda x: cropped(shorter(x, 32, BICUBIC), 28),
        MEAN,
        STD,
    ),
    "vit": (
        FREE,
        {"preprocessor_config.json": {"size": 20}, "config.json": {"model_type": "vit"}},
        lambda x: x.resize((20, 20), BILINEAR),
        0.5,
        0.5,
    ),
    "unscaled": (
        FREE,
        processor("Other", size={"height": 9, "width": 130}, do_rescale=False, do_normalize=False),
        lambda x: x.resize((130, 9), BILINEAR),
        0,
        1 / 255,
    ),
    "small_crop": (
        FREE,
        processor("CLIPImageProcessor", do_resize=False, crop_size=71),
        lambda x: cropped(x, 71, lambda n: int(np.ceil(n)) if n < 0 else int(n)),
        MEAN,
        STD,
    ),
    "overridden": (
        FREE,
        CLIP | configured(resize="Stretch", **RAW),
        lambda x: x.resize((25, 25), BICUBIC),
        0,
        1 / 255,
    ),
    "bgr": (
        FREE,
        configured(channel_order="BGR", mean="51, 0, 0", std="255"),
        lambda x: Image.merge("RGB", x.split()[::-1]),
        [0.2, 0, 0],
        1,
    ),
    "cover": (
        (30, 30),
        configured(resize="shorter", resize_filter="bilinear", **RAW),
        lambda x: cropped(shorter(x, 30, BILINEAR), 30),
        0,
        1 / 255,
    ),
    "longer": (
        (40, 40),
        configured(resize="longer", resize_filter="bilinear", pad_value="7", **RAW),
        lambda x: boxed(x, (40, 40), 7, is_centred=False),
        0,
        1 / 255,
    ),
    "letterbox": (
        FREE,
        configured(resize="letterbox", image_size="50x45", resize_filter="bilinear", **RAW),
        lambda x: boxed(x, (50, 45), 114),
        0,
        1 / 255,
    ),
    # It enlarges, where OpenCV's filter is Pillow's.
    "yolo": (
        FREE,
        {"metadata": YOLO | {"imgsz": "[128, 128]"}},
        lambda x: boxed(x, (128, 128), 114),
        0,
        1,
    ),
    "yolo_classes": (
        FREE,
        {"metadata": YOLO | {"task": "classify", "imgsz": "[24, 24]"}},
        lambda x: cropped(shorter(x, 24, BILINEAR), 24, round),
        0,
        1,
    ),
}


def put(folder: Path, sides: Any, files: dict[str, Any], mask: Any = None) -> Path:
    ports = {"pixels": (onnx.TensorProto.FLOAT, ["n", 3, *sides])}
    if mask:
        ports["pixel_mask"] = onnx.TensorProto.INT64, ["n", *mask]
    inputs = [helper.make_tensor_value_info(name, *port) for name, port in ports.items()]
    outputs = [helper.make_tensor_value_info(f"{name}_out", *port) for name, port in ports.items()]
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in ports]
    model = helper.make_model(
        helper.make_graph(nodes, "m", inputs, outputs), opset_imports=[helper.make_opsetid("", 17)]
    )
    helper.set_model_props(model, files.get("metadata", {}))
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for name in files.keys() - {"metadata"}:
        text = files[name]
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("declared")
    for name, (sides, files, *_) in CASES.items():
        put(folder / name, sides, files)
    for name in FILTERS:
        put(folder / name, (77, 37), configured(resize_filter=name, **RAW))
    put(folder / "detr", FREE, DETR, FREE)
    put(folder / "detr_cells", FREE, DETR, (6, 6))
    put(folder / "broken", (4, 4), {"preprocessor_config.json": {"size": "large"}})
    put(folder / "plain", (4, 4), {"config.json": "[not JSON"})
    put(folder / "labelled", (2, 3), {"config.json": {"id2label": {"2": "c\nd", "0": "a"}}})
    with support.serve(folder) as running:
        yield running


def through(server: Server, model: str, *files: bytes) -> list[Array]:
    return server.infer(model, {"pixels": np.array(files, object)})


def pixels_of(planes: Array, mean: Any, std: Any) -> Array:
    return np.asarray((planes.transpose(1, 2, 0) * std + mean) * 255)


@pytest.mark.parametrize("name", CASES)
def test_a_photo_is_prepared_as_declared(server: Server, name: str) -> None:
    *_, prepare, mean, std = CASES[name]
    for orientation in range(1, 9):
        file = saved(PHOTO, exif=turned(orientation))
        expected = prepare(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
        ((planes,),) = through(server, name, file)
        np.testing.assert_allclose(
            pixels_of(planes, mean, std), expected, atol=1.01, err_msg=str(orientation)
        )


@pytest.mark.parametrize("name", FILTERS)
def test_filters_are_pillows(server: Server, name: str) -> None:
    ((planes,),) = through(server, name, saved(PHOTO))
    expected = PHOTO.resize((37, 77), Image.Resampling[name.upper()])
    np.testing.assert_allclose(planes.transpose(1, 2, 0), expected, atol=1)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_reduced_jpeg_is_neither_shifted_nor_blurred(server: Server, orientation: int) -> None:
    """Its sides end in partial blocks, and its waves are short enough for their blur to show."""
    y, x = np.mgrid[:395, :523]
    waves = Image.fromarray((128 + 50 * np.sin(x / 9) + 50 * np.sin(y / 10)).astype(np.uint8))
    file = saved(waves.convert("RGB"), "JPEG", quality=98, exif=turned(orientation))
    *_, prepare, mean, std = CASES["clip"]
    expected = prepare(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    ((planes,),) = through(server, "clip", file)
    np.testing.assert_allclose(pixels_of(planes, mean, std), expected, atol=2.01)


def test_a_jpeg_is_letterboxed_as_opencv_samples_it(server: Server) -> None:
    """At a quarter of the size, OpenCV takes the mean of the middle four of each 16 pixels."""
    noise = np.random.default_rng(0).integers(0, 256, (300, 512, 3), np.uint8)
    file = saved(Image.fromarray(noise), "JPEG", quality=95)
    middles = np.asarray(Image.open(io.BytesIO(file))).reshape(75, 4, 128, 4, 3)[:, 1:3, :, 1:3]
    expected = np.pad(middles.mean((1, 3)), [(26, 27), (0, 0), (0, 0)], constant_values=114)
    ((planes,),) = through(server, "yolo", file)
    np.testing.assert_allclose(pixels_of(planes, 0, 1), expected, atol=0.51)


def test_detr_gets_its_sizes_and_a_mask(server: Server) -> None:
    photos = {(60, 36): PHOTO, (40, 48): PHOTO.resize((50, 60))}
    files = [saved(photo) for photo in photos.values()]
    batch, masks = through(server, "detr", *files)
    assert batch.shape == (2, 3, 48, 60)
    for ((width, height), photo), planes, mask in zip(photos.items(), batch, masks, strict=True):
        expected = photo.resize((width, height), BILINEAR)
        np.testing.assert_allclose(
            pixels_of(planes[:, :height, :width], MEAN, STD), expected, atol=1.01
        )
        np.testing.assert_array_equal(mask, np.outer(np.arange(48) < height, np.arange(60) < width))
        assert not planes[:, mask == 0].any()
    cells = through(server, "detr_cells", *files)[1]
    np.testing.assert_array_equal(cells, masks[:, ::8, ::10])

    _, alone = server.post("/v2/models/detr/infer", files[0]).checked().json()["outputs"]
    assert (alone["shape"], set(alone["data"])) == ([1, 36, 60], {1})
    own = np.zeros((1, 36, 60), np.int64)
    assert not server.infer("detr", [np.array(files[:1], object), own])[1].any()
    with pytest.raises(support.RequestError, match=r"'pixel_mask' .* is missing"):
        server.infer("detr", {"pixels": batch})


def test_a_file_that_cannot_be_followed_stops_only_photos(server: Server) -> None:
    with pytest.raises(
        support.RequestError, match=r"preprocessor_config\.json: size is not a number"
    ):
        through(server, "broken", saved(PHOTO))
    x = np.ones((1, 3, 4, 4), np.float32)
    for name in "broken", "plain":
        np.testing.assert_array_equal(server.infer(name, [x])[0], x)
    assert "preprocessing" not in server.metadata("plain")
    with pytest.raises(support.RequestError, match=r"config\.json.*give --mean and --std"):
        through(server, "plain", saved(PHOTO))


def shown(document: Any) -> dict[str, tuple[str, str]]:
    return {key: (x["value"], x["source"]) for key, x in document["preprocessing"].items()}


def test_declared_labels(server: Server) -> None:
    tensor = {
        "name": "pixels",
        "datatype": "FP32",
        "shape": [1, 3, 2, 3],
        "data": [2, 1, 3] + [0] * 15,
    }
    reply = server.post("/v2/models/labelled/infer?top=3", {"inputs": [tensor]}).checked()
    assert reply.json()["outputs"][0]["labels"] == ["c d", "a", ""]
    assert shown(server.metadata("labelled")) == {"labels": ("3", "config.json")}
    assert shown(server.metadata("yolo"))["labels"] == ("3", "model file")


def test_each_setting_shows_its_source(serve: Serve, tmp_path: Path) -> None:
    path = put(tmp_path / "m", (50, 50), CLIP | configured(mean="1", std="2", pad_value="3"))
    server = serve(path.parent, "--mean", "4,5,6", env={"TENSORD_STD": "7"})
    assert shown(server.metadata("m")) == {
        "resize": ("shorter", "preprocessor_config.json"),
        "image_size": ("64", "input's shape"),
        "crop": ("50", "input's shape"),
        "resize_filter": ("bicubic", "preprocessor_config.json"),
        "pad_value": ("3", "config.pbtxt"),
        "mean": ("4,5,6", "command line"),
        "std": ("7", "environment"),
    }
    lines = [
        line.split() for line in tensord("inspect", path, "--resize=letterbox").stdout.splitlines()
    ]
    assert ["resize", "letterbox", "from", "command", "line"] in lines
    assert not any(words[:1] == ["crop"] for words in lines)
    facts = json.loads(tensord("inspect", path, "--json").stdout)
    assert shown(facts)["mean"] == ("123.675,116.28,103.53", "preprocessor_config.json")
    assert "WIDTHxHEIGHT" in tensord("inspect", path, "--crop", "224,224", code=2).stderr


def test_commands_follow_the_configuration_of_a_models_folder(serve: Serve, tmp_path: Path) -> None:
    folder = tmp_path / "m.v2"
    put(folder / "2", (1, 1), {})
    put(folder / "10", FREE, {"config.json": "{,}"})
    settings = configured(image_size="3x2", labels="names.txt", channel_order="bgr", **RAW)
    (folder / "config.pbtxt").write_text(settings["config.pbtxt"])
    (folder / "names.txt").write_text("a\nb\nc\n")
    facts = json.loads(tensord("inspect", folder, "--json").stdout)
    assert shown(facts) == shown(serve(folder).metadata("m.v2"))
    assert shown(facts)["image_size"] == ("3x2", "config.pbtxt")
    assert shown(facts)["labels"] == ("3", "config.pbtxt")
    Image.new("RGB", (9, 9), (10, 20, 30)).save(tmp_path / "flat.png")
    done = tensord("run", folder, tmp_path / "flat.png", "--json")
    assert json.loads(done.stdout)["outputs"][0]["data"] == [30] * 6 + [20] * 6 + [10] * 6
    assert "config.json" in done.stderr
    assert "is a folder" in tensord("inspect", tmp_path, code=1).stderr


def test_a_changed_declaration_is_reloaded(serve: Serve, tmp_path: Path) -> None:
    path = put(tmp_path / "m", FREE, CLIP)
    server = serve(path, "--model-control")
    path.with_name("preprocessor_config.json").write_text('\ufeff{"size": 10, "image_mean": 0}')
    server.post("/v2/repository/models/model/load").checked()
    assert through(server, "model", saved(PHOTO))[0].shape == (1, 3, 10, 10)
