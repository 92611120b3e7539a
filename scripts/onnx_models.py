"""Makes the four ONNX models that tensord is measured on: onnx_models.py FOLDER [minilm|resnet18]

minilm_fp32, minilm_int8  Xenova/all-MiniLM-L6-v2, as published
resnet50_fp32             timm/resnet50.a1_in1k, written as PyTorch's exporter writes it
resnet50_int8             that, as static QDQ by ONNX Runtime's quantiser

Files that are there already are kept. With `minilm`, it makes only the first two. With
`resnet18`, it makes only timm/resnet18.a1_in1k, as model.onnx beside its config.json.
"""

import json
import shutil
import struct
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization
from sklearn.datasets import load_sample_images

Floats = npt.NDArray[np.float32]

HUB = "https://huggingface.co"
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
SIDE = 224


def fetch(repository: str, name: str, path: Path) -> Path:
    if not path.exists():
        partial = path.with_suffix(".part")
        url = f"{HUB}/{repository}/resolve/main/{name}"
        with urllib.request.urlopen(url, timeout=300) as reply, partial.open("wb") as file:
            shutil.copyfileobj(reply, file)
            if reply.length:
                sys.exit(f"{url} was cut short, by {reply.length} bytes")
        partial.rename(path)
    return path


def read_safetensors(path: Path) -> dict[str, Floats]:
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return {
        name: np.frombuffer(
            data, np.float32, int(np.prod(entry["shape"])), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


class ResNet:
    """A ResNet from timm's weights, with each batch norm folded into its convolution."""

    def __init__(self, weights: dict[str, Floats]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: str | Floats, name: str = "", **attributes: Any) -> str:
        name = name or f"{op.lower()}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(inputs)]
        for given, known_as in zip(inputs, names, strict=True):
            if not isinstance(given, str):
                self.constants.append(numpy_helper.from_array(given, known_as))
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        kernel = self.weights[f"{conv}.weight"]
        gain = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        bias = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * gain
        size = kernel.shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.add("Conv", x, kernel * gain[:, None, None, None], bias, name="", **window)

    def block(self, x: str, name: str, stride: int) -> str:
        is_bottleneck = f"{name}.conv3.weight" in self.weights
        *strides, last = [1, stride, 1] if is_bottleneck else [stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = self.add("Relu", self.conv(y, f"{name}.conv{i}", f"{name}.bn{i}", step))
        y = self.conv(y, f"{name}.conv{len(strides) + 1}", f"{name}.bn{len(strides) + 1}", last)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", self.add("Add", y, x))

    def build(self, name: str, stages: list[int]) -> onnx.ModelProto:
        x = self.add("Relu", self.conv("pixel_values", "conv1", "bn1", 2))
        x = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, blocks in enumerate(stages, 1):
            for block in range(blocks):
                x = self.block(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        weights, bias = self.weights["fc.weight"], self.weights["fc.bias"]
        self.add("Gemm", x, weights, bias, name="logits", transB=1)
        real = onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info("pixel_values", real, ["batch", 3, SIDE, SIDE])],
            [helper.make_tensor_value_info("logits", real, ["batch", len(bias)])],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def crops() -> Iterator[Floats]:
    """Normalised pieces of the two photos that come with scikit-learn."""
    for photo in load_sample_images().images:
        for top, left in [(0, 0), (100, 200), (200, 100), (200, 400)]:
            piece = photo[top : top + SIDE, left : left + SIDE].astype(np.float32) / 255
            yield np.ascontiguousarray(((piece - MEAN) / STD).transpose(2, 0, 1)[None])


class Calibration:
    def __init__(self) -> None:
        self.feeds = ({"pixel_values": crop} for crop in crops())

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.feeds, None)


def fetch_minilm(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", folder / "minilm_fp32.onnx")
    fetch("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", folder / "minilm_int8.onnx")


def make_resnet(folder: Path) -> None:
    real, quantised = folder / "resnet50_fp32.onnx", folder / "resnet50_int8.onnx"
    if not real.exists():
        path = fetch("timm/resnet50.a1_in1k", "model.safetensors", folder / "resnet50.safetensors")
        onnx.save(ResNet(read_safetensors(path)).build("resnet50", [3, 4, 6, 3]), real)
        path.unlink()
    if not quantised.exists():
        # Unsigned activations with signed weights are what ONNX Runtime runs fastest on x86.
        quantization.quantize_static(
            real,
            quantised,
            Calibration(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def make_resnet18(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    fetch("timm/resnet18.a1_in1k", "config.json", folder / "config.json")
    if not (folder / "model.onnx").exists():
        path = fetch("timm/resnet18.a1_in1k", "model.safetensors", folder / "weights")
        onnx.save(ResNet(read_safetensors(path)).build("resnet18", [2] * 4), folder / "model.onnx")
        path.unlink()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["minilm"], ["resnet18"]):
        sys.exit(__doc__)
    (make_resnet18 if sys.argv[2:] == ["resnet18"] else fetch_minilm)(Path(sys.argv[1]))
    if not sys.argv[2:]:
        make_resnet(Path(sys.argv[1]))
