"""BERT and ResNet as ONNX Runtime's optimisers and quantisers save them, against ONNX Runtime.

The small ones are built here. `make check-onnx-tools` also fetches MiniLM and ResNet-50.
"""

import functools
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from scripts.onnx_models import crops
from tests.support import Array, Serve
from tests.support.onnx_graphs import Graph, session, steps_of
from tests.support.onnx_tools import VARIANTS, saved

# The steps that take a model's time, and those that would show a fusion to have failed.
LAYERS = "FULLY_CONNECTED CONV_2D ATTENTION LAYER_NORM GELU RELU BATCH_MATMUL SOFTMAX TRANSPOSE ERF"
# What the tools must have written, or else the test would prove nothing about it.
WRITTEN = {
    ("bert", "extended"): "BiasGelu FusedMatMul",
    ("bert", "fused"): "Attention EmbedLayerNormalization SkipLayerNormalization",
    ("bert", "multi_head"): "MultiHeadAttention",
    ("bert", "dynamic_extended"): "DynamicQuantizeMatMul MatMulIntegerToFloat",
    ("bert", "fused_dynamic"): "QAttention",
    ("bert", "qlinear"): "QLinearMatMul QLinearAdd",
    ("bert", "blocks"): "MatMulNBits GatherBlockQuantized",
    ("bert", "bitsandbytes"): "MatMulBnb4",
    ("resnet", "extended"): "FusedConv",
    ("resnet", "dynamic_unsigned"): "ConvInteger",
    ("resnet", "qlinear"): "QLinearConv QLinearAdd QGemm",
}


def weights(rng: np.random.Generator, *shape: int, inputs: int = 1) -> Array:
    return (rng.normal(size=shape) / np.sqrt(inputs)).astype(np.float32)


