"""Batches, priorities, timeouts, fairness and sequences."""

import contextlib
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.support import serving as s
from tests.support.server import Serve, Server

pytestmark = pytest.mark.concurrency
LARGE = 100_000  # Padding that has a worker read the request.


@pytest.fixture
def models(tmp_path: Path) -> Path:
    files = {"double": s.times(2), "total": s.running_total(), "spin": s.spinner()}
    return s.put(tmp_path, {f"{name}.tflite": content for name, content in files.items()})


def failures(server: Server, reason: str) -> float:
    return s.metric(server, "nv_inference_request_failure", f'reason="{reason}"')


def test_a_backlog_forms_batches_and_each_client_gets_its_own_answer(
    serve: Serve, models: Path, rng: np.random.Generator
) -> None:
    weights = rng.integers(-3, 4, [256, 256]).astype("f4")
    server = serve(s.put(models, {"dense.tflite": s.dense([weights])}), "--workers", 1)
    inputs = rng.integers(-9, 10, [16, 10, 1, 256]).astype("f4")

    def client(mine: np.ndarray) -> None:
        for x in mine:
            assert np.array_equal(server.infer("dense", {"x": x})[0], x @ weights.T)

    def has_batched() -> bool:
        busy = s.send(server, "spin", 300_000)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(client, inputs))
        busy.reply().checked()
        stats = server.get("/v2/models/dense/stats").json()["model_stats"][0]
        return stats["execution_count"] < stats["inference_count"]

    s.until(has_batched)


