"""Builds docker/Dockerfile with buildah on a local base, and runs it as an engine would.

Needs root. Its network is a namespace with only loopback, so listening everywhere exposes nothing.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tests.deployment.shipped import BUILD, DEMO_REQUEST, DEMO_ROUTE, only_child, run, running
from tests.support import ROOT
from tests.support.hub import running_hub

# $1 is the image's root and $2, if not empty, the folder to mount at /models.
START = """
    ip link set lo up
    mount -t tmpfs top /mnt
    cp -a "$1/." /mnt
    mkdir -p /mnt/proc /mnt/dev
    mount -t proc proc /mnt/proc
    for device in null urandom; do
        touch /mnt/dev/$device && mount --bind /dev/$device /mnt/dev/$device
    done
    [ -z "$2" ] || cp -R "$2" /mnt/models
    chmod 755 /mnt
    mount -o remount,ro /mnt
    shift 2
    exec "$@"
"""


@dataclass
class Image:
    root: Path
    config: dict[str, Any]

    def inside(self, *command: str) -> list[str]:
        user = f"--userspec={self.config['User']}"
        return ["env", "-i", *self.config["Env"], "/usr/sbin/chroot", user, "/mnt", *command]


Build = Callable[..., Image]  # Takes a tag, and the arguments of `buildah bud`.


@dataclass
class Container:
    image: Image
    pid: int

    def enter(self, *command: str) -> list[str]:
        return ["nsenter", "--target", str(self.pid), "--net", "--mount", *command]

    def is_healthy(self) -> bool:
        _, *command = self.image.config["Healthcheck"]["Test"]
        return subprocess.call(self.enter(*self.image.inside(*command))) == 0

    def curl(self, path: str, *options: str) -> Any:
        # 127.0.0.2 reaches only a server that listens on more than 127.0.0.1.
        url = f"http://127.0.0.2:8000{path}"
        return json.loads(run(*self.enter("curl", "-sS", "--noproxy", "*", url, *options)))


@pytest.fixture(scope="module")
def build(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Build]:
    store = tmp_path_factory.mktemp("store")

    def buildah(*arguments: str | Path) -> str:
        storage = ["--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]
        return run("buildah", *storage, *arguments).strip()

    base = buildah("from", "scratch")
    buildah("add", base, BUILD / "bare-root", "/")
    buildah("commit", "--quiet", "--rm", base, "localhost/base")

    def build(tag: str, *arguments: str | Path) -> Image:
        # The OCI format has no health check.
        options = ["--format=docker", "--isolation=chroot", "--pull-never", f"--tag={tag}"]
        buildah("bud", *options, *arguments)
        config = json.loads(buildah("inspect", "--type=image", tag))["Docker"]["config"]
        return Image(Path(buildah("mount", buildah("from", "--pull-never", tag))), config)

    yield build
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def image(build: Build) -> Image:
    base = "--build-arg=BASE=localhost/base"
    return build("localhost/tensord", base, "-f", "docker/Dockerfile", ROOT)


@contextlib.contextmanager
def started(image: Image, models: Path | str = "") -> Iterator[Container]:
    """Runs it as PID 1 on a read-only root. It must then stop cleanly on SIGTERM."""
    isolated = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
    command = image.inside(*image.config["Entrypoint"], *image.config["Cmd"])
    with running([*isolated, "sh", "-ec", START, "sh", image.root, models, *command]) as process:
        time.sleep(0.5)
        container = Container(image, only_child(process))
        deadline = time.monotonic() + 30
        while not container.is_healthy():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield container
        os.kill(container.pid, signal.SIGTERM)
        assert process.wait(30) == 0


def test_is_small(image: Image) -> None:
    size = int(run("du", "--summarize", "--bytes", image.root).split()[0])
    print(f"\nThe image holds {size / 1e6:.1f} MB.")
    assert size < 30e6


def test_is_configured_to_run_unprivileged_on_all_interfaces(image: Image) -> None:
    assert int(image.config["User"].split(":")[0]) != 0
    assert "TENSORD_HOST=0.0.0.0" in image.config["Env"]
    assert image.config["Healthcheck"]["Test"] == ["CMD", "tensord", "health"]


def test_serves_the_demo_when_nothing_is_mounted(image: Image) -> None:
    with started(image) as container:
        reply = container.curl(DEMO_ROUTE, "--data", DEMO_REQUEST.decode())
        assert reply["outputs"][0]["data"][0].endswith(":7:seven")


def test_serves_what_is_mounted_instead(image: Image, tmp_path: Path) -> None:
    tmp_path.chmod(0o755)
    (tmp_path / "mine.tflite").write_bytes((ROOT / "server/demo/digits.tflite").read_bytes())
    with started(image, tmp_path) as container:
        reply = container.curl("/v2/models/mine/infer", "--data", DEMO_REQUEST.decode())
        assert reply["outputs"][0]["data"][0].split(":")[1] == "7"
        assert "error" in container.curl("/v2/models/digits")


def test_bakes_in_a_model_as_the_manual_says(image: Image, build: Build, tmp_path: Path) -> None:
    assert b"BEGIN CERTIFICATE" in (image.root / "etc/ssl/certs/ca-certificates.crt").read_bytes()
    recipe = re.search(r"```dockerfile\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    model = re.search(r'"hf:(.*)"', recipe[1])[1]
    with running_hub() as hub:
        hub.add(model, {"net.tflite": (ROOT / "server/demo/digits.tflite").read_bytes()})
        start = f"FROM localhost/tensord\nENV HF_ENDPOINT={hub.url} no_proxy=*"
        (tmp_path / "Dockerfile").write_text(recipe[1].replace("FROM tensord", start))
        baked = build("localhost/baked", tmp_path)
    with started(baked) as container:
        route = f"/v2/models/{model.split('/')[1]}/infer"
        reply = container.curl(route, "--data", DEMO_REQUEST.decode())
        assert reply["outputs"][0]["data"][0].split(":")[1] == "7"
