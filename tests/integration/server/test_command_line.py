"""Flags, variables, exit codes, logs, metrics and what start-up prints."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import BINARY
from tests.support import serving as s
from tests.support.server import ROOT, Serve, reserved_port


def tensord(*words: object, **variables: str) -> "subprocess.CompletedProcess[str]":
    command, env = [BINARY, *map(str, words)], os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Usage:"),
        ("serv", "did you mean 'serve'?"),
        ("model.onnx", "tensord serve model.onnx"),
        ("serve --prot 1", "did you mean --port?"),
        ("serve --max_batch=1", "did you mean --max-batch?"),
        ("serve -workers 1", "did you mean --workers?"),
        ("serve --port", "--port needs a value"),
        ("serve --name --watch", "--name needs a value"),
        ("serve --port 65536", "at most 65535, but got '65536'"),
        ("serve --workers 0", "at least 1"),
        ("serve --workers 1.5", "whole number"),
        ("serve --max-body 5X", "a size such as"),
        ("serve --drain-delay nan", "a time such as"),
        ("serve --log-format xml", "text|json"),
        ("serve --mean 1,2,x", "numbers"),
        ("serve --watch=maybe", "true or false"),
        ("serve --tls-key k", "go together"),
        ("health extra", "unexpected 'extra'"),
    ],
)
def test_mistakes_exit_with_2(words: str, message: str) -> None:
    result = tensord(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_version_shows_the_tier_in_use() -> None:
    assert tensord("--version", TENSORD_CPU="c").stdout.endswith("in use: c\n")
    assert tensord("--version", TENSORD_CPU="z80").returncode == 2


def test_the_manual_has_every_flag_with_its_default() -> None:
    result = tensord("serve", "--help")
    assert result.returncode == 0
    assert max(map(len, result.stdout.splitlines())) <= 100
    rows = re.findall(r"^\| `(--[a-z-]+).*$", manual := (ROOT / "docs/server.md").read_text(), re.M)
    entries = re.findall(r"^  (--[a-z-]+) (.*(?:\n {9}.*)*)", result.stdout, re.M)
    assert set(rows) == {flag for flag, _ in entries}
    for flag, text in entries:
        if default := re.search(r"\[(\S+)\]$", text):
            assert re.search(rf"^\| `{flag} .*\| `?{default[1]}`? \|", manual, re.M), flag


def test_variables_set_flags_and_flags_win(serve: Serve) -> None:
    variables = {"MAX_BATCH": " 5 ", "WORKERS": "junk", "NAME": "mine", "ACCESS_LOG": "TRUE"}
    variables |= {"SERVICE_HOST": "x", "MAX_QUEUE": "", "THREADS": "tcp://127.0.0.1:1"}
    server = serve("--workers=3", env={f"TENSORD_{k}": v for k, v in variables.items()})
    config = server.get("/v2/models/mine/config").json()
    assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (5, 3)
    s.until(lambda: 'path="/v2/models/mine/config" status=200' in server.log)
    assert "TENSORD_PORT: expected a whole number" in tensord("serve", TENSORD_PORT="x").stderr


def test_the_demo_prints_a_command_that_works(serve: Serve) -> None:
    server = serve()
    assert "input  image: FP32 [-1,8,8]" in server.log
    assert f"ready at {server.url}" in server.log
    command = re.search(r"^curl .*?'$", server.log, re.M | re.S)[0]
    answer = subprocess.run(command, shell=True, capture_output=True, check=True).stdout
    assert json.loads(answer)["outputs"][0]["data"][0].endswith(":7:seven")

    taken = tensord("serve", "--port", server.port)
    assert (taken.returncode, "--port" in taken.stderr) == (1, True)


def test_health(serve: Serve, tmp_path: Path) -> None:
    server = serve()
    found = tensord("health", TENSORD_HOST="localhost", TENSORD_PORT=str(server.port))
    assert (found.returncode, found.stdout) == (0, "ready\n")

    broken = serve(s.put(tmp_path, {"m.onnx": "junk"}), "--watch", wait_for="/v2/health/live")
    unready = tensord("health", "--port", broken.port)
    assert (unready.returncode, "status 503" in unready.stderr) == (1, True)
    assert tensord("health", "--live", "--port", broken.port).returncode == 0
    with reserved_port() as closed:
        assert "refused" in tensord("health", "--port", closed).stderr
    with socket.create_server(("127.0.0.1", 0)) as silent:
        late = tensord("health", "--timeout=20ms", "--port", silent.getsockname()[1])
        assert (late.returncode, "timed out" in late.stderr) == (1, True)


def test_a_supervisor_hears_of_readiness_and_stopping(serve: Serve, tmp_path: Path) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(f"\0tensord-test-{os.getpid()}")
        supervisor.settimeout(60)
        server = serve(env={"NOTIFY_SOCKET": f"@tensord-test-{os.getpid()}"})
        assert supervisor.recv(99) == b"READY=1"
        server.process.terminate()
        assert supervisor.recv(99) == b"STOPPING=1"
        server.process.wait(60)


def test_a_supervisor_is_asked_for_time_while_a_model_loads(serve: Serve, tmp_path: Path) -> None:
    warm_up = """model_warmup { name: "endless" count: 1000000
        inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 1] input_data_file: "x" } } }"""
    files = {"m/1/model.tflite": s.spinner(), "m/config.pbtxt": warm_up}
    models = s.put(tmp_path, files | {"m/warmup/x": struct.pack("<f", 900_000)})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(f"\0tensord-test-{os.getpid()}")
        supervisor.settimeout(60)
        env = {"NOTIFY_SOCKET": f"@tensord-test-{os.getpid()}"}
        process = serve(models, env=env, wait_for="/v2/health/live", kill=True).process
        process.send_signal(signal.SIGSTOP)  # The time passes with no work done.
        time.sleep(5)
        process.send_signal(signal.SIGCONT)
        assert supervisor.recv(99) == b"EXTEND_TIMEOUT_USEC=60000000"


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "50000 100000\n"}, "0.5"),
        ({"cpu/cpu.cfs_quota_us": "25000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "0.25"),
        ({"cpu.max": "max 100000\n", "cpu/cpu.cfs_quota_us": "-1\n"}, None),
    ],
)
def test_the_pool_follows_the_cpu_quota(
    serve: Serve, tmp_path: Path, files: dict[str, str], quota: str | None
) -> None:
    server = serve("--cgroup-root", s.put(tmp_path, files))
    assert s.metric(server, "tensord_workers") == (1 if quota else len(os.sched_getaffinity(0)))
    assert (f"quota is {quota})" if quota else "affinity mask") in server.log


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_requests_may_hold_half_the_memory_limit(serve: Serve, tmp_path: Path, file: str) -> None:
    server = serve("--cgroup-root", s.put(tmp_path, {file: "100000000\n"}))
    refused = server.post("/v2/models/digits/infer", bytes(50_000_001))
    assert "50000000 bytes of --max-in-flight" in refused.json()["error"]


def test_names_stay_text_in_logs_and_metrics(serve: Serve, tmp_path: Path) -> None:
    s.put(tmp_path, {'a"b\\\nc.tflite': s.times(2)})
    path = "/v2/models/a%22b%5C%0Ac/infer"
    assert "\\x0ac version 1" in serve(tmp_path).log

    server = serve(tmp_path, "--log-format", "json", "--access-log")
    reply = server.post(path, s.body(1, 2), {"X-Request-Id": 'r"1'})
    assert reply.headers["X-Request-Id"] == 'r"1'
    assert s.metric(server, "nv_inference_count", r'{model="a\"b\\\nc",version="1"}') == 2
    records = [json.loads(line) for line in server.log.splitlines()]
    assert any('loaded a"b\\\nc' in record.get("message", "") for record in records)
    (record,) = (record for record in records if record.get("id") == 'r"1')
    assert (record["status"], record["batch_size"], record["bytes_out"]) == (
        200,
        2,
        len(reply.body),
    )
    assert record["infer_ms"] == reply.json()["parameters"]["infer_ms"]


def test_metrics_add_up_to_what_the_replies_said(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"m.tflite": s.times(2)}))
    timings = [s.ask(server, "m", *range(rows)).json()["parameters"] for rows in (1, 3, 4)]
    assert server.post("/v2/models/m/infer", b"{").status == 400
    counters = {"request_success": 3, "request_failure": 1, "count": 8, "exec_count": 3}
    assert {name: s.metric(server, f"nv_inference_{name}") for name in counters} == counters
    bounds = ["1", "2", "4", "+Inf"]
    buckets = [s.metric(server, "tensord_batch_size_bucket", f'le="{le}"') for le in bounds]
    assert (buckets, s.metric(server, "tensord_batch_size_sum")) == ([1, 1, 3, 3], 8)
    for phase in "decode", "queue", "infer":
        name, label = "tensord_request_phase_seconds", f'phase="{phase}"'
        seconds = [timing[f"{phase}_ms"] / 1e3 for timing in timings]
        assert s.metric(server, f"{name}_sum", label) == pytest.approx(sum(seconds), abs=1e-6)
        quick = sum(time <= 0.25 for time in seconds)
        assert s.metric(server, f"{name}_bucket", label, 'le="0.25"') == quick

    manual = (ROOT / "docs/server.md").read_text()
    for name in re.findall(r"# TYPE (\S+)", server.get("/metrics").body.decode()):
        assert f"`{name}`" in manual


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_objects_only_to_tritons_names(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {'a"b\\c.tflite': s.times(2)}))
    text = server.get("/metrics").checked().body
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    objections = (result.stdout + result.stderr).splitlines()
    assert objections
    assert [line for line in objections if not line.startswith(b"nv_")] == []
