"""An installed tensord needs nothing from the source that it was built from."""

import os
import shutil
from pathlib import Path

import pytest

from tests.deployment import shipped
from tests.deployment.shipped import BUILD, MOBILENET, run
from tests.support import BINARY, ROOT, Serve


def from_tarball(source: Path) -> None:
    version = run(BINARY, "--version").split()[1]
    (source / "build").mkdir(parents=True)
    run("tar", "xf", BUILD / f"tensord-{version}.tar.gz", "--strip-components=1", cwd=source)
    run("../configure", cwd=source / "build")
    run("make", f"-j{os.cpu_count()}", cwd=source / "build")


def from_clone(source: Path) -> None:
    run("git", "clone", "--quiet", ROOT.as_uri(), source)
    run(source / "bootstrap.sh", "build")


@pytest.fixture(scope="module", params=[from_tarball, from_clone])
def installed(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    request.param(folder / "source")
    run("make", "-C", folder / "source/build", "install", f"prefix={folder}/prefix")
    shutil.rmtree(folder / "source")
    return folder / "prefix/bin/tensord"


def test_serves_the_demo(installed: Path, serve: Serve) -> None:
    shipped.assert_reads_the_seven(serve(program=[installed]))


def test_serves_mobilenet(installed: Path, serve: Serve, real_models: Path) -> None:
    server = serve(real_models / f"{MOBILENET}.tflite", program=[installed])
    shipped.assert_finds_the_hot_dog(server, real_models)
