"""Vision models from their folders, against each architecture's definition in NumPy."""

import base64
import io
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from PIL import Image

from tests import support
from tests.support import Array, Server
from tests.support.commands import tensord
from tests.support.encoders import ids_of, write_json
from tests.support.text_models import save_embedder
from tests.support.vision_models import (
    LABELS,
    PATCH,
    SIDE,
    Clip,
    Dinov2,
    Network,
    TimmResnet,
    Vit,
    pixels_of,
)

PHOTO = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)


def file_of(photo: Array, kind: str = "PNG") -> bytes:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, kind)
    return file.getvalue()


BASE64 = base64.b64encode(file_of(PHOTO)).decode()
URL = f"data:image/png;base64,{BASE64}"
PART = {"type": "image_url", "image_url": {"url": URL, "detail": "auto"}}


@dataclass
class Models:
    folder: Path
    by_name: dict[str, Network]
    clip: Clip


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Models:
    """A repository, in which one is a version and the others are folders of their own."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("vision")
    clip = Clip(rng)
    by_name = {"vit": Vit(rng), "dino": Dinov2(rng), "timm": TimmResnet(rng), "clip": clip}
    for name, model in by_name.items():
        model.save(folder / name / ("3" if name == "timm" else ""))
    save_embedder(rng, folder / "words")
    (folder / "photo.png").write_bytes(file_of(PHOTO))
    return Models(folder, by_name, clip)


@pytest.fixture(scope="module")
def server(models: Models) -> Iterator[Server]:
    with support.serve(models.folder) as running:
        yield running


def assert_close(ours: Any, expected: Any) -> None:
    assert_allclose(ours, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *((name, (SIDE, SIDE)) for name in ("vit", "dino", "timm", "clip")),
        ("dino", (8, 23)),
        ("timm", (75, 40)),
    ],
)
def test_tensors(
    rng: np.random.Generator, models: Models, server: Server, name: str, size: tuple[int, int]
) -> None:
    images = rng.standard_normal((3, 3, *size), np.float32)
    expected = zip(*map(models.by_name[name].see, images), strict=True)
    for ours, rows in zip(server.infer(name, {"pixel_values": images}), expected, strict=True):
        assert_close(ours, np.stack(rows))


@pytest.mark.parametrize("name", ["vit", "dino", "timm", "clip"])
def test_photos(models: Models, server: Server, name: str) -> None:
    outputs = server.post(f"/v2/models/{name}/infer", file_of(PHOTO)).checked().json()["outputs"]
    for ours, expected in zip(outputs, models.by_name[name].see(pixels_of(PHOTO)), strict=True):
        assert_close(ours["data"], expected.ravel())


@pytest.mark.parametrize("name", ["vit", "dino", "timm"])
def test_rows_are_proved_independent(server: Server, name: str) -> None:
    assert server.get(f"/v2/models/{name}/config").checked().json()["max_batch_size"] > 1


def test_an_image_smaller_than_a_patch_is_refused(server: Server) -> None:
    with pytest.raises(support.RequestError, match="400"):
        server.infer("dino", [np.zeros((1, 3, PATCH - 1, SIDE), np.float32)])


@pytest.mark.parametrize(("name", "path"), [("vit", "vit"), ("timm", "timm/3")])
def test_run_shows_labels(models: Models, name: str, path: str) -> None:
    (logits,) = models.by_name[name].see(pixels_of(PHOTO))
    lines = tensord("run", path, "photo.png", cwd=models.folder).stdout.splitlines()
    shown = [label for line in lines for label in LABELS if label in line]
    assert shown == [LABELS[i] for i in np.argsort(-logits)]


def test_commands(models: Models) -> None:
    (output,) = json.loads(tensord("run", "clip", "photo.png", cwd=models.folder).stdout)["outputs"]
    assert_close(output["data"], models.clip.see(pixels_of(PHOTO))[0])
    timed = tensord("bench", "clip", "photo.png", "--runs", 1, "--warm-up", 0, cwd=models.folder)
    assert f"pixel_values: FP32 [1,3,{SIDE},{SIDE}]" in timed.stdout
    shown = tensord("inspect", models.folder / "clip").stdout
    assert "each as 10 tokens" in shown
    assert "MACs" not in shown
    assert "ATTENTION" in tensord("inspect", models.folder / "dino").stdout


# ---- Embeddings ----


def embed(server: Server, **body: Any) -> Any:
    return server.post("/v1/embeddings", {"model": "clip"} | body)


@pytest.mark.parametrize(
    "body",
    [
        {"input": URL},
        {"input": [f" DATA:application/octet-stream;BASE64,{BASE64}\n"]},
        {"input": BASE64},
        {"input": [base64.encodebytes(file_of(PHOTO)).decode()], "modality": "image"},
        {"input": {"image": BASE64}},
        {"input": [{"image": URL, "text": None}]},
        {"input": [PART]},
        {"input": [{"type": "input_image", "image_url": URL}]},
        {"input": [{"content": [{"type": "image_base64", "image_base64": URL}]}]},
        {"messages": [{"role": "user", "content": [PART, {"type": "text", "text": ""}]}]},
    ],
)
def test_forms_of_an_image(models: Models, server: Server, body: dict[str, Any]) -> None:
    reply = embed(server, **body).checked().json()
    (only,) = reply["data"]
    assert_close(only["embedding"], models.clip.see(pixels_of(PHOTO))[0])
    assert reply["usage"]["total_tokens"] == (SIDE // PATCH) ** 2 + 1


def test_texts_and_images_keep_their_order(models: Models, server: Server) -> None:
    long = " ".join("abcdefghijklmnop" * 2)
    flipped = PHOTO[::-1]
    inputs = [{"text": "a b"}, URL, long, {"image": base64.b64encode(file_of(flipped)).decode()}]
    inputs += ["c [SEP] d", ids_of("e")]
    expected = [
        models.clip.read(ids_of("a b")),
        *models.clip.see(pixels_of(PHOTO)),
        models.clip.read(ids_of(long)),
        *models.clip.see(pixels_of(flipped)),
        models.clip.read(ids_of("c")),
        models.clip.read(ids_of("e")),
    ]
    data = embed(server, input=inputs * 6).checked().json()["data"]
    assert_close([each["embedding"] for each in data], expected * 6)
    assert_close(server.post("/embed?model=clip", {"inputs": inputs}).checked().json(), expected)


def test_padded_ids(models: Models, server: Server) -> None:
    short, long = ids_of("a"), ids_of("b c d")
    ids = np.array([[*short, short[-1], short[-1]], long])
    mask = np.array([[1, 1, 1, 0, 0], [1] * 5])
    (ours,) = server.infer("clip", {"input_ids": ids, "attention_mask": mask})
    assert_close(ours, [models.clip.read(short), models.clip.read(long)])


def test_what_only_looks_like_an_image_can_be_a_text(models: Models, server: Server) -> None:
    address, tokens = "http://127.0.0.1/a", "[UNK] : [UNK] [UNK] [UNK] [UNK] [UNK] [UNK] [UNK]"
    expected = models.clip.read(ids_of(tokens + " [UNK] [UNK] [UNK] a"))
    for body in ({"input": {"text": address}}, {"input": address, "modality": "text"}):
        assert_close(embed(server, **body).checked().json()["data"][0]["embedding"], expected)
    (prose,) = embed(server, input="data: a, b").checked().json()["data"]
    assert_close(prose["embedding"], models.clip.read(ids_of("[UNK] : a [UNK] b")))
    assert embed(server, model="words", input=[address, URL]).status == 200


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": "http://127.0.0.1/cat.jpg"}, "never fetches a URL"),
        ({"input": ["a", {"image": "file:///cat.jpg"}]}, "input 1: the server never fetches"),
        ({"input": "data:image/svg+xml,<svg/>"}, "to have ;base64"),
        ({"input": "data:image/png;base64,%%"}, "base64"),
        ({"input": "data:image/png;base64,AAAA"}, "PNG"),
        ({"input": [{"image": ""}]}, "PNG"),
        ({"input": [{"image": URL, "text": "a"}]}, "several texts or images"),
        ({"input": [{"content": [PART, {"type": "input_audio"}]}]}, 'an object with "text"'),
        ({"input": [{"image": {"url": {"url": {"url": URL}}}}]}, 'an object with "text"'),
        ({"input": [{"image": 7}]}, "string"),
        ({"messages": []}, "no text and no image"),
        ({"input": "a", "modality": "audio"}, "text or image"),
        ({"input": ids_of("a")[:-1]}, "lacks the token 3"),
        ({"input": [PART], "model": "words"}, "no images"),
    ],
)
def test_bad_inputs(server: Server, body: dict[str, Any], words: str) -> None:
    reply = embed(server, **body)
    assert reply.status == 400
    assert words in reply.json()["error"]["message"]


def test_pixels_count_towards_the_body(models: Models) -> None:
    plain = "data:;base64," + base64.b64encode(file_of(np.zeros((1, 1, 3), np.uint8))).decode()
    with support.serve(models.folder / "clip", "--max-body", 5 * PHOTO.size * 4) as server:
        assert embed(server, input=[plain] * 5).status == 200
        assert "--max-body" in embed(server, input=[plain] * 6).json()["error"]["message"]


# ---- Folders ----


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("vit", {"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ("vit", {"pruned_heads": {"0": [1]}}, "pruned_heads is"),
        ("vit", {"output_hidden_states": True}, "output_hidden_states is"),
        ("vit", {"architectures": ["ViTForMaskedImageModeling"]}, "ViTForMaskedImageModeling"),
        ("vit", {"patch_size": [4, 0]}, "patch_size is not a list of whole numbers"),
        ("vit", {"patch_size": SIDE + 1}, "patch_size is larger"),
        ("vit", {"num_attention_heads": 3}, "3 heads"),
        ("vit", {"num_hidden_layers": 3}, "lack 'vit.encoder.layer.2."),
        ("vit", {"model_type": "swin"}, 'model_type is "swin"'),
        ("vit", {"model_type": "resnet", "architectures": None, "depths": [1]}, "differ in length"),
        ("dino", {"mlp_ratio": 1e300}, "mlp_ratio"),
        ("dino", {"image_size": [SIDE, 2 * SIDE]}, "square"),
        ("timm", {"architecture": "resnetblur18"}, 'architecture is "resnetblur18"'),
        ("timm", {"architecture": "resnet18d"}, "lack 'conv1.0.weight'"),
        ("timm", {"global_pool": "max"}, 'global_pool is "max"'),
        ("timm", {"model_args": {"output_stride": 8}}, "model_args has output_stride"),
        ("clip", {"vision_config": {"quantization_config": {}}}, "quantization_config is"),
    ],
)
def test_settings_are_refused_by_name(
    models: Models, tmp_path: Path, name: str, config: dict[str, Any], words: str
) -> None:
    folder = models.by_name[name].save(tmp_path, **config)
    assert words in tensord("inspect", folder, code=1).stderr


def test_older_and_newer_forms_of_the_settings(models: Models, tmp_path: Path) -> None:
    timm, clip = models.by_name["timm"], models.clip
    flat = timm.save(tmp_path / "timm", pretrained_cfg=None, **timm.config["pretrained_cfg"])
    halves = {f"{key}_dict": clip.config[key] for key in ("text_config", "vision_config")}
    nested = clip.save(tmp_path / "clip", text_config={}, vision_config={}, **halves)
    processor = nested / "preprocessor_config.json"
    whole = {"image_processor": json.loads(processor.read_text())}
    write_json(nested / "processor_config.json", whole)
    processor.unlink()
    for model, folder in ((timm, flat), (clip, nested)):
        reply = tensord("run", folder, models.folder / "photo.png", "--json").stdout
        assert_close(json.loads(reply)["outputs"][0]["data"], model.see(pixels_of(PHOTO))[0])


def test_onnx_beside_the_weights(models: Models, tmp_path: Path) -> None:
    """It serves when it is asked for, and when the safetensors cannot."""
    folder = Path(shutil.copytree(models.folder / "vit", tmp_path / "vit"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negates", [x], [y])
    (folder / "onnx").mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "onnx/model.onnx").write_bytes(model.SerializeToString())
    assert "vit (safetensors)" in tensord("inspect", folder).stdout
    assert "vit (onnx)" in tensord("inspect", folder, "--onnx-file", "model").stdout
    models.by_name["vit"].save(folder, model_type="swin")
    with support.serve(folder) as server:
        for name in ("vit", "onnx"):
            assert server.infer(name, [np.ones(1, np.float32)])[0].tolist() == [-1]
