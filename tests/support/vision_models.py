"""Tiny random vision models: their folders, and their answers by each architecture's definition.

As in encoders.py, a weight is drawn when the definition first uses it. An image is [C, H, W].
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from tests.support.dtypes import Array
from tests.support.encoders import (
    ACTIVATIONS,
    WORDS,
    attention,
    distances,
    write_json,
    write_safetensors,
)

WIDTH, INNER, HEADS, LAYERS, PATCH, SIDE, PROJECTION = 16, 32, 2, 2, 4, 12, 6
LABELS = ["cat", "dog", "owl"]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
TRANSFORMER = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "layer_norm_eps": 1e-3,
}
PATCHES = {**TRANSFORMER, "patch_size": PATCH, "image_size": SIDE}


def pixels_of(photo: Array) -> Array:
    """What the folders' preprocessors make of [SIDE, SIDE, 3] bytes."""
    return np.asarray((photo / 255 - MEAN) / STD).transpose(2, 0, 1)


def windows(x: Array, size: int, stride: int, padding: int, fill: float = 0) -> Array:
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def bicubic(old: int, new: int) -> Array:
    """[new, old]: Keys' kernel with a = -0.75 between pixel centres, with the edges repeated."""
    taps = np.arange(-2, old + 2)
    d = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    weights = np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.asarray((weights * (d < 2)) @ np.eye(old)[np.clip(taps, 0, old - 1)])


class Network:
    config: dict[str, Any]

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.weights: dict[str, Array] = {}
        self.see(np.zeros((3, SIDE, SIDE)))

    def see(self, image: Array) -> list[Array]:
        raise NotImplementedError

    def save(self, folder: Path, **config: Any) -> Path:
        write_json(folder / "config.json", self.config | config)
        write_safetensors(folder / "model.safetensors", self.weights)
        if "model_type" in self.config:
            processor = {"image_processor_type": "ViTImageProcessor", "size": SIDE}
            normalising = {"image_mean": MEAN, "image_std": STD}
            write_json(folder / "preprocessor_config.json", processor | normalising)
        return folder

    def weight(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.2) -> Array:
        if name not in self.weights:
            self.weights[name] = self.rng.normal(mean, deviation, shape).astype(np.float32)
        return self.weights[name].astype(float)

    def linear(self, name: str, x: Array, outputs: int = WIDTH, has_bias: bool = True) -> Array:
        y = x @ self.weight(f"{name}.weight", outputs, x.shape[-1]).T
        return np.asarray(y + (self.weight(f"{name}.bias", outputs) if has_bias else 0))

    def norm(self, name: str, x: Array) -> Array:
        y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        scale = self.weight(f"{name}.weight", WIDTH, mean=1)
        return np.asarray(y * scale + self.weight(f"{name}.bias", WIDTH))

    def convolve(self, name: str, x: Array, outputs: int, *window: int) -> Array:
        """Gives the channels last. `window` is the size, the stride and the padding."""
        filters = self.weight(f"{name}.weight", outputs, len(x), window[0], window[0])
        return np.asarray(np.einsum("chwij,ocij->hwo", windows(x, *window), filters))

    def attend(self, names: list[str], x: Array, bias: Array | float = 0) -> Array:
        qkv = np.concatenate([self.linear(name, x) for name in names[:3]], -1)
        return self.linear(names[3], attention(qkv, HEADS, bias))


class Vit(Network):
    """A classifier."""

    prefix, norms = "vit.", ("layernorm_before", "layernorm_after")

    def __init__(self, rng: np.random.Generator) -> None:
        self.config = {**PATCHES, "model_type": "vit", "id2label": dict(enumerate(LABELS))}
        self.config["architectures"] = ["ViTForImageClassification"]
        super().__init__(rng)

    def scaled(self, layer: str, part: int, x: Array) -> Array:
        return x

    def feed_forward(self, layer: str, x: Array) -> Array:
        y = ACTIVATIONS["gelu"](self.linear(f"{layer}intermediate.dense", x, INNER))
        return self.linear(f"{layer}output.dense", y)

    def tokens(self, image: Array) -> Array:
        scope, grid = f"{self.prefix}embeddings.", SIDE // PATCH
        patches = self.convolve(
            f"{scope}patch_embeddings.projection", image, WIDTH, PATCH, PATCH, 0
        )
        patches += self.weight(f"{scope}patch_embeddings.projection.bias", WIDTH)
        (positions,) = self.weight(f"{scope}position_embeddings", 1, grid**2 + 1, WIDTH)
        down, across = (bicubic(grid, size) for size in patches.shape[:2])
        patches += np.einsum("hi,wj,ijc->hwc", down, across, positions[1:].reshape(grid, grid, -1))
        first = self.weight(f"{scope}cls_token", 1, 1, WIDTH)[0] + positions[0]
        x = np.concatenate([first, patches.reshape(-1, WIDTH)])
        for layer in (f"{self.prefix}encoder.layer.{i}." for i in range(LAYERS)):
            parts = ["attention.query", "attention.key", "attention.value", "output.dense"]
            names = [f"{layer}attention.{part}" for part in parts]
            x = x + self.scaled(layer, 1, self.attend(names, self.norm(layer + self.norms[0], x)))
            y = self.feed_forward(layer, self.norm(layer + self.norms[1], x))
            x = x + self.scaled(layer, 2, y)
        return self.norm(f"{self.prefix}layernorm", x)

    def see(self, image: Array) -> list[Array]:
        return [self.linear("classifier", self.tokens(image)[0], len(LABELS))]