def test_bursts_for_tiny_models_each_get_their_own_answer(serve: Serve, tmp_path: Path) -> None:
    """The loop runs these itself. Some clients leave without reading."""
    server = serve(s.put(tmp_path, {f"by{n}.tflite": s.times(n) for n in (2, 3)}), "--max-batch", 4)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(s.raw(server)) for _ in range(100)]
        for burst in range(10):
            server.process.send_signal(signal.SIGSTOP)
            for n, client in enumerate(clients):
                content = s.body(n + burst)
                client.sendall(s.head(f"by{2 + n // 7 % 2}/infer", len(content)) + content)
            clients.pop().close()
            server.process.send_signal(signal.SIGCONT)
            for n, client in enumerate(clients):
                reply = s.read_reply(client)
                assert s.values(reply) == [(n + burst) * (2 + n // 7 % 2)]
                assert reply.json()["parameters"]["batch_size"] <= 4
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


def test_a_delay_ends_when_the_batch_fills_or_its_time_is_up(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--max-batch", 4)
    pending = [s.send(server, "double", n, padding=n % 2 * LARGE) for n in range(4)]
    for n, reply in enumerate(request.reply() for request in pending):
        assert s.values(reply) == [2 * n]
        assert reply.json()["parameters"]["batch_size"] == 4

    lone = s.ask(serve(models, "--max-delay-us", 30_000), "double", 1).json()["parameters"]
    assert lone["batch_size"] == 1
    assert lone["queue_ms"] >= 30


def test_a_request_of_more_rows_than_a_batch_is_split(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-batch", 4)
    assert s.values(s.ask(server, "double", *range(10))) == list(range(0, 20, 2))
    stats = server.get("/v2/models/double/stats").json()["model_stats"][0]
    runs = {batch["batch_size"]: batch["compute_infer"]["count"] for batch in stats["batch_stats"]}
    assert (runs, stats["inference_count"]) == ({4: 2, 2: 1}, 10)
    steps = s.ask(server, "total", *[1] * 10, sequence_id=1, sequence_start=True)
    assert s.values(steps) == [2**n - 1 for n in range(1, 11)]


@pytest.mark.parametrize("padding", [0, LARGE])
def test_urgent_requests_go_first(serve: Serve, models: Path, padding: int) -> None:
    server = serve(models, *s.HOLD, "--max-batch", 3, "--workers", 1)
    unmarked, low = s.send(server, "double", 1), s.send(server, "double", 2, priority=5)
    s.until_waiting(server, 2)
    assert s.values(s.ask(server, "double", 3, 4, priority=1, padding=padding)) == [6, 8]
    assert s.values(low.reply()) == [4]
    assert s.metric(server, "nv_inference_pending_request_count") == 1
    s.ask(server, "double", 0, 0).checked()
    assert s.values(unmarked.reply()) == [2]


def test_work_that_nobody_waits_for_is_dropped_unrun(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--max-queue", 2)
    for padding in 0, LARGE:
        late = s.ask(server, "double", 1, timeout=20_000, padding=padding)
        assert (late.status, late.headers["Retry-After"]) == (503, "1")
        assert "timeout expired" in late.json()["error"]

    waiting = [s.send(server, "double", 1) for _ in range(2)]
    s.until_waiting(server, 2)
    full = s.ask(server, "double", 1)
    assert (full.status, full.headers["Retry-After"]) == (503, "1")
    assert "queue size" in full.json()["error"]
    with s.raw(server, s.head("double/infer", 10**7)) as uploading:
        assert "queue size" in s.read_reply(uploading).json()["error"]

    for request in waiting:
        request.connection.close()
    s.until(lambda: failures(server, "CANCELED") == 2)
    assert failures(server, "REJECTED") == 4
    assert s.metric(server, "nv_inference_exec_count") == 0
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


def test_a_timeout_is_answered_while_every_worker_is_busy(serve: Serve, models: Path) -> None:
    server = serve(models, "--workers", 1, "--queue-timeout", "50ms", *s.ENDLESS)
    endless = s.send(server, "spin", s.FOREVER, timeout=10**9)
    for padding in 0, LARGE:
        s.until(lambda: s.ask(server, "double", 1, padding=padding).status == 503)  # noqa: B023
    assert server.get("/v2/health/ready").status == 200
    endless.connection.close()


def test_a_client_that_only_shuts_its_sending_side_is_answered(serve: Serve, models: Path) -> None:
    server, content = serve(models), s.body(4)

    def is_answered() -> bool:
        with s.raw(server, s.head("double/infer", len(content)) + content) as client:
            client.shutdown(socket.SHUT_WR)
            reply = s.read_reply(client)
        return reply.status == 200 and s.values(reply) == [8]

    s.until(is_answered)


def test_a_quick_model_does_not_wait_behind_a_slow_ones_backlog(serve: Serve, models: Path) -> None:
    server = serve(models, "--workers", 1, "--max-batch", 1, "--max-loop-iterations", s.FOREVER)
    turns = 20_000
    turns *= 30 / s.ask(server, "spin", turns).json()["parameters"]["infer_ms"]
    backlog = [s.send(server, "spin", turns) for _ in range(200)]
    for n in range(3):
        assert s.values(s.ask(server, "double", n)) == [2 * n]
    assert s.metric(server, "nv_inference_pending_request_count") > 100
    for request in backlog:
        request.connection.close()


def test_idle_workers_help_a_large_run_and_then_sleep(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    weights = [rng.integers(-1, 2, [512, 512]).astype("f4")] * 2
    server = serve(s.put(tmp_path, {"dense.tflite": s.dense(weights)}), "--workers", 3)
    x = rng.integers(-2, 3, [32, 512]).astype("f4")
    for _ in range(3):
        assert np.array_equal(server.infer("dense", [x])[0], x @ weights[0].T @ weights[1].T)

    def worker_time() -> list[str]:
        threads = s.process_file(server, "task").iterdir()
        workers = [t for t in threads if (t / "comm").read_text() == "tensord-worker\n"]
        assert len(workers) == 3
        return [(t / "status").read_text().split("voluntary_ctxt_switches")[1] + state(t)
                for t in workers]  # fmt: skip

    def state(thread: Path) -> str:
        return (thread / "stat").read_text().rsplit(")", 1)[1].split()[0]

    def is_asleep() -> bool:
        before = worker_time()
        time.sleep(0.05)
        return before == worker_time() and all(text.endswith("S") for text in before)

    s.until(is_asleep)


def test_sequences_keep_their_own_state(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-sequences", 2)

    def step(x: float, name: int | str, **flags: bool) -> list[float]:
        return s.values(s.ask(server, "total", x, sequence_id=name, **flags))

    assert step(1, 7, sequence_start=True) == [1]
    assert step(5, "other", sequence_start=True) == [5]
    assert s.values(s.ask(server, "total", 9)) == [9]
    assert (step(1, 7), step(1, "other")) == ([3], [11])
    assert s.ask(server, "total", 1, sequence_id=3, sequence_start=True).status == 503
    assert step(2, "other", sequence_start=True) == [2]
    assert step(1, 7, sequence_end=True) == [7]
    ended = s.ask(server, "total", 1, sequence_id=7)
    assert ended.status == 400
    assert "sequence_start" in ended.json()["error"]
    assert step(4, 3, sequence_start=True, sequence_end=True) == [4]
    assert s.metric(server, "tensord_open_sequences") == 1


def test_steps_run_in_the_order_of_their_arrival(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--max-batch", 2, "--workers", 3)
    steps = []
    for n in range(1, 5):
        flags = {"sequence_id": 1, "sequence_start": n == 1, "priority": 5 - n}
        steps.append(s.send(server, "total", n, padding=n % 2 * LARGE, **flags))
        s.until_waiting(server, n)
    for step, expected in zip(steps, [1, 4, 11, 26], strict=True):
        s.ask(server, "total", 0).checked()  # Fills the batch.
        assert s.values(step.reply()) == [expected]


def test_an_idle_sequence_expires_and_makes_room(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-sequences", 1, "--sequence-timeout", "30ms")
    s.ask(server, "total", 1, sequence_id=1, sequence_start=True).checked()
    time.sleep(0.04)
    assert s.values(s.ask(server, "total", 5, sequence_id=2, sequence_start=True)) == [5]
    assert "expired" in s.ask(server, "total", 1, sequence_id=1).json()["error"]
    s.until(lambda: s.metric(server, "tensord_open_sequences") == 0)


def test_tritons_client_runs_sequences_and_sees_timeouts(serve: Serve, models: Path) -> None:
    x = [triton.InferInput("x", [1, 1], "FP32").set_data_from_numpy(np.ones([1, 1], "f4"))]
    with triton.InferenceServerClient(f"127.0.0.1:{serve(models).port}") as client:
        assert "sequence_batching" in client.get_model_config("total")
        name = client.get_model_metadata("total")["outputs"][0]["name"]
        for n in range(3):
            for sequence in 2**64 - 1, 2**64 - 2, "text":
                flags = {"sequence_start": n == 0, "sequence_end": n == 2}
                result = client.infer("total", x, sequence_id=sequence, **flags)
                assert result.as_numpy(name).item() == 2 ** (n + 1) - 1
        with pytest.raises(InferenceServerException, match="has ended"):
            client.infer("total", x, sequence_id="text")
    with (
        triton.InferenceServerClient(f"127.0.0.1:{serve(models, *s.HOLD).port}") as client,
        pytest.raises(InferenceServerException, match="timeout expired"),
    ):
        client.infer("double", x, timeout=1000)
