"""Runs the commands that end by themselves, and builds a model for them."""

import os
import subprocess
from pathlib import Path

import numpy as np

from tests.support.model import Model, Quant
from tests.support.server import BINARY


def tensord(
    *words: object, code: int = 0, cwd: Path | None = None, stdin: str = ""
) -> "subprocess.CompletedProcess[str]":
    """Requires the exit code. A sanitizer's is not one of tensord's own."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":exitcode=99"
    done = subprocess.run(
        [BINARY, *map(str, words)],
        cwd=cwd,
        input=stdin,
        env=os.environ | {"ASAN_OPTIONS": options},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == code and "runtime error:" not in done.stderr, done.stderr
    return done


def convolver(rng: np.random.Generator, size: int = 8, channels: int = 4) -> Model:
    """Pads an INT8 image, convolves it and clamps: three nodes, which the passes make one."""
    m = Model()
    pixels = rng.integers(-128, 128, (1, size, size, 3), dtype=np.int8)
    image = m.input(pixels, Quant(0.5, -128), name="image")
    padded = m.op("PAD", image, np.array([[0, 0], [1, 1], [1, 1], [0, 0]], np.int32))
    weights = rng.integers(-127, 128, (channels, 3, 3, 3), dtype=np.int8)
    layer = m.op(
        "CONV_2D",
        padded,
        m.constant(weights, Quant(0.25)),
        m.constant(np.zeros(channels, np.int32), Quant(0.125)),
        quant=Quant(128.0, 3),
        padding="VALID",
        stride_w=1,
        stride_h=1,
        output_name="conv/out:0",
    )
    m.output(m.op("RELU", layer, output_name="features"))
    return m


def subtracter() -> Model:
    """Gives a - b and a * b, for rows of any length."""
    m = Model()
    a, b = (m.input(shape=[1, 1], free_axes=[0, 1], name=name) for name in "ab")
    m.output(m.op("SUB", a, b, output_name="difference"), m.op("MUL", a, b, output_name="product"))
    return m