class Dinov2(Vit):
    """A base model."""

    prefix, norms = "", ("norm1", "norm2")

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.config = {**PATCHES, "model_type": "dinov2", "mlp_ratio": INNER / WIDTH}

    def scaled(self, layer: str, part: int, x: Array) -> Array:
        return x * self.weight(f"{layer}layer_scale{part}.lambda1", WIDTH, mean=0.5)

    def feed_forward(self, layer: str, x: Array) -> Array:
        y = ACTIVATIONS["gelu"](self.linear(f"{layer}mlp.fc1", x, INNER))
        return self.linear(f"{layer}mlp.fc2", y)

    def see(self, image: Array) -> list[Array]:
        tokens = self.tokens(image)
        return [tokens, tokens[0]]


class TimmResnet(Network):
    def __init__(self, rng: np.random.Generator) -> None:
        self.config = {
            "architecture": "resnet18",
            "num_classes": len(LABELS),
            "label_names": LABELS,
            "model_args": {"layers": [2, 1, 1, 1], "channels": [4, 4, 8, 8]},
            "pretrained_cfg": {
                "input_size": [3, SIDE, SIDE],
                "interpolation": "bicubic",
                "crop_pct": 1.0,
                "mean": MEAN,
                "std": STD,
            },
        }
        super().__init__(rng)

    def unit(self, name: str, norm: str, x: Array, outputs: int, size: int, stride: int) -> Array:
        y = self.convolve(name, x, outputs, size, stride, size // 2)
        y -= self.weight(f"{norm}.running_mean", outputs)
        y /= np.sqrt(self.weight(f"{norm}.running_var", outputs, mean=2) + 1e-5)
        y = y * self.weight(f"{norm}.weight", outputs, mean=1) + self.weight(
            f"{norm}.bias", outputs
        )
        return y.transpose(2, 0, 1)

    def see(self, image: Array) -> list[Array]:
        x = np.maximum(self.unit("conv1", "bn1", image, 64, 7, 2), 0)
        x = windows(x, 3, 2, 1, -np.inf).max((3, 4))
        sizes = self.config["model_args"]
        for stage, (blocks, width) in enumerate(zip(*sizes.values(), strict=True)):
            for block in range(blocks):
                at, stride = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
                y = np.maximum(self.unit(f"{at}conv1", f"{at}bn1", x, width, 3, stride), 0)
                if y.shape[0] != x.shape[0] or stride > 1:
                    x = self.unit(f"{at}downsample.0", f"{at}downsample.1", x, width, 1, stride)
                x = np.maximum(x + self.unit(f"{at}conv2", f"{at}bn2", y, width, 3, 1), 0)
        return [self.linear("fc", x.mean((1, 2)), len(LABELS))]


class Clip(Network):
    """With the tokeniser of encoders.py, whose [SEP] ends a text."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.end_id = WORDS.index("[SEP]")
        text = {**TRANSFORMER, "vocab_size": len(WORDS), "max_position_embeddings": 40}
        self.config = {
            "model_type": "clip",
            "projection_dim": PROJECTION,
            "text_config": text | {"eos_token_id": self.end_id},
            "vision_config": PATCHES,
        }
        super().__init__(rng)
        self.read([self.end_id])

    def save(self, folder: Path, **config: Any) -> Path:
        (super().save(folder, **config) / "vocab.txt").write_text("\n".join(WORDS))
        return folder

    def encode(self, model: str, x: Array, bias: Array | float) -> Array:
        for layer in (f"{model}.encoder.layers.{i}." for i in range(LAYERS)):
            names = [f"{layer}self_attn.{part}_proj" for part in ("q", "k", "v", "out")]
            x = x + self.attend(names, self.norm(f"{layer}layer_norm1", x), bias)
            y = self.linear(f"{layer}mlp.fc1", self.norm(f"{layer}layer_norm2", x), INNER)
            x = x + self.linear(f"{layer}mlp.fc2", y * expit(1.702 * y))
        return x

    def project(self, name: str, x: Array) -> Array:
        y = self.linear(name, x, PROJECTION, has_bias=False)
        return np.asarray(y / np.linalg.norm(y))

    def read(self, ids: list[int]) -> Array:
        x = self.weight("text_model.embeddings.token_embedding.weight", len(WORDS), WIDTH)[ids]
        x += self.weight("text_model.embeddings.position_embedding.weight", 40, WIDTH)[: len(ids)]
        x = self.encode("text_model", x, np.where(distances(len(ids)) > 0, -np.inf, 0))
        end = self.norm("text_model.final_layer_norm", x[ids.index(self.end_id)])
        return self.project("text_projection", end)

    def see(self, image: Array) -> list[Array]:
        scope = "vision_model.embeddings."
        patches = self.convolve(f"{scope}patch_embedding", image, WIDTH, PATCH, PATCH, 0)
        x = np.vstack([self.weight(f"{scope}class_embedding", WIDTH), patches.reshape(-1, WIDTH)])
        x += self.weight(f"{scope}position_embedding.weight", len(x), WIDTH)
        x = self.encode("vision_model", self.norm("vision_model.pre_layrnorm", x), 0)
        return [self.project("visual_projection", self.norm("vision_model.post_layernorm", x[0]))]
