"""Saves a model as each of ONNX Runtime's optimisers and quantisers does."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions

from tests.support.dtypes import Array

Feeds = Sequence[dict[str, Array]]
# From a file to another, given inputs to calibrate with.
Tool = Callable[[Path, Path, Feeds], None]


def optimise(level: str, source: Path, target: Path, _: Feeds) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def convert(source: Path, target: Path, _: Feeds) -> None:
    """Some quantisers write what only later opsets have, and convert nothing themselves."""
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), 21), target)


def fuse_transformer(projects_apart: bool, source: Path, target: Path, _: Feeds) -> None:
    options = FusionOptions("bert")
    options.use_multi_head_attention = projects_apart
    fused = optimizer.optimize_model(str(source), opt_level=0, optimization_options=options)
    fused.save_model_to_file(str(target))


# Signed weights get 7 bits here: without VNNI, ONNX Runtime's own sums of 8 would saturate.
def quantise_dynamically(weights: Any, source: Path, target: Path, _: Feeds) -> None:
    is_signed = weights == QuantType.QInt8
    quantization.quantize_dynamic(
        source,
        target,
        weight_type=weights,
        per_channel=is_signed,
        reduce_range=is_signed,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


class Calibration:
    def __init__(self, feeds: Feeds) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def widest_sums(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """A transformer's scores and residuals, back to their products, which 8 bits would ruin."""
    wanted, found = set(), []
    for node in reversed(nodes):
        if node.op_type in ("Softmax", "ReduceMean", "Sqrt"):
            wanted.add(node.input[0])
        elif node.output[0] in wanted and node.op_type in ("Flatten", "Div", "Add", "MatMul"):
            found.append(node.name)
            wanted.update([] if node.op_type == "MatMul" else node.input)
    return found


def quantise_statically(form: Any, source: Path, target: Path, feeds: Feeds) -> None:
    quantization.quantize_static(
        source,
        target,
        Calibration(feeds),
        form,
        per_channel=True,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
        op_types_to_quantize=[
            "Conv",
            "Gemm",
            "MatMul",
            "Add",
            "Relu",
            "MaxPool",
            "GlobalAveragePool",
        ],
        nodes_to_exclude=widest_sums(onnx.load(source).graph.node),
    )


def quantise_in_blocks(form: Any, source: Path, target: Path, _: Feeds) -> None:
    model = onnx.load(source)
    ops = ("MatMul",) if form == QuantFormat.QDQ else ("MatMul", "Gather")
    quantiser = MatMulNBitsQuantizer(
        model, block_size=32, quant_format=form, op_types_to_quantize=ops
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def quantise_as_bitsandbytes(source: Path, target: Path, _: Feeds) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


@dataclass(frozen=True)
class Variant:
    tool: Tool
    source: str = "original"
    # What it does to the numbers: nothing, or rounds the "weights", or the "activations" too.
    rounds: str = ""
    # It keeps its source's layers, though it writes them in another way.
    keeps_layers: bool = False
    is_for_transformers: bool = False


BASIC, EXTENDED = (functools.partial(optimise, f"ENABLE_{x}") for x in ("BASIC", "EXTENDED"))
DYNAMIC, UNSIGNED = (
    functools.partial(quantise_dynamically, x) for x in (QuantType.QInt8, QuantType.QUInt8)
)
QDQ, QLINEAR = (
    functools.partial(quantise_statically, x) for x in (QuantFormat.QDQ, QuantFormat.QOperator)
)
BLOCKS_QDQ, BLOCKS = (
    functools.partial(quantise_in_blocks, x) for x in (QuantFormat.QDQ, QuantFormat.QOperator)
)
FUSED, MULTI_HEAD = (functools.partial(fuse_transformer, x) for x in (False, True))

# Each stands after its source.
VARIANTS = {
    "disabled": Variant(functools.partial(optimise, "DISABLE_ALL"), keeps_layers=True),
    "basic": Variant(BASIC, keeps_layers=True),
    "extended": Variant(EXTENDED, keeps_layers=True),
    "fused": Variant(FUSED, keeps_layers=True, is_for_transformers=True),
    "multi_head": Variant(MULTI_HEAD, keeps_layers=True, is_for_transformers=True),
    "dynamic": Variant(DYNAMIC, rounds="activations", is_for_transformers=True),
    "dynamic_extended": Variant(EXTENDED, "dynamic", "activations", True, True),
    "fused_dynamic": Variant(DYNAMIC, "fused", "activations", is_for_transformers=True),
    "dynamic_unsigned": Variant(UNSIGNED, rounds="activations"),
    "converted": Variant(convert),
    "qdq": Variant(QDQ, "converted", "activations"),
    "qdq_extended": Variant(EXTENDED, "qdq", "activations"),
    "qlinear": Variant(QLINEAR, "converted", "activations"),
    "blocks": Variant(BLOCKS, "converted", "weights", True, True),
    "blocks_qdq": Variant(BLOCKS_QDQ, "converted", "weights", True, True),
    "bitsandbytes": Variant(quantise_as_bitsandbytes, "original", "weights", True, True),
}


def saved(name: str, original: Path, folder: Path, feeds: Feeds) -> Path:
    """The variant's file in `folder`, which is made unless it is there already."""
    if name == "original":
        return original
    path = folder / f"{name}.onnx"
    if not path.exists():
        variant = VARIANTS[name]
        variant.tool(saved(variant.source, original, folder, feeds), path, feeds)
    return path
