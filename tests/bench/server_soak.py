"""Overload, crowds, long runs and large inputs: nothing may be lost, grow or slow unduly."""

import contextlib
import random
import resource
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench import traffic
from tests.bench.limited import limited
from tests.bench.traffic import judge, one_row, post, real_model, resident_mb
from tests.support import Model, serving
from tests.support.server import Server, serve

MOBILENET = "mobilenet_v2_224_uint8"
# On two cores, wrk cannot upload ten times as many images as MobileNetV2 answers.
MOVENET = "movenet_lightning_int8"


def overload(_: Path) -> None:
    """MoveNet on one worker with a queue of 64, offered ten times its capacity for 60 s"""
    queue, refused_connections = 64, 200
    with serve(real_model(MOVENET), "--workers", 1, "--max-queue", queue) as server:
        request = one_row(server, MOVENET)
        before = post(request, 4, 3).rate
        # A connection's cycle is its pause and its reply's time, so this aims well above ten.
        pause_ms = int(1000 * refused_connections / (20 * before))
        with ThreadPoolExecutor() as pool:
            running = pool.submit(post, request, queue + refused_connections, 60, pause_ms)
            memory = []
            while not running.done():
                time.sleep(1)
                memory.append(resident_mb(server))
        load, peak = running.result(), (before + post(request, 4, 3).rate) / 2
    offered = (load.succeeded + load.refused) / load.seconds / peak
    counts = f"{load.succeeded} got 200, {load.refused} got 503, {load.failed} anything else"
    judge(f"offered {offered:.1f}x of {peak:.0f}/s: {counts}", holds=offered >= 10)
    judge(f"successes are {load.rate / peak:.2f} of peak, for 0.9", holds=load.rate >= 0.9 * peak)
    early, late = max(memory[5:20]), max(memory[-15:])
    judge(f"memory {early:.1f} MB early, {late:.1f} MB late", holds=late <= 1.05 * early)


def crowd(folder: Path) -> None:
    """one good client beside 10,000 idle connections and 1,000 stalled uploads"""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    serving.put(folder, {"m.tflite": serving.times(2)})
    with serve(folder) as empty, serve(folder) as crowded, contextlib.ExitStack() as clients:
        for _ in range(10_000):
            clients.enter_context(serving.raw(crowded))
        for _ in range(1000):
            clients.enter_context(
                serving.raw(crowded, serving.head("m/infer", 10**8) + bytes(1000))
            )
        serving.until(lambda: serving.metric(crowded, "tensord_in_flight_bytes") == 10**6)
        alone, among = traffic.race([one_row(empty, "m"), one_row(crowded, "m")], 1, rounds=5)
        count = serving.metric(crowded, "tensord_connections")
        print(
            f"        {count:.0f} connections in {resident_mb(crowded):.0f} MB; with none: {alone}"
        )
        judge(f"with them: {among}", holds=among.p50 <= 1.5 * alone.p50)


def disturb(server: Server, folder: Path, choose: random.Random) -> None:
    """A reload, and ten clients that leave."""
    serving.put(folder, {"m.tflite": serving.times(2)})
    server.process.send_signal(signal.SIGHUP)
    for route in ["m/infer", "m/infer_stream"] * 5:
        content = serving.body(*range(choose.randint(1, 100)))
        request = serving.head(route, len(content)) + content
        serving.raw(server, request[: choose.randrange(2 * len(request))]).close()
    time.sleep(0.05)


def million(folder: Path) -> None:
    """a million mixed requests at 32 connections, with reloads and clients that leave"""
    serving.put(folder, {"m.tflite": serving.times(2)})
    right, wrong, reloads, choose, samples = 0, 0, 0, random.Random(0), []
    with serve(folder) as server, ThreadPoolExecutor() as pool:
        while right + wrong < 1_000_000:
            running = pool.submit(traffic.wrk, "mixed.lua", 32, 4, server.url)
            while not running.done():
                disturb(server, folder, choose)
                reloads += 1
            right, wrong = right + running.result().succeeded, wrong + running.result().failed
            serving.until(lambda: serving.metric(server, "tensord_connections") == 1)
            counts = [serving.count_in(server, kind) for kind in ("task", "fd")]
            samples.append([resident_mb(server), *counts])
    judge(f"{right} right, {wrong} wrong; {reloads} reloads, {10 * reloads} left", holds=not wrong)
    half = len(samples) // 2
    early, late = np.max(samples[:half], axis=0), np.max(samples[half:], axis=0)
    # The connection that asked for the metrics may not have closed yet.
    for name, a, b, slack in zip(
        ["MB", "threads", "descriptors"], early, late, [0.5, 0, 1], strict=True
    ):
        judge(f"{name}: {a:.3g} in the first half, {b:.3g} in the second", holds=b <= a + slack)


def cycles(_: Path) -> None:
    """MobileNetV2 unloaded, loaded and asked 200 times"""
    memory = []
    with serve(real_model(MOBILENET), "--model-control") as server:
        request = one_row(server, MOBILENET)
        for _cycle in range(200):
            for action in "unload", "load":
                server.post(f"/v2/repository/models/{MOBILENET}/{action}").checked()
            server.post(
                request.url.removeprefix(server.url), request.body, request.headers
            ).checked()
            memory.append(resident_mb(server))
    claim = f"{memory[9]:.1f} MB at cycle 10, {memory[-1]:.1f} MB at cycle 200"
    judge(claim, holds=memory[-1] <= 1.05 * memory[9])


def request_ms(folder: Path, width: int, rows: int) -> float:
    tensor = b'{"name":"x","datatype":"FP32","shape":[%d,%d],"data":[' % (rows, width)
    body = b'{"inputs":[' + tensor + b"0.1234567," * (rows * width - 1) + b"1]}]}"
    with serve(serving.put(folder, {"m.tflite": serving.times(2, width)})) as server:
        replies = [server.post("/v2/models/m/infer", body).checked() for _ in range(9)]
    return statistics.median(float(r.headers["Server-Timing"].split("=")[-1]) for r in replies)


def load_ms(folder: Path, models: int, nodes: int) -> float:
    m = Model()
    x = m.input(np.zeros([1, 4], "f4"))
    for n in range(nodes):
        x = m.op("SOFTMAX", x, beta=1.0) if n % 2 else m.op("ADD", x, np.array([n], "f4"))
    m.output(x)
    serving.put(folder, dict.fromkeys((f"m{n}.tflite" for n in range(models)), m.tflite()))

    def start_and_stop() -> None:
        with serve(folder):
            pass

    return statistics.median(traffic.milliseconds(start_and_stop) for _ in range(3))


def scaling(folder: Path) -> None:
    """what ten times the size costs"""
    costs: list[tuple[str, int, Callable[[Path, int], float]]] = [
        ("floats in a JSON request", 150_528, lambda place, n: request_ms(place, n, 1)),
        ("rows in a request", 400, lambda place, n: request_ms(place, 640, n)),
        ("nodes in a model that is loaded", 3000, lambda place, n: load_ms(place, 1, n)),
        ("models that are loaded", 300, lambda place, n: load_ms(place, n, 20)),
    ]
    for name, size, cost in costs:
        small, large = (cost(folder / f"{name} {n}", n) for n in (size, 10 * size))
        claim = f"{size} {name}: {small:.1f} ms, then {large:.1f} ms, {large / small:.1f}x"
        judge(claim, holds=large < 15 * small)


if __name__ == "__main__":
    traffic.run(overload, crowd, million, cycles, scaling, limited)
