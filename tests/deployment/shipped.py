"""What a working tensord answers, however it was built and started."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tests.support import ROOT, Array, Server

BUILD = Path(os.environ.get("TENSORD_BUILD", ROOT / "build"))
MOBILENET = "mobilenet_v2_224_uint8"
DEMO_ROUTE = "/v2/models/digits/infer"
DEMO_REQUEST = (ROOT / "server/demo/request.json").read_bytes()


def run(*command: str | Path, **options: Any) -> str:
    """The output of a command that must succeed. It does not join the make that runs the tests."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return subprocess.check_output(command, text=True, env=env, **options)


@contextlib.contextmanager
def running(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def only_child(process: "subprocess.Popen[bytes]") -> int:
    return int(run("pgrep", "--parent", str(process.pid)))


def assert_reads_the_seven(server: Server) -> None:
    best = server.post(DEMO_ROUTE, DEMO_REQUEST).checked().json()["outputs"][0]["data"][0]
    assert best.endswith(":7:seven")


def hot_dog(real_models: Path) -> Array:
    return np.asarray(Image.open(real_models / "photos/hot_dog.jpg").resize((224, 224)))[None]


def assert_finds_the_hot_dog(server: Server, real_models: Path) -> None:
    (scores,) = server.infer(MOBILENET, [hot_dog(real_models)])
    labels = (real_models / "labels/imagenet_labels.txt").read_text().splitlines()
    assert "hotdog" in labels[scores.argmax()]
