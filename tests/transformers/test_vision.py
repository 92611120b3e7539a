"""Vision models from their folders, against transformers and timm: `make check-transformers`."""

import base64
import contextlib
import importlib
import io
import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

TRANSFORMER = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 3}
VIT = {**TRANSFORMER, "intermediate_size": 44, "image_size": 24, "patch_size": 8}
DINO = {**TRANSFORMER, "image_size": 35, "patch_size": 7}
RESNET = {"embedding_size": 12, "hidden_sizes": [12, 24, 40], "depths": [2, 1, 2]}
ANY_SIZES = [(35, 35), (21, 21), (64, 47)]
SMALL: list[tuple[str, dict[str, Any], list[tuple[int, int]]]] = [
    ("vit", VIT, [(24, 24)]),
    ("vit", {**VIT, "qkv_bias": False, "hidden_act": "gelu_new", "num_channels": 1}, [(24, 24)]),
    ("vit", {**VIT, "image_size": [18, 27], "patch_size": [4, 8]}, [(18, 27)]),
    ("vit", {**VIT, "pooler_output_size": 9, "pooler_act": "quick_gelu"}, [(24, 24)]),
    ("dinov2", DINO, ANY_SIZES),
    ("dinov2", {**DINO, "use_swiglu_ffn": True, "mlp_ratio": 3, "qkv_bias": False}, ANY_SIZES),
    ("resnet", RESNET, ANY_SIZES),
    ("resnet", {**RESNET, "layer_type": "basic", "hidden_act": "silu"}, ANY_SIZES),
    (
        "resnet",
        {**RESNET, "downsample_in_first_stage": True, "downsample_in_bottleneck": True},
        ANY_SIZES,
    ),
]
TEXTS = ["a photo of a cat", "It's  TWO dogs,\n1 café 🙂", "", "a <|endoftext|> b", "owl " * 40]


class Server:
    def __init__(self, url: str) -> None:
        self.url = url

    def post(self, path: str, body: bytes | dict[str, Any]) -> Any:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, data) as reply:
            return json.load(reply)

    def outputs(self, body: bytes | dict[str, Any]) -> dict[str, Any]:
        found = self.post("/v2/models/m/infer", body)["outputs"]
        return {each["name"]: np.reshape(each["data"], each["shape"]) for each in found}

    def infer(self, **inputs: torch.Tensor) -> dict[str, Any]:
        tensors = [
            {
                "name": name,
                "datatype": "FP32" if value.is_floating_point() else "INT64",
                "shape": value.shape,
                "data": value.ravel().tolist(),
            }
            for name, value in inputs.items()
        ]
        return self.outputs({"inputs": tensors})

    def embed(self, inputs: list[Any]) -> Any:
        found = self.post("/v1/embeddings", {"input": inputs})["data"]
        return np.array([each["embedding"] for each in found])


@contextlib.contextmanager
def serve(folder: Path, scratch: Path, *flags: str) -> Iterator[Server]:
    program, log = Path(os.environ["TENSORD_BUILD"], "tensord"), scratch / ".log"
    command = [str(program), "serve", str(folder), "--name", "m", "--port", "0", *flags]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            while not ("loaded m" in (text := log.read_text()) and "ready" in text):
                assert process.poll() is None, text
                time.sleep(0.02)
            yield Server(re.findall(r"http://127.0.0.1:\d+", text)[0])
        finally:
            process.terminate()


def perturbed(model: Any) -> Any:
    """As initialised, biases are zero, norms are one and attention is nearly even."""
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            spread = 0.15 if values.ndim < 4 else 0.3 / values[0].numel() ** 0.5
            noise = spread * torch.randn_like(values)
            values += noise.abs() if name.endswith("running_var") else noise
    return model.eval()


def assert_same(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert ours[name].shape == expected.shape
        assert_allclose(ours[name], expected, atol=1e-4 * float(expected.abs().max()), err_msg=name)


def check_small(model: Any, folder: Path, channels: int, sizes: list[tuple[int, int]]) -> None:
    with serve(folder, folder) as server, torch.no_grad():
        for size in sizes:
            pixels = torch.randn(3, channels, *size)
            assert_same(server.infer(pixel_values=pixels), dict(model(pixels)))


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)


