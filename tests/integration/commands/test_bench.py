"""What tensord bench counts and reports. Nothing here depends on how fast it runs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import Model
from tests.support.commands import convolver, subtracter, tensord

QUICK = ("--runs", 7, "--warm-up", 0)


def bench(*words: object) -> Any:
    return json.loads(tensord("bench", *words, *QUICK, "--json").stdout)


def test_the_figures_agree(tmp_path: Path, rng: np.random.Generator) -> None:
    path = convolver(rng).save(tmp_path / "m.tflite")
    found = bench(path, "--rows", 3, "--exact", "--profile", "--disable-passes", "all")
    macs, ms = 3 * 8 * 8 * 4 * 27, found["latency_ms"]
    assert (found["runs"], found["rows"], found["exact"], found["macs"]) == (7, 3, True, macs)
    assert 0 < ms["min"] <= ms["p50"] <= ms["p90"] <= ms["p99"] == ms["max"] >= ms["mean"]
    assert found["rows_per_second"] == pytest.approx(3e3 / ms["mean"], rel=0.01)
    assert found["gops"] == pytest.approx(2 * macs / ms["mean"] / 1e6, rel=0.01)
    pad, conv, relu = steps = found["profile"]
    assert [step["op"] for step in steps] == ["PAD", "CONV_2D", "RELU"]
    assert (pad["shape"], conv["macs"], relu["calls"]) == ([1, 10, 10, 3], macs, 3)
    assert relu["bytes"] == 3 * 2 * 8 * 8 * 4
    assert sum(step["share"] for step in steps) == pytest.approx(1, abs=1e-4)

    text = tensord("bench", path, *QUICK, "--profile", "--threads", 2).stdout
    assert "Latency of 7 runs" in text and "too small to share" in text
    assert text.count("CONV_2D") == 2


def test_a_loops_steps_are_counted_within_it(tmp_path: Path) -> None:
    m = Model()
    condition, body = m.subgraph(), m.subgraph()
    zero = np.zeros(1, np.int32)
    condition.output(condition.op("LESS", condition.input(zero), zero + 6, dtype="BOOL"))
    body.output(body.op("ADD", body.input(zero), zero + 1))
    m.output(m.op("WHILE", m.input(zero), cond_subgraph_index=1, body_subgraph_index=2))
    np.save(tmp_path / "x.npy", zero + 2)
    steps = bench(m.save(tmp_path / "m.tflite"), tmp_path / "x.npy", "--profile")["profile"]
    assert [(step["op"], step["calls"]) for step in steps] == [
        ("WHILE", 1),
        ("LESS", 5),
        ("ADD", 4),
    ]
    assert steps[0]["share"] == 1


@pytest.mark.concurrency
def test_threads_are_asked_to_share_a_large_run(tmp_path: Path, rng: np.random.Generator) -> None:
    path = convolver(rng, size=96, channels=64).save(tmp_path / "m.tflite")
    assert (
        tensord("bench", path, *QUICK, "--threads", 3).stdout.split("\n")[0].endswith("3 threads")
    )


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        (["--shape", "2x5"], [[2, 5], [2, 5]]),
        (["--shape", " [1, 5] ", "--rows", 4], [[4, 5], [4, 5]]),
        (["--shape", "b = 1,1", "--shape", "1X5"], [[1, 5], [1, 1]]),
    ],
)
def test_shapes(tmp_path: Path, flags: list[object], shapes: list[list[int]]) -> None:
    found = bench(subtracter().save(tmp_path / "m.tflite"), *flags)
    assert [entry["shape"] for entry in found["inputs"]] == shapes


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--shape 1x-1", 2, "1x128"),
        ("--shape 1x1x1x1x1x1x1x1x1", 2, "up to 8"),
        ("--shape 5", 1, "expected [-1,-1]"),
        ("--shape c=1x5", 1, "no input 'c'"),
        ("--shape a=1x2 --shape b=1x3", 1, "broadcast"),
        ("--shape 2000000000x1", 1, "--max-run-memory"),
        ("--shape 2000000000x2000000000", 1, "elements"),
        ("x.npy --rows 2", 2, "made-up"),
        ("--threads 0", 2, "at least 1"),
    ],
)
def test_mistakes(tmp_path: Path, words: str, code: int, message: str) -> None:
    path = subtracter().save(tmp_path / "m.tflite")
    assert message in tensord("bench", path, *words.split(), code=code).stderr
