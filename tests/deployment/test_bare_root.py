"""The README's two commands, on the committed source, in a minimal Debian. Needs root."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests import support
from tests.deployment.shipped import BUILD, assert_reads_the_seven, only_child, run, running

# The mounts vanish with the namespace.
ENTER = """
    mount -t proc proc "$1/proc"
    mount --rbind /dev "$1/dev"
    exec chroot "$@"
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("bare") / "root"
    run("cp", "-a", BUILD / "bare-root", folder)
    run("git", "clone", "--quiet", support.ROOT.as_uri(), folder / "tensord")
    yield folder
    shutil.rmtree(folder)


def bootstrap(root: Path, *arguments: str) -> list[str | Path]:
    env = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PIP_CERT=/etc/ssl/certs/ca-certificates.crt"]
    isolated = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", ENTER, "sh", root]
    return ["env", "-i", "HOME=/root", *env, *isolated, "/tensord/bootstrap.sh", *arguments]


def test_run_serves_the_demo_with_no_python(root: Path) -> None:
    with (
        support.reserved_port() as port,
        running(bootstrap(root, "run", "--port", str(port))) as process,
    ):
        deadline = time.monotonic() + 1800
        while not (root / "tensord/build/tensord").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(1)
        server = support.Server(process, port, Path(os.devnull))
        server.wait_for("/v2/health/ready")
        assert_reads_the_seven(server)
        os.kill(only_child(process), signal.SIGINT)
        assert process.wait(30) == 0
    assert not (root / "usr/bin/python3").exists()


def test_check_passes(root: Path) -> None:
    subprocess.check_call(bootstrap(root, "check"))
