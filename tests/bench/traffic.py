"""What the server's benchmarks share: wrk on loopback, request bodies and verdicts."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support import serving
from tests.support.dtypes import numpy_type
from tests.support.server import Server

HERE = Path(__file__).parent
misses: list[str] = []


@dataclass
class Load:
    """What wrk saw. Latencies are in milliseconds."""

    seconds: float
    succeeded: int
    refused: int
    failed: int
    p50: float
    p99: float

    @property
    def rate(self) -> float:
        return self.succeeded / self.seconds

    def __str__(self) -> str:
        return f"{self.rate:.0f}/s, p50 {self.p50:.2f} ms, p99 {self.p99:.2f} ms"


@dataclass
class Request:
    url: str
    body: bytes
    headers: Mapping[str, str]


def real_model(name: str) -> Path:
    folder = os.environ.get("TENSORD_TEST_MODELS")
    if not folder:
        sys.exit(f"Set TENSORD_TEST_MODELS to a folder that has {name}.tflite")
    return Path(folder, f"{name}.tflite")


def one_row(server: Server, model: str, *, binary: bool = True) -> Request:
    """Seeded noise for a model with one input."""
    (port,) = server.metadata(model)["inputs"]
    shape = [max(size, 1) for size in port["shape"]]
    x = np.random.default_rng(0).integers(-128, 128, shape).astype(numpy_type(port["datatype"]))
    tensor = {"name": port["name"], "datatype": port["datatype"], "shape": shape}
    url = f"{server.url}/v2/models/{model}/infer"
    if not binary:
        text = json.dumps({"inputs": [tensor | {"data": x.ravel().tolist()}]})
        return Request(url, text.encode(), {})
    tensor["parameters"] = {"binary_data_size": x.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return Request(url, head + x.tobytes(), {"Inference-Header-Content-Length": str(len(head))})


def wrk(script: str, connections: int, seconds: int, *words: str) -> Load:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
    report = subprocess.check_output([*command, "-s", str(HERE / script), *words], text=True)
    return Load(**json.loads(report.splitlines()[-1]))


def post(request: Request, connections: int, seconds: int, pause_ms: int | None = None) -> Load:
    headers = [f"-H{name}: {value}" for name, value in request.headers.items()]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(request.body)
        arguments = [file.name] if pause_ms is None else [file.name, str(pause_ms)]
        load = wrk("post.lua", connections, seconds, *headers, request.url, "--", *arguments)
    if load.failed:
        judge(f"{load.failed} requests failed", holds=False)
    return load


def h2load(server: Server, url: str, message: bytes, connections: int, streams: int) -> float:
    """Calls a second, over one second. h2load sees no gRPC status, so the server checks."""
    before = serving.metric(server, "nv_inference_request_success")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(message)
        command = ["h2load", "-D1", f"-c{connections}", f"-m{streams}", "-d", file.name, url]
        command += ["-Hcontent-type: application/grpc", "-Hte: trailers"]
        report = subprocess.check_output(command, text=True, timeout=60)
    answered = serving.metric(server, "nv_inference_request_success") - before
    if answered < int(re.findall(r"(\d+) succeeded", report)[0]):
        judge("some calls failed", holds=False)
    return float(re.findall(r"([\d.]+) req/s", report)[0])


def race(
    requests: Sequence[Request], connections: int, seconds: int = 1, rounds: int = 3
) -> list[Load]:
    """Each request's median round. They take turns, so that noise falls on all alike."""
    runs = [[post(request, connections, seconds) for request in requests] for _ in range(rounds)]
    return [median(loads) for loads in zip(*runs, strict=True)]


def median(loads: Iterable[Load]) -> Load:
    ordered = sorted(loads, key=lambda load: load.rate)
    return ordered[len(ordered) // 2]


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def spread(times: Sequence[float]) -> str:
    return f"p50 {statistics.median(times):.2f} ms, p99 {np.percentile(times, 99):.2f} ms"


def resident_mb(server: Server) -> float:
    status = serving.process_file(server, "status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / 1e6


def judge(claim: str, *, holds: bool) -> None:
    print(f"  {'ok  ' if holds else 'MISS'}  {claim}", flush=True)
    if not holds:
        misses.append(claim)


def run(*scenarios: Callable[[Path], None]) -> None:
    """Runs those that the command line names, or all, each with a scratch folder."""
    by_name = {scenario.__name__: scenario for scenario in scenarios}
    if not by_name.keys() >= set(sys.argv[1:]):
        sys.exit(f"The scenarios are: {' '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            by_name[name](Path(folder))
    sys.exit(1 if misses else 0)
