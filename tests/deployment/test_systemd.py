"""What `make install` puts in place for systemd and for man."""

import os
import re
import socket
from pathlib import Path

import pytest

from tests import support
from tests.deployment.shipped import BUILD, assert_reads_the_seven, run, running


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("prefix")
    run("make", "-s", "-C", BUILD, "install", f"prefix={folder}")
    return folder


@pytest.fixture
def unit(prefix: Path) -> Path:
    return prefix / "lib/systemd/system/tensord.service"


def test_systemd_finds_nothing_to_say_of_the_unit(prefix: Path, unit: Path) -> None:
    check = 'MANPATH="$1/share/man" systemd-analyze verify "$2" 2>&1'
    assert run("sh", "-c", check, "sh", prefix, unit) == ""


def test_the_units_command_reports_readiness_once_it_can_answer(unit: Path, tmp_path: Path) -> None:
    settings = dict(re.findall(r"^(\w+)=(.*)", unit.read_text(), re.MULTILINE))
    assert settings["Type"] == "notify"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        support.reserved_port() as port,
    ):
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(30)
        env = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify"), "TENSORD_PORT": str(port)}
        with running(settings["ExecStart"].split(), env=env) as process:
            assert b"READY=1" in manager.recv(4096)
            assert_reads_the_seven(support.Server(process, port, tmp_path))
            process.terminate()
            assert b"STOPPING=1" in manager.recv(4096)
            assert process.wait(30) == 0


def test_the_man_page_is_sound_and_has_every_flag_of_every_command(prefix: Path) -> None:
    page = prefix / "share/man/man1/tensord.1"
    run("mandoc", "-T", "lint", "-W", "warning", page)
    text = re.sub(".\b", "", run("mandoc", "-T", "ascii", page))
    commands = re.findall(r"^  ([a-z]+) ", run(support.BINARY, "--help"), re.MULTILINE)
    assert "serve" in commands
    for command in commands:
        assert f"tensord {command}" in text
        flags = re.findall(r"^  (--[a-z-]+)", run(support.BINARY, command, "--help"), re.MULTILINE)
        assert flags and not [flag for flag in flags if flag not in text]
