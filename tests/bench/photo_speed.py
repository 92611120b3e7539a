"""A whole JPEG request to timm's ResNet-18, beside Pillow and ONNX Runtime in this process.

usage: photo_speed.py MODEL_FOLDER [ROUNDS [JPEG...]]

Both sides have the same one CPU, and tensord's time includes its client and loopback. The peer
lets draft() reduce the photo as far as the resize allows, and resizes only what the crop keeps.
"""

import contextlib
import io
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from tests.bench import traffic
from tests.support import Array
from tests.support.onnx_graphs import session
from tests.support.server import serve

# By width and height: how many times as fast as the peer tensord must be.
BARS = {(1280, 720): 2.0, (4032, 3024): 1.3}
TURN = 5


def photo(size: tuple[int, int]) -> bytes:
    """Enlarged, and given a sensor's grain, so that its file is as large as a camera's."""
    enlarged = Image.fromarray(load_sample_image("china.jpg")).resize(
        size, Image.Resampling.LANCZOS
    )
    grain = np.random.default_rng(0).normal(0, 4, (size[1], size[0], 1)).astype(np.float32)
    file = io.BytesIO()
    grainy = (np.asarray(enlarged) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(grainy).save(file, "JPEG", quality=90)
    return file.getvalue()


class Peer:
    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
        self.model = session(folder / "model.onnx", optimised=True)
        self.crop = settings["input_size"][1]
        self.shorter = int(self.crop / settings["crop_pct"])
        self.mean, self.std = (
            255 * np.array(settings[key], np.float32)[:, None, None] for key in ("mean", "std")
        )

    def __call__(self, file: bytes) -> Array:
        image = Image.open(io.BytesIO(file))
        image.draft("RGB", (self.shorter, self.shorter))
        side = min(image.size) * self.crop / self.shorter
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = left, top, left + side, top + side
        pixels = np.asarray(image.resize((self.crop, self.crop), Image.Resampling.BICUBIC, box))
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        feed = {"pixel_values": ((planes - self.mean) / self.std)[None]}
        return np.asarray(self.model.run(None, feed)[0])


def race(entrants: list[Any], file: bytes, rounds: int) -> list[float]:
    """Median milliseconds. They take turns, and each turn starts by warming up."""
    times: list[list[float]] = [[] for _ in entrants]
    for _ in range(rounds):
        for entrant, taken in zip(entrants, times, strict=True):
            entrant(file)
            for _ in range(TURN):
                start = time.perf_counter()
                entrant(file)
                taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def compare(folder: Path, rounds: int, files: list[bytes]) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    peer = Peer(folder)
    print("| Photo | File, MB | tensord, ms | Pillow and ONNX Runtime, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    verdicts = []
    with (
        serve(folder / "model.onnx", "--workers", 1) as server,
        contextlib.closing(server.connect()) as connection,
    ):

        def ask(file: bytes) -> Array:
            connection.request(
                "POST", "/v2/models/model/infer", file, {"Accept": "application/x-npy"}
            )
            return np.asarray(np.load(io.BytesIO(connection.getresponse().read())))

        for file in files:
            size = Image.open(io.BytesIO(file)).size
            ours, theirs = race([ask, peer], file, rounds)
            name, ratio = f"{size[0]} x {size[1]}", theirs / ours
            print(f"| {name} | {len(file) / 1e6:.2f} | {ours:.1f} | {theirs:.1f} | {ratio:.2f}x |")
            likeness = np.corrcoef(ask(file), peer(file))[0, 1]
            verdicts.append((f"{name}: scores correlate at {likeness:.4f}", likeness > 0.98))
            if size in BARS:
                verdicts.append((f"{name}: at least {BARS[size]}x", ratio >= BARS[size]))
    for claim, holds in verdicts:
        traffic.judge(claim, holds=holds)


if __name__ == "__main__":
    given = [Path(name).read_bytes() for name in sys.argv[3:]]
    count = int(sys.argv[2]) if sys.argv[2:] else 12
    compare(Path(sys.argv[1]), count, given or [photo(size) for size in BARS])
    sys.exit(bool(traffic.misses))
