"""What PyTorch's exporters and Optimum write: `make check-transformers`.

Each file must give PyTorch's answer, run attention as one step, and let requests share a batch.
"""

import importlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers

BINARY = Path(os.environ.get("TENSORD_BUILD", Path(__file__).parents[2] / "build"), "tensord")
IS_NEWER = not transformers.__version__.startswith("4.")

LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = {**LAYERS, "hidden_size": 48, "intermediate_size": 64}
TEXT = {**ENCODER, "vocab_size": 100}
BOTH_SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 64))
}


def configuration(kind: str) -> Any:
    if kind == "detr":
        sizes: dict[str, Any] = {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 8}
        return transformers.DetrConfig(
            **BOTH_SIDES,
            d_model=48,
            num_queries=5,
            use_timm_backbone=False,
            use_pretrained_backbone=False,
            backbone=None,
            backbone_config=transformers.ResNetConfig(**sizes, out_features=["stage2"]),
        )
    options: dict[str, Any] = {
        "distilbert": {**LAYERS, "dim": 48, "hidden_dim": 64, "vocab_size": 100},
        "vit": {**ENCODER, "image_size": 32, "patch_size": 8},
        "whisper": {**BOTH_SIDES, "d_model": 48, "num_mel_bins": 8, "max_source_positions": 10},
    }.get(kind, TEXT)
    return transformers.AutoConfig.for_model(kind, **options)


def example(kind: str, rows: int, length: int) -> dict[str, torch.Tensor]:
    if kind in ("detr", "vit"):
        return {"pixel_values": torch.randn(rows, 3, 32, 32)}
    if kind == "whisper":
        return {"input_features": torch.randn(rows, 8, 20)}
    mask = (torch.arange(length) < length - 2 * torch.arange(rows)[:, None]).long()
    return {"input_ids": torch.randint(2, 100, mask.shape), "attention_mask": mask}


class Encoder(torch.nn.Module):
    def __init__(self, kind: str, attention: str, pooling: str, names: list[str]) -> None:
        super().__init__()
        model = transformers.AutoModel.from_config(
            configuration(kind), attn_implementation=attention
        )
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.model, self.names = model.encoder if kind == "whisper" else model, names
        self.pooling = None
        if pooling:
            modules = importlib.import_module("sentence_transformers.sentence_transformer.modules")
            self.pooling = torch.nn.Sequential(modules.Pooling(48, pooling), modules.Normalize())

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self.names, inputs, strict=True))
        states = self.model(**given).last_hidden_state
        if self.pooling:
            return self.pooling({**given, "token_embeddings": states})["sentence_embedding"]
        return states


def export(model: Encoder, exporter: str, inputs: dict[str, torch.Tensor], path: Path) -> None:
    if exporter == "optimum":
        importlib.import_module("optimum.exporters.onnx").onnx_export_from_model(
            model.model, path.parent, task="feature-extraction", do_validation=False
        )
        return
    free = {0: "batch", 1: "length"} if "input_ids" in inputs else {0: "batch"}
    options: dict[str, Any] = {"dynamo": exporter == "dynamo"}
    if exporter == "dynamo":
        axes = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        options["dynamic_shapes"] = (tuple(axes for _ in inputs),)
    else:
        options["dynamic_axes"] = dict.fromkeys(inputs, free)
        options["opset_version"] = 11 if exporter == "converted" else 17
    torch.onnx.export(model, tuple(inputs.values()), path, input_names=list(inputs), **options)
    if exporter == "converted":
        onnx = importlib.import_module("onnx")
        onnx.save(onnx.version_converter.convert_version(onnx.load(path), 21), path)


def report(*arguments: str | Path) -> Any:
    return json.loads(subprocess.check_output([BINARY, *arguments, "--json"]))


@pytest.mark.parametrize(
    ("kind", "attention", "exporter", "pooling"),
    [
        *(("bert", a, e, "") for a in ("eager", "sdpa") for e in ("torchscript", "dynamo")),
        *(("bert", "sdpa", "torchscript", pooling) for pooling in ("mean", "cls", "lasttoken")),
        *(("mpnet", "eager", exporter, "mean") for exporter in ("torchscript", "dynamo")),
        *(("detr", "eager", exporter, "") for exporter in ("torchscript", "dynamo")),
        ("bert", "eager", "converted", ""),
        ("distilbert", "eager", "torchscript", ""),
        ("distilbert", "sdpa", "optimum", ""),
        ("mpnet", "eager", "optimum", ""),
        ("vit", "sdpa", "dynamo", ""),
        ("whisper", "eager", "torchscript", ""),
        ("whisper", "sdpa", "dynamo", ""),
    ],
)
def test_an_export_is_fused_and_takes_rows(
    kind: str, attention: str, exporter: str, pooling: str, tmp_path: Path
) -> None:
    if IS_NEWER and exporter in ("optimum", "converted"):
        pytest.skip("Optimum and opset 11 need transformers 4")
    torch.manual_seed(0)
    traced, inputs, path = example(kind, 2, 9), example(kind, 3, 14), tmp_path / "model.onnx"
    model = Encoder(kind, attention, pooling, list(inputs)).eval()
    with torch.no_grad():
        expected = model(*inputs.values()).numpy()
    export(model, exporter, traced, path)

    for name, tensor in inputs.items():
        np.save(tmp_path / f"{name}.npy", tensor.numpy())
    files = [f"{name}={tmp_path / name}.npy" for name in inputs]
    output = report("run", path, *files)["outputs"][0]
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), expected, atol=1e-4)

    assert report("inspect", path)["signatures"][0]["takes_rows"]
    steps = [step["op"] for step in report("bench", path, "--profile", "--runs", "1")["profile"]]
    assert "ATTENTION" in steps
    assert not {"SOFTMAX", "BATCH_MATMUL", "IF"} & set(steps)
    assert steps.count("TRANSPOSE") <= (0 if "input_ids" in inputs else 3)
