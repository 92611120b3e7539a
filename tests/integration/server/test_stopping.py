"""Draining, and clients that come and go while models reload and the server stops."""

import contextlib
import http.client
import json
import random
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import serving as s
from tests.support.server import Serve, Server, StartError
from tests.support.server import serve as running

pytestmark = pytest.mark.concurrency


@pytest.fixture
def models(tmp_path: Path) -> Path:
    files = {"m": s.times(2), "total": s.running_total(), "spin": s.spinner()}
    return s.put(tmp_path, {f"{name}.tflite": content for name, content in files.items()})


def is_listening(server: Server) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_draining_fails_readiness_but_serves_until_a_second_signal(models: Path) -> None:
    with pytest.raises(AssertionError, match="exited with 1") as ended:  # noqa: SIM117
        with running(models, "--drain-delay", 600) as server:
            server.process.terminate()
            s.until(lambda: server.get("/v2/health/ready").status == 503)
            reply, live = s.ask(server, "m", 1), server.get("/v2/health/live")
    assert not isinstance(ended.value, StartError)
    assert "second signal" in str(ended.value)
    assert (s.values(reply), reply.headers["Connection"], live.status) == ([2], "close", 200)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_accepted_work_is_finished(serve: Serve, models: Path, number: int) -> None:
    server, content = serve(models, *s.HOLD, "--max-batch", 2), s.body(5)
    with s.raw(server) as idle, s.raw(server, s.head("m/infer", len(content))) as uploading:
        queued = s.send(server, "m", 1)
        s.until_waiting(server, 1)
        server.process.send_signal(number)
        s.until(lambda: not is_listening(server))
        uploading.sendall(content)
        assert (s.values(queued.reply()), s.values(s.read_reply(uploading))) == ([2], [10])
        assert server.process.wait(60) == 0
        assert idle.recv(1) == b""
    assert "grace period" not in server.log


def test_what_still_waits_after_the_grace_period_is_refused(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--grace-period", "20ms")
    steps = [s.send(server, "total", 1, sequence_id=1, sequence_start=True) for _ in range(3)]
    s.until_waiting(server, 3)
    server.process.terminate()
    for step in steps:
        assert "shutting down" in step.reply().json()["error"]
    assert server.process.wait(60) == 0


def act(server: Server, choose: random.Random) -> None:
    """One request of any kind, whose client may leave at any point."""
    rows = [choose.randrange(1000) for _ in range(choose.choice([1, 1, 3, 40]))]
    route = choose.choice(["m/infer", "m/infer", "m/infer_stream", "total/infer"])
    options = {"padding": choose.choice([0, 0, 50_000]), "priority": choose.randrange(3)}
    if route == "total/infer":
        rows, options = rows[:1], options | {"sequence_id": choose.randint(1, 3)}
        options["sequence_start"] = True
    content = s.body(*rows, **options)
    request = s.head(route, len(content)) + content
    leaves = choose.choice(["never", "never", "sending", "waiting", "reading"])
    cut = choose.randrange(len(request)) if leaves == "sending" else len(request)
    with s.raw(server, request[:cut]) as client:
        if choose.random() < 0.5:  # Closes with a reset.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if leaves == "reading":
            client.recv(200)
        if leaves != "never":
            return
        reply = s.read_reply(client).checked()
    if route == "m/infer_stream":
        results = sorted(map(json.loads, reply.body.splitlines()[:-1]), key=lambda e: e["row"])
        answer = [event["outputs"][0]["data"][0] for event in results]
    else:
        answer = s.values(reply)
    assert answer in [[k * x for x in rows] for k in ([1] if route == "total/infer" else [2, 3])]


def test_random_disconnects_during_reloads_and_a_stop(serve: Serve, models: Path) -> None:
    server = serve(models, "--workers", 3, "--max-batch", 8, "--model-control")
    descriptors = s.count_in(server, "fd")
    is_stopping = threading.Event()

    def client(seed: int, count: int) -> None:
        choose = random.Random(seed)
        for _ in range(count):
            try:
                act(server, choose)
            except (OSError, http.client.HTTPException):
                if is_stopping.is_set():
                    return
                raise

    def reload(turn: int) -> None:
        s.put(models, {"m.tflite": s.times(2 + turn % 2), "total.tflite": s.running_total()})
        server.post("/v2/repository/models/m/load").checked()
        server.process.send_signal(signal.SIGHUP)

    with ThreadPoolExecutor(8) as pool:
        clients, turn = [pool.submit(client, seed, 100) for seed in range(8)], 0
        while not all(future.done() for future in clients):
            reload(turn := turn + 1)
        for future in clients:
            future.result()
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)
        s.until(lambda: s.count_in(server, "fd") <= descriptors)

        clients = [pool.submit(client, seed, 10**6) for seed in range(8, 16)]
        with contextlib.ExitStack() as stopping:
            stopping.callback(server.process.terminate)
            stopping.callback(is_stopping.set)
            for turn in range(5):
                reload(turn)
        for future in clients:
            future.result()
    assert server.process.wait(60) == 0, server.log[-6000:]
    assert "grace period" not in server.log
