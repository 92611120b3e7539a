"""Exports DETR to ONNX, and notes what transformers finds in each photo.

usage: export.py FOLDER PHOTOS
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

NAME = "facebook/detr-resnet-50"
LEAST_SCORE = 0.3


def export(model: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(NAME, file), folder / file)
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 128, 160),),
        str(folder / "model.onnx"),
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )


def objects_in(photo: Image.Image, model: Any, processor: Any) -> list[dict[str, Any]]:
    with torch.no_grad():
        outputs = model(**processor(images=photo, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, LEAST_SCORE, [photo.size[::-1]])
    columns = (found[name].tolist() for name in ("labels", "scores", "boxes"))
    return [
        {"index": index, "label": model.config.id2label[index], "score": score, "box": box}
        for index, score, box in zip(*columns, strict=True)
    ]


def main(folder: Path, photos: Path) -> None:
    model = transformers.AutoModelForObjectDetection.from_pretrained(
        NAME, use_pretrained_backbone=False, attn_implementation="eager"
    ).eval()
    export(model, folder / "detr")
    processor = transformers.AutoImageProcessor.from_pretrained(NAME, use_fast=False)
    expected = {
        path.name: objects_in(Image.open(path).convert("RGB"), model, processor)
        for path in sorted(photos.glob("*.*"))
    }
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
