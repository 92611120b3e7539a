"""Replays tests/fuzz/corpus, whose files made fuzzers fail or show what a seed looks like."""

import subprocess

import pytest

from tests.support.server import BINARY, ROOT

CORPUS = ROOT / "tests" / "fuzz" / "corpus"
TARGETS = ["tflite", "onnx", "graph", "request", "upload", "config", "tokeniser"]
TARGETS += ["safetensors", "folder", "xgboost", "lightgbm", "grpc", "sound"]


def replay(target: str, pattern: str, *flags: str) -> dict[str, int]:
    """How many answers each file got."""
    files = sorted((CORPUS / target).glob(pattern))
    command = [BINARY.parent / "tests" / "fuzz" / "replay", *flags, target, *files]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.returncode == 0, f"{files[len(rows) :][:1]}:\n{result.stderr[:4000]}"
    assert len(rows) == len(files) > 0
    return {file.name: int(row[0]) for file, row in zip(files, rows, strict=True)}


@pytest.mark.parametrize("target", TARGETS)
def test_no_file_does_harm(target: str) -> None:
    replay(target, "*")


@pytest.mark.parametrize("target", TARGETS)
def test_any_allocation_may_fail(target: str) -> None:
    answers = replay(target, "seed-*", "--fail-allocations")
    assert [name for name, count in answers.items() if not count] == []