def small_bert(rng: np.random.Generator) -> Graph:
    """As PyTorch's exporter writes it."""
    g, width, heads = Graph(14), 64, 4
    ids, mask, segments = (g.input(np.zeros((2, 8), np.int64), free=[0, 1]) for _ in range(3))

    def dense(x: str, inputs: int = width, outputs: int = width) -> str:
        product = g.op("MatMul", x, weights(rng, inputs, outputs, inputs=inputs))
        return g.op("Add", weights(rng, outputs, inputs=100), product)

    def norm(x: str) -> str:
        centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
        variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[-1])
        x = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-12)))
        x = g.op("Mul", x, 1 + weights(rng, width, inputs=100))
        return g.op("Add", x, weights(rng, width, inputs=100))

    def heads_of(x: str, order: list[int]) -> str:
        split = g.op("Reshape", dense(x), [0, 0, heads, width // heads])
        return g.op("Transpose", split, perm=order)

    length = g.op("Unsqueeze", g.op("Gather", g.op("Shape", ids), 1), [0])
    positions = g.op("Slice", np.arange(32)[None], [0], length, [1], [1])
    x = g.op("Gather", weights(rng, 100, width), ids)
    x = g.op("Add", x, g.op("Gather", weights(rng, 2, width), segments))
    x = norm(g.op("Add", x, g.op("Gather", weights(rng, 32, width), positions)))
    mask = g.op("Cast", g.op("Unsqueeze", g.op("Unsqueeze", mask, [1]), [2]), to=1)
    mask = g.op("Mul", g.op("Sub", 1.0, mask), -10000.0)
    for _ in range(2):
        scores = g.op("MatMul", heads_of(x, [0, 2, 1, 3]), heads_of(x, [0, 2, 3, 1]))
        shares = g.op("Softmax", g.op("Add", g.op("Div", scores, 4.0), mask), axis=3)
        y = g.op("Transpose", g.op("MatMul", shares, heads_of(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = norm(g.op("Add", dense(g.op("Reshape", y, [0, 0, width])), x))
        y = dense(x, outputs=2 * width)
        y = g.op("Mul", y, g.op("Add", g.op("Erf", g.op("Div", y, 2**0.5)), 1.0))
        x = norm(g.op("Add", dense(g.op("Mul", y, 0.5), inputs=2 * width), x))
    return g.output(x, dtype="f4")


def small_resnet(rng: np.random.Generator) -> Graph:
    g = Graph()

    def conv(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        filters = weights(rng, outputs, inputs, size, size, inputs=inputs * size * size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return g.op("Conv", x, filters, weights(rng, outputs, inputs=100), **window)

    x = g.op("Relu", conv(g.input(np.zeros((1, 3, 32, 32), "f4"), free=[0]), 3, 16, 7, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, stride in (16, 2), (32, 1):
        y = conv(g.op("Relu", conv(x, inputs, 16, 3, stride)), 16, 32, 1)
        x = g.op("Relu", g.op("Add", y, conv(x, inputs, 32, 1, stride) if stride > 1 else x))
    x = g.op("Flatten", g.op("GlobalAveragePool", x))
    x = g.op("Gemm", x, weights(rng, 50, 32, inputs=32), weights(rng, 50, inputs=100), transB=1)
    return g.output(x, dtype="f4")


def sentences(rng: np.random.Generator, words: range) -> list[list[Array]]:
    """Ids, a mask and segments, for batches whose later rows are padded."""
    batches = []
    for rows, length in (1, 9), (3, 16), (4, 30), (2, 5):
        used = np.append(length, rng.integers(3, length + 1, rows - 1))
        mask = np.int64(np.arange(length) < used[:, None])
        batches.append([rng.choice(words, mask.shape) * mask, mask, 0 * mask])
    return batches


@dataclass
class Subject:
    path: Path
    folder: Path
    feeds: list[dict[str, Array]]

    def variant(self, name: str) -> Path:
        return saved(name, self.path, self.folder, self.feeds)

    def answers(self, run: Callable[[dict[str, Array]], list[Array]]) -> Array:
        return np.concatenate([run(feed)[0].ravel() for feed in self.feeds]).astype(np.float64)

    def expected(self, name: str) -> Array:
        """ONNX Runtime runs QDQ layers on integers, as we do, only when it optimises."""
        oracle = session(self.variant(name), optimised=name == "qdq")
        return self.answers(functools.partial(oracle.run, None))


@pytest.fixture(scope="module")
def subjects(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str, str], Subject]:
    @functools.cache
    def make(kind: str, size: str) -> Subject:
        rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp(f"{size}-{kind}")
        if size == "small":
            path, model = (
                folder / "original.onnx",
                (small_bert if kind == "bert" else small_resnet)(rng).model(),
            )
            for node in model.graph.node:
                node.name = f"node_{node.output[0]}"
            onnx.save(onnx.shape_inference.infer_shapes(model), path)
            images, words = [[weights(rng, rows, 3, 32, 32)] for rows in (1, 4)], range(100)
        elif downloads := os.environ.get("TENSORD_TEST_ONNX_MODELS"):
            path = Path(downloads, "minilm_fp32.onnx" if kind == "bert" else "resnet50_fp32.onnx")
            images, words = [[crop] for crop in crops()][::2], range(2000, 12000)
        else:
            pytest.skip("needs downloads: run `make check-onnx-tools`")
        names = [port.name for port in session(path).get_inputs()]
        batches = sentences(rng, words) if kind == "bert" else images
        return Subject(path, folder, [dict(zip(names, batch, strict=True)) for batch in batches])

    return make


def layers_of(path: Path) -> Counter[str]:
    return Counter(op for op in steps_of(path) if op in LAYERS.split())


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ("bert", "resnet")
        for name, variant in VARIANTS.items()
        if kind == "bert" or not variant.is_for_transformers
    ],
)
@pytest.mark.parametrize("size", ["small", "published"])
def test_a_saved_model_agrees(
    subjects: Callable[[str, str], Subject], serve: Serve, size: str, kind: str, name: str
) -> None:
    subject, variant = subjects(kind, size), VARIANTS[name]
    path = subject.variant(name)
    written = {node.op_type for node in onnx.load(path).graph.node}
    assert set(WRITTEN.get((kind, name), "").split()) <= written

    ours = subject.answers(functools.partial(serve(path).infer, name))
    theirs, exact = subject.expected(name), subject.expected("original")
    gap, their_loss, our_loss = (
        np.linalg.norm(a - b) / np.linalg.norm(exact)
        for a, b in [(ours, theirs), (theirs, exact), (ours, exact)]
    )
    print(f"{kind} {name}: {gap:.1e} from ONNX Runtime, which is {their_loss:.1e} from FP32")
    if variant.rounds == "activations":
        # One rounding that falls the other way spreads, until it is as large as quantising's own.
        assert gap <= their_loss < 0.5
        assert our_loss <= 1.1 * their_loss
    else:
        assert gap < 1e-5
    if kind == "bert":
        assert "ATTENTION" in layers_of(path) and "SOFTMAX" not in layers_of(path)
    if variant.keeps_layers:
        assert layers_of(path) == layers_of(subject.variant(variant.source))
