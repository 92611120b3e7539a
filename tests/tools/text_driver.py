"""Runs a text model's folder through tests/tools/run_text."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class TextModel:
    """`info` describes the model, or has the "status" and "error" of a refusal."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process
        self.info: Json = self._read()

    def _read(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line, f"run_text ended with status {self.process.wait()}"
        return json.loads(line)

    def _ask(self, request: object) -> Any:
        assert self.process.stdin
        assert "error" not in self.info, self.info["error"]
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self._read()

    def run(self, jobs: list[Json], **common: object) -> list[Json]:
        return list(self._ask([{**common, **job} for job in jobs]))

    def one(self, **job: object) -> Json:
        return self.run([job])[0]

    def padded(self, **tensors: list[list[int]]) -> Json:
        return dict(self._ask(tensors))


@contextlib.contextmanager
def text_model(folder: Path, *onnx_file: str, **environment: str) -> Iterator[TextModel]:
    build = Path(os.environ.get("TENSORD_BUILD", Path(__file__).parents[2] / "build"))
    with subprocess.Popen(
        [build / "tests/tools/run_text", folder, *onnx_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **environment},
    ) as process:
        yield TextModel(process)
    assert process.returncode == 0, f"run_text ended with status {process.returncode}"


def load_error(folder: Path, *onnx_file: str) -> str:
    """The status and the message with which the folder is refused."""
    with text_model(folder, *onnx_file) as model:
        assert "error" in model.info, "the folder was loaded, not refused"
        return f"{model.info['status']}: {model.info['error']}"
