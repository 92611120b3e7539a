"""DETR's boxes against those of transformers: `make check-detr`."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tests.integration.api.test_answers import detect, stored
from tests.support import Serve

BOX_TOLERANCE = 0.02  # Of the photo's size.
SURE = 0.9


def distance(found: Any, others: list[Any], size: tuple[int, int]) -> float:
    """To the nearest box of the same class, in shares of the photo."""
    boxes = [
        x["box"] for x in others if (x["index"], x["label"]) == (found["index"], found["label"])
    ]
    assert boxes, f"nothing matches {found}"
    apart = np.clip(boxes, 0, size * 2) - np.clip(found["box"], 0, size * 2)
    return float(np.abs(apart / (size * 2)).max(1).min())


def test_each_photo_upright_and_turned(serve: Serve, real_models: Path) -> None:
    folder = Path(os.environ["TENSORD_TEST_DETR"])
    server = serve(folder / "detr/model.onnx", "--name", "detr")
    photos = json.loads((folder / "expected.json").read_text())
    assert photos
    for (name, expected), turn in zip(photos.items(), [6, 8, 3, 5] * len(photos), strict=False):
        path = real_models / "photos" / name
        photo = Image.open(path).convert("RGB")
        for orientation, file in [(1, path.read_bytes()), (turn, stored(photo, turn, "JPEG"))]:
            actual = detect(server, "detr", "detect=0.3", file)
            # What either side is sure of, the other has found.
            worst = max(
                distance(found, others, photo.size)
                for mine, others in [(expected, actual), (actual, expected)]
                for found in mine
                if found["score"] >= SURE
            )
            print(f"{name}, orientation {orientation}: within {worst:.3%}")
            assert worst <= BOX_TOLERANCE
