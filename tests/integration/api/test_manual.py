"""Runs the examples of docs/api.md, and compares the answers that it shows."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import Model, Quant, Serve
from tests.support.manual import without_times
from tests.support.server import ROOT


def test_the_examples_work(serve: Serve, tmp_path: Path) -> None:
    demo = ROOT / "server/demo"
    (tmp_path / "server").symlink_to(demo.parent)
    for name in ("cat.jpg", "cat.png"):
        Image.new("RGB", (30, 20), "orange").save(tmp_path / name)
    np.save(tmp_path / "digit.npy", np.eye(8))
    np.save(tmp_path / "digits.npy", [np.eye(8)] * 3)
    line = json.dumps(json.loads((demo / "request.json").read_text()))
    (tmp_path / "requests.jsonl").write_text(f"{line}\n{line}\n")
    m = Model()
    m.output(m.op("MEAN", m.input(np.zeros((1, 8, 8, 3), "u1"), Quant(1)), np.array([1, 2], "i4")))
    classifier = m.save(tmp_path / "mobilenet.tflite")
    digits, mobilenet = serve(), serve(classifier, "--labels", demo / "labels.txt")

    page = (ROOT / "docs/api.md").read_text()
    examples = re.findall(r"```sh\n(.*?)```\n(?:```json\n(.*?)```)?", page, re.DOTALL)
    assert len(examples) >= 8
    for commands, shown in examples:
        script = re.sub(r"localhost:8000(?=\S*/mobilenet)", mobilenet.url, commands)
        script = script.replace("localhost:8000", digits.url)
        script = script.replace("curl ", "curl --noproxy '*' --fail-with-body ")
        result = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0 and '"error"' not in result.stdout, (commands, result)
        if shown:
            assert without_times(result.stdout) == without_times(shown)
    assert np.load(tmp_path / "scores.npy").shape == (1, 10)
