"""The commands that tensord example prints, pasted into a shell."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import Model, Serve, Server, strings
from tests.support.commands import subtracter, tensord

NAME = "it's a $model"
TYPES = ("BOOL", "UINT8", "INT16", "INT64", "FP16", "FP32", "FP64")


@pytest.fixture
def served(tmp_path: Path, serve: Serve) -> Server:
    """A server of a model that returns its inputs, and whose second signature negates."""
    m = Model()
    for dtype in TYPES:
        m.output(m.input(shape=[1, 3], dtype=dtype, name=dtype))
    m.output(m.input(strings([[b"a", b"b"]]), name="text"))
    other = m.subgraph()
    other.output(other.op("NEG", other.input(np.zeros(2, np.int32))))
    m.signature("negate", ["x"], ["y"], other)
    return serve(m.save(tmp_path / f"{NAME}.tflite"))


def paste(program: str, folder: Path, server: Server, *flags: object) -> str:
    printed = tensord("example", f"{NAME}.tflite", "--url", server.url, *flags, cwd=folder).stdout
    (line,) = [line for line in printed.splitlines() if line.startswith(program)]
    assert server.url in line
    line = line.replace("-c 16 -d 10s", "-c 1 -d 1s")
    return subprocess.check_output(line, shell=True, cwd=folder, text=True, timeout=60)


def test_curl_gets_an_answer(tmp_path: Path, served: Server) -> None:
    reply = json.loads(paste("curl", tmp_path, served, "--rows", 2))
    request = json.loads((tmp_path / f"{NAME}-example/request.json").read_text())
    assert reply["outputs"] == request["inputs"] and len(reply["outputs"]) == len(TYPES) + 1
    assert reply["outputs"][0]["shape"] == [2, 3]

    reply = json.loads(paste("curl", tmp_path, served, "--signature", "negate"))
    assert reply["outputs"][0]["data"] == [-1, -1]

    paste("curl", tmp_path, served, "--binary")
    tensors = (tmp_path / f"{NAME}-example/request.bin").read_bytes().split(b"]}\n", 1)[1]
    assert tensors.endswith(b"example") and (tmp_path / "reply.bin").read_bytes().endswith(tensors)


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs `scripts/install-packages check`")
def test_wrk_gets_only_answers(tmp_path: Path, served: Server) -> None:
    report = paste("wrk", tmp_path, served, "--binary")
    assert int(re.findall(r"(\d+) requests in", report)[0]) > 0 and "Non-2xx" not in report


def test_a_request_that_would_fail_is_not_written(tmp_path: Path) -> None:
    subtracter().save(tmp_path / "m.tflite")
    for flags, message in (
        ("--shape a=1x2 --shape b=1x3", "broadcast"),
        ("--shape 1x999 --max-body 1K", "--max-body"),
    ):
        done = tensord("example", "m.tflite", *flags.split(), cwd=tmp_path, code=1)
        assert message in done.stderr
    assert not (tmp_path / "m-example").exists()
