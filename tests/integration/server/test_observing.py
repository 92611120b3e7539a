"""The log and the probes, when things go wrong around them."""

import contextlib
import json
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import serving as s
from tests.support.server import BINARY, Serve, Server, reserved_port

pytestmark = pytest.mark.concurrency
REQUESTS = 2500  # Their lines fill a pipe and the server's buffer.


@contextlib.contextmanager
def with_full_log() -> Iterator[Server]:
    with reserved_port() as port:
        command = [BINARY, "serve", "--access-log", "--port", str(port)]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                server = Server(process, port, Path("/dev/null"))
                server.wait_for("/v2/health/ready")
                with contextlib.closing(server.connect()) as client:
                    for _ in range(REQUESTS):
                        client.request("GET", "/" + "x" * 255, None, {"X-Request-Id": "y" * 255})
                        assert b"no route" in client.getresponse().read()
                yield server
            finally:
                process.kill()


def test_a_log_that_nobody_reads_does_not_delay_the_stop() -> None:
    with with_full_log() as server:
        assert s.metric(server, "tensord_log_dropped_lines_total") > 0
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_each_line_is_written_whole_or_counted_as_dropped() -> None:
    lines: list[bytes] = []
    with with_full_log() as server:
        reader = threading.Thread(target=lambda: lines.extend(server.process.stderr))
        reader.start()
        s.until(lambda: len(lines) > REQUESTS / 4)
        dropped = s.metric(server, "tensord_log_dropped_lines_total")
        server.process.terminate()
        reader.join()
    assert all(re.fullmatch(rb"\d{4}-\S+Z (access .*total_ms=\S+|[iw].*)\n", x) for x in lines)
    assert sum(map(int, re.findall(rb"(\d+) lines were dropped", b"".join(lines)))) == dropped
    assert sum(b"status=404" in line for line in lines) + dropped == REQUESTS


@pytest.mark.parametrize("form", ["text", "json"])
def test_no_character_breaks_a_line(serve: Serve, tmp_path: Path, form: str) -> None:
    name = "a\x85b\x9b\u2028\u2029\x7f\xe9\u2027"
    s.put(tmp_path, {f"{name}.tflite": s.times(2)})
    server = serve(tmp_path, "--access-log", "--log-format", form)
    server.get("/a%C2%85b%C2%9B%E2%80%A8%E2%80%A9%7F%C3%A9%E2%80%A7")
    s.until(lambda: "404" in server.log.splitlines()[-1])
    assert not re.search("[\x7f-\x9f\u2028\u2029]", server.log)
    assert server.log.count(r"a\u0085b\u009b\u2028\u2029") == 2
    assert server.log.count("\xe9\u2027") == 2
    if form == "json":
        assert json.loads(server.log.splitlines()[-1])["path"] == f"/{name}"


def test_strict_readiness_waits_for_every_model(serve: Serve, tmp_path: Path) -> None:
    s.put(tmp_path, {"good.tflite": s.times(2), "other.tflite": b"broken"})
    assert serve(tmp_path).get("/v2/health/ready").status == 200
    server = serve(tmp_path, "--strict-readiness", wait_for="/v2/models/good/ready")
    assert server.get("/v2/health/ready").status == 503
    assert s.values(s.ask(server, "good", 1)) == [2]
    s.put(tmp_path, {"other.tflite": s.times(3)})
    server.process.send_signal(signal.SIGHUP)
    server.wait_for("/v2/health/ready")
