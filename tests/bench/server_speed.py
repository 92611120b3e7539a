"""How fast the server is under wrk, each figure beside a peer from the same run."""

import json
import socket
import statistics
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench import traffic
from tests.bench.traffic import judge, one_row, post, race, real_model
from tests.support import BINARY, configs, rpc, serving
from tests.support.dtypes import numpy_type
from tests.support.server import reserved_port, serve

TINY, MOBILENET = "tiny_anomaly_int8", "mobilenet_v2_224_uint8"
ONE_WORKER = ("--workers", 1)


def overhead(folder: Path) -> None:
    """a tiny model at 32 connections, beside one nginx process that answers a fixed string"""
    with serve(real_model(TINY), *ONE_WORKER) as server, reserved_port() as port:
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {} http {"
            "access_log off; keepalive_requests 10000000;"
            f"server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}"
        )
        binary, text = one_row(server, TINY), one_row(server, TINY, binary=False)
        fixed = traffic.Request(f"http://127.0.0.1:{port}/", binary.body, binary.headers)
        with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf"]) as nginx:
            try:
                with socket.socket() as probe:
                    serving.until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
                *ours, ceiling = race([binary, text, fixed], 32, rounds=5)
            finally:
                nginx.terminate()
        print(f"        nginx {ceiling}")
        for name, load, need in zip(["binary", "JSON"], ours, [0.4, 0.25], strict=True):
            share = load.rate / ceiling.rate
            judge(f"{name} {load}: {share:.2f} of nginx, for {need}", holds=share >= need)
        print(f"        one connection, binary {post(binary, 1, 1)}")


def grpc(_: Path) -> None:
    """a tiny model under h2load at 4 connections of 8 streams, beside binary HTTP at 32"""
    with rpc.serve(real_model(TINY), *ONE_WORKER) as served:
        server, url = served.http, f"http://{served.address}{rpc.TRITON}ModelInfer"
        request, (port,) = one_row(server, TINY), server.metadata(TINY)["inputs"]
        row = request.body[int(request.headers["Inference-Header-Content-Length"]) :]
        x = np.frombuffer(row, numpy_type(port["datatype"])).reshape(port["shape"])
        message = rpc.framed(rpc.infer_request(TINY, typed=False, **{port["name"]: x}))

        def measure(load: Callable[[], float]) -> tuple[float, float]:
            names = "process_cpu_seconds_total", "nv_inference_request_success"
            before = np.array([serving.metric(server, name) for name in names])
            rate = load()
            seconds, calls = np.array([serving.metric(server, name) for name in names]) - before
            return rate, seconds / calls * 1e6

        loads = (
            lambda: traffic.h2load(server, url, message, 4, 8),
            lambda: post(request, 32, 1).rate,
        )
        ours, http = np.median([[measure(load) for load in loads] for _ in range(5)], axis=0)
    print(f"        HTTP {http[0]:.0f}/s, {http[1]:.1f} us of the server's CPU for each")
    claim = f"gRPC {ours[0]:.0f}/s, {ours[1]:.1f} us: {ours[0] / http[0]:.2f} of HTTP, for 1"
    judge(claim, holds=bool(ours[0] >= http[0]))


def mobilenet(_: Path) -> None:
    """MobileNetV2 on one worker at 4 connections, beside `tensord bench`"""
    command = [str(BINARY), "bench", str(real_model(MOBILENET)), "--threads=1", "--json"]
    loads, rates = [], []
    with serve(real_model(MOBILENET), *ONE_WORKER) as server:
        for _round in range(5):
            rates.append(json.loads(subprocess.check_output(command))["rows_per_second"])
            loads.append(post(one_row(server, MOBILENET), 4, 2))
    load, bare = traffic.median(loads), statistics.median(rates)
    judge(f"{load}: {load.rate / bare:.2f} of {bare:.0f}/s, for 0.9", holds=load.rate >= 0.9 * bare)


def batching(folder: Path) -> None:
    """the default beside --max-batch 1, on one worker; "dense" is 4 FP32 layers of 1024 x 1024"""
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.03, [1024, 1024]).astype("f4") for _ in range(4)]
    serving.put(folder, {"dense.tflite": serving.dense(weights)})
    models = (folder, real_model(TINY), real_model(MOBILENET), *ONE_WORKER)
    with serve(*models) as batched, serve(*models, "--max-batch", 1) as single:
        for name in "dense", TINY, MOBILENET:
            for connections in 4, 32:
                on, off = race([one_row(batched, name), one_row(single, name)], connections)
                # Where batching changes nothing, two runs still differ by several percent.
                gain, need = on.rate / off.rate, 2 if (name, connections) == ("dense", 32) else 0.9
                judge(f"{name} at {connections}: {on}; off {off}: {gain:.2f}x", holds=gain >= need)


def health(folder: Path) -> None:
    """health checks while the only worker decodes 50 MB bodies of JSON"""
    width = 5_000_000
    serving.put(folder, {"m.tflite": serving.times(2, width)})
    tensor = b'{"name":"x","datatype":"FP32","shape":[1,%d],"data":[' % width
    body = b'{"inputs":[' + tensor + b"0.1234567," * (width - 1) + b"1]}]}"
    with serve(folder, *ONE_WORKER) as server, ThreadPoolExecutor() as pool:

        def check() -> float:
            return traffic.milliseconds(lambda: server.get("/v2/health/ready").checked())

        quiet, busy = [check() for _ in range(500)], []
        request = traffic.Request(f"{server.url}/v2/models/m/infer?top=1", body, {})
        load = pool.submit(post, request, 1, 4)
        while not load.done():
            busy.append(check())
    print(f"        the large requests {load.result()}\n        idle {traffic.spread(quiet)}")
    claim = f"busy {traffic.spread(busy)}, longest {max(busy):.1f} ms"
    judge(claim, holds=bool(np.percentile(busy, 99) < load.result().p50 / 10))


def fairness(_: Path) -> None:
    """a tiny model at one connection, while MobileNetV2 has 32 on the only worker"""
    with serve(real_model(TINY), real_model(MOBILENET), *ONE_WORKER) as server:
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(post, one_row(server, MOBILENET), 32, 4)
            quick = post(one_row(server, TINY), 1, 4)
        print(f"        MobileNetV2 {slow.result()}")
        judge(f"tiny {quick}", holds=quick.p50 < 2 * 1000 / slow.result().rate)


def ensemble(folder: Path) -> None:
    """an ensemble of three tiny models at one connection, beside one of them"""
    files: dict[str, bytes | str] = {f"{name}.tflite": serving.times(2) for name in "abc"}
    serving.put(folder, files | {"all/config.pbtxt": configs.chain(*"abc")})
    with serve(folder) as server:
        three, one = race([one_row(server, "all"), one_row(server, "a")], 1, rounds=5)
    times = one.rate / three.rate
    judge(f"{three}; alone {one}: {times:.2f} times as long, for 2", holds=times < 2)


if __name__ == "__main__":
    traffic.run(overhead, grpc, mobilenet, batching, health, fairness, ensemble)