@pytest.mark.parametrize("head", ["", "ForImageClassification"])
@pytest.mark.parametrize(("kind", "options", "sizes"), SMALL, ids=[kind for kind, *_ in SMALL])
def test_small(
    tmp_path: Path, kind: str, options: dict[str, Any], sizes: list[tuple[int, int]], head: str
) -> None:
    config = transformers.AutoConfig.for_model(kind, num_labels=5, **options)
    model = perturbed(getattr(transformers, "AutoModel" + head).from_config(config))
    model.save_pretrained(tmp_path)
    check_small(model, tmp_path, config.num_channels, sizes)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_narrow_shards(tmp_path: Path, dtype: torch.dtype) -> None:
    model = perturbed(transformers.ResNetModel(transformers.ResNetConfig(**RESNET)))
    model.to(dtype).save_pretrained(tmp_path, max_shard_size="8KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    check_small(model.float(), tmp_path, 3, ANY_SIZES[:1])


# ---- timm ----


def timm_resnets() -> list[str]:
    """Those of its ResNets whose names promise no attention, anti-aliasing or other norm."""
    names = importlib.import_module("timm").list_models(module="resnet")
    return [name for name in names if re.fullmatch(r"(wide_)?resne\w?t\d+\w?(_\d\w*)?", name)]


def small_timm(name: str, folder: Path, **arguments: Any) -> Any:
    timm = importlib.import_module("timm")
    model = perturbed(timm.create_model(name, **arguments))
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def test_every_timm_resnet(tmp_path: Path) -> None:
    assert len(timm_resnets()) >= 33
    for name in timm_resnets():
        model = small_timm(name, tmp_path / name, channels=(16, 16, 16, 32), num_classes=7)
        check_small(lambda x, model=model: {"logits": model(x)}, tmp_path / name, 3, [(75, 64)])


def test_timm_without_a_classifier(tmp_path: Path) -> None:
    model = small_timm("resnet18", tmp_path, layers=(1, 2, 1, 1), num_classes=0, in_chans=1)

    def outputs(x: torch.Tensor) -> dict[str, Any]:
        return {"last_hidden_state": model.forward_features(x), "pooler_output": model(x)}

    check_small(outputs, tmp_path, 1, [(64, 70)])


@pytest.mark.parametrize("head", ["Model", "ForImageClassification"])
def test_timm_saved_by_transformers(tmp_path: Path, head: str) -> None:
    pretrained = importlib.import_module("timm").get_pretrained_cfg("resnet10t").to_dict()
    config = transformers.TimmWrapperConfig(
        architecture="resnet10t", pretrained_cfg=pretrained, num_labels=4
    )
    model = perturbed(getattr(transformers, "TimmWrapper" + head)(config))
    model.save_pretrained(tmp_path)
    check_small(model, tmp_path, 3, [(64, 70)])


# ---- CLIP ----


def clip_tokeniser(folder: Path) -> Any:
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [("c", "a"), ("ca", "t</w>"), ("o", "f</w>"), ("o", "w"), ("ow", "l</w>"), ("#", "#")]
    tokens = [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    return transformers.CLIPTokenizerFast.from_pretrained(folder, model_max_length=30)


def clip_config(vocabulary: int, end_id: int, **options: Any) -> Any:
    text = {**TRANSFORMER, "intermediate_size": 20, "max_position_embeddings": 30, **options}
    text |= {"vocab_size": vocabulary, "eos_token_id": end_id, "bos_token_id": 0}
    vision = {**VIT, "hidden_size": 40, **options}
    return transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=12)


def png_file(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def data_url(file: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(file).decode()


def cosines(ours: Any, theirs: Any) -> Any:
    ours, theirs = (np.asarray(x).reshape(len(x), -1) for x in (ours, theirs))
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@pytest.mark.parametrize(("is_early", "activation"), [(False, "quick_gelu"), (True, "gelu")])
def test_small_clip(tmp_path: Path, is_early: bool, activation: str) -> None:
    """Early files have 2 for the id that ends a text."""
    tokeniser = clip_tokeniser(tmp_path)
    end_id = 2 if is_early else tokeniser.eos_token_id
    model = perturbed(
        transformers.CLIPModel(clip_config(len(tokeniser), end_id, hidden_act=activation))
    )
    model.save_pretrained(tmp_path)
    sizes = {"size": {"shortest_edge": 24}, "crop_size": 24}
    process = transformers.CLIPProcessor(transformers.CLIPImageProcessor(**sizes), tokeniser)
    process.save_pretrained(tmp_path)
    rng = np.random.default_rng(0)
    images = [
        Image.fromarray(rng.integers(256, size=(5, 6, 3), dtype=np.uint8)).resize(size)
        for size in [(24, 24), (90, 60), (31, 77)]
    ]
    inputs = process(text=TEXTS, images=images, padding=True, truncation=True, return_tensors="pt")
    with serve(tmp_path, tmp_path) as server, torch.no_grad():
        theirs = model(**inputs)
        pixels = inputs.pop("pixel_values")
        assert_same(server.infer(pixel_values=pixels), {"image_embeds": theirs.image_embeds})
        assert_same(server.infer(**inputs), {"text_embeds": theirs.text_embeds})
        assert_allclose(server.embed(TEXTS), theirs.text_embeds, atol=1e-5)
        ours = server.embed([TEXTS[0], *(data_url(png_file(image)) for image in images)])
        assert_allclose(ours[0], theirs.text_embeds[0], atol=1e-5)
        assert cosines(ours[1:], theirs.image_embeds).min() > 0.9995


@pytest.mark.parametrize(
    "name", ["CLIPVisionModel", "CLIPVisionModelWithProjection", "CLIPForImageClassification"]
)
def test_small_clip_for_images(tmp_path: Path, name: str) -> None:
    whole = clip_config(9, 8)
    model = perturbed(getattr(transformers, name)(whole if "For" in name else whole.vision_config))
    model.save_pretrained(tmp_path)
    unserved = {"last_hidden_state"} if "Projection" in name else set()
    check_small(
        lambda x: {key: y for key, y in model(x).items() if key not in unserved},
        tmp_path,
        3,
        [(24, 24)],
    )


# ---- Published models ----


def photos() -> list[Path]:
    if not (models := os.environ.get("TENSORD_TEST_MODELS")):
        pytest.skip("TENSORD_TEST_MODELS names no folder with photos/")
    found = [path for path in sorted(Path(models, "photos").iterdir()) if path.suffix]
    assert found
    return found


def own_pipeline(name: str, folder: Path) -> tuple[Any, Any]:
    """What makes pixels of an image, and outputs of those."""
    if name.startswith("timm/"):
        timm = importlib.import_module("timm")
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda image: transform(image)[None], lambda x: {"logits": model(x)}
    (class_name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    process = transformers.AutoImageProcessor.from_pretrained(folder)
    model = getattr(transformers, class_name).from_pretrained(folder)
    return lambda image: process(image, return_tensors="pt").pixel_values, model


@pytest.mark.parametrize(
    "name",
    [
        "microsoft/resnet-50",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
    ],
)
def test_published(tmp_path: Path, name: str) -> None:
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    prepare, model = own_pipeline(name, folder)
    labels = json.loads((folder / "config.json").read_text()).get("id2label")
    with serve(folder, tmp_path) as server, torch.no_grad():
        for photo in photos():
            pixels = prepare(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
            theirs = dict(model(pixels))
            assert_same(server.infer(pixel_values=pixels), theirs)
            for output, ours in server.outputs(photo.read_bytes()).items():
                (cosine,) = cosines(ours, theirs[output])
                print(name, photo.name, output, f"{cosine:.5f}")
                assert cosine > 0.995, (photo.name, output)
            if labels:
                reply = server.post("/v2/models/m/infer?top=1", photo.read_bytes())
                best = labels[str(int(theirs["logits"].argmax()))]
                assert json.dumps(best) in json.dumps(reply), photo.name
