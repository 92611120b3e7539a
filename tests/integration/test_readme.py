"""The README's commands work, and the manual's links lead somewhere."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, Serve, Server
from tests.support.manual import without_times
from tests.support.text_models import MINILM, save_embedder

README = (ROOT / "README.md").read_text()
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)).splitlines()
# `bootstrap.sh run` ends in `tensord serve`. `make check-bare-root` tests the steps before that.
HUB_RUN, *RUNS = (
    shlex.split(line)[2:] for line in COMMANDS if line.startswith("./bootstrap.sh run")
)
HUB_CURL, *CURLS = (line for line in COMMANDS if line.startswith("curl "))


def ask(server: Server, command: str, folder: Path) -> str:
    command = command.replace("localhost:8000", server.url)
    command = command.replace("curl ", "curl --noproxy '*' --fail-with-body ", 1)
    return subprocess.check_output(["sh", "-c", command], cwd=folder, text=True)


def test_a_text_is_embedded(serve: Serve, rng: np.random.Generator, tmp_path: Path) -> None:
    """`make check-minilm` asks the model that is named."""
    assert [f"hf:{MINILM}"] == HUB_RUN
    save_embedder(rng, tmp_path)
    (item,) = json.loads(ask(serve(tmp_path), HUB_CURL, ROOT))["data"]
    assert np.linalg.norm(item["embedding"]) == pytest.approx(1)


def test_the_demo_answers_as_shown(serve: Serve) -> None:
    (shown,) = re.findall(r"```json\n(.*?)```", README, re.DOTALL)
    assert without_times(ask(serve(*RUNS[0]), CURLS[0], ROOT)) == without_times(shown)


def test_a_model_of_ones_own_labels_a_photo(
    serve: Serve, real_models: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "mobilenet.tflite").symlink_to(real_models / "mobilenet_v2_224_uint8.tflite")
    (tmp_path / "labels.txt").symlink_to(real_models / "labels/imagenet_labels.txt")
    (tmp_path / "photo.jpg").symlink_to(real_models / "photos/hot_dog.jpg")
    monkeypatch.chdir(tmp_path)
    (output,) = without_times(ask(serve(*RUNS[1]), CURLS[1], tmp_path))["outputs"]
    assert len(output["labels"]) == 3 and "hotdog" in output["labels"][0]


def test_links_lead_to_files_and_headings() -> None:
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
