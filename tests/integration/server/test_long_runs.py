"""A run stops when its clients have gone, at its timeout, and when the server does."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.support import Model
from tests.support import serving as s
from tests.support.server import RequestError, Serve, Server
from tests.support.text_models import save_embedder

pytestmark = pytest.mark.concurrency
TURNS = ("--max-loop-iterations", s.FOREVER)


@pytest.fixture
def models(tmp_path: Path) -> Path:
    return s.put(tmp_path, {"spin.tflite": s.spinner()})


def until_running(server: Server) -> None:
    before = s.metric(server, "process_cpu_seconds_total")
    s.until(lambda: s.metric(server, "process_cpu_seconds_total") > before + 0.05)


@pytest.mark.parametrize("route", ["infer", "infer_stream"])
def test_a_run_stops_when_its_client_leaves(serve: Serve, models: Path, route: str) -> None:
    server = serve(models, "--workers", 1, *TURNS)
    endless = s.Pending(server, f"spin/{route}", s.body(s.FOREVER))
    if route == "infer_stream":  # With nothing unread, closing sends no reset.
        endless.connection.sock.recv(1000)
    until_running(server)
    endless.connection.close()
    assert s.values(s.ask(server, "spin", 1, timeout=5_000_000)) == [0]
    assert s.metric(server, "nv_inference_request_failure", "CANCELED") == 1


def test_a_client_that_only_shuts_its_sending_side_gets_a_long_answer(
    serve: Serve, models: Path
) -> None:
    server, content = serve(models, *TURNS), s.body(1_000_000)
    with s.raw(server, s.head("spin/infer", len(content)) + content) as client:
        until_running(server)
        client.shutdown(socket.SHUT_WR)
        assert s.values(s.read_reply(client)) == [0]


@pytest.mark.parametrize("leaves", [False, True])
def test_the_others_in_a_stopped_batch_are_answered(
    serve: Serve, models: Path, leaves: bool
) -> None:
    flags = ["--workers", 1, "--max-batch", 2, "--max-delay-us", 500_000, *TURNS]
    server = serve(models, *flags, "--run-timeout", 0 if leaves else 0.2)
    endless = s.send(server, "spin", s.FOREVER)
    other = s.send(server, "spin", 1)
    if leaves:
        until_running(server)
        endless.connection.close()
    else:
        reply = endless.reply()
        assert (reply.status, "--run-timeout" in reply.json()["error"]) == (503, True)
    assert s.values(other.reply()) == [0]


def test_a_model_may_have_a_timeout_of_its_own(serve: Serve, tmp_path: Path) -> None:
    config = 'parameters { key: "run_timeout" value { string_value: "50ms" } }'
    files = {"spin/1/model.tflite": s.spinner(), "spin/config.pbtxt": config}
    reply = s.ask(serve(s.put(tmp_path, files), *TURNS), "spin", s.FOREVER)
    assert "0.05 s of --run-timeout" in reply.json()["error"]


def test_a_single_step_that_does_not_divide_is_stopped(serve: Serve, tmp_path: Path) -> None:
    """Its windows have 10^11 taps in all."""
    node = {"op": "ONNX_POOL", "inputs": ["x"], "outputs": ["y"]}
    nodes = [node | {"attributes": {"kernel_shape": [100_000], "auto_pad": "SAME_UPPER"}}]
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1, 1, -1]}]
    graph = {"tensord_graph": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    server = serve(s.put(tmp_path, {"m.json": json.dumps(graph)}), "--run-timeout", 0.05)
    with pytest.raises(RequestError, match="--run-timeout"):
        server.infer("m", [np.ones([1, 1, 1_100_000], "f4")])


def test_a_single_sum_of_products_is_stopped(serve: Serve, tmp_path: Path) -> None:
    """It has 6 * 10^10 terms, of eight factors each."""
    node = {"op": "ONNX_EINSUM", "inputs": ["x"] * 8, "outputs": ["y"]}
    nodes = [node | {"attributes": {"equation": "ij,jk,kl,li,ji,kj,lk,il->"}}]
    inputs = [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}]
    graph = {"tensord_graph": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    server = serve(s.put(tmp_path, {"m.json": json.dumps(graph)}), "--run-timeout", 0.05)
    with pytest.raises(RequestError, match="--run-timeout"):
        server.infer("m", [np.ones([500, 500], "f4")])


def test_texts_keep_to_the_timeout_and_to_the_budget(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    save_embedder(rng, tmp_path / "model")
    # This protocol has 429 for 503, and 422 for 413.
    for flag, value, status in ("--run-timeout", "0.01ms", 429), ("--max-in-flight", "1M", 422):
        server = serve(tmp_path / "model", flag, value)
        reply = server.post("/embed_all", {"inputs": ["a b a b a b"] * 2000})
        assert (reply.status, flag in reply.json()["error"]) == (status, True)


def test_the_end_of_the_grace_period_stops_a_run(serve: Serve, models: Path) -> None:
    server = serve(models, *s.ENDLESS)
    endless = s.send(server, "spin", s.FOREVER)
    until_running(server)
    server.process.terminate()
    assert "shutting down" in endless.reply().json()["error"]
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_step_that_is_cut_into_bands_is_right(serve: Serve, tmp_path: Path, workers: int) -> None:
    random = np.random.default_rng(0)
    weights, x = (random.integers(-3, 4, [n, 1500]).astype("f4") for n in (1100, 1001))
    m = Model()
    m.output(m.op("FULLY_CONNECTED", m.input(x), weights, None))
    (y,) = serve(m.save(tmp_path / "m.tflite"), "--workers", workers).infer("m", [x])
    assert np.array_equal(y, x @ weights.T)


def test_steps_that_look_for_a_stop_between_stretches_are_right(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    a, b = (rng.integers(-3, 4, shape).astype("f4") for shape in ([97, 1500], [1500, 2001]))
    whole = rng.integers(1, 9, 1_100_001).astype("i4")
    m = Model()
    x, y, n = m.input(a), m.input(b), m.input(whole)
    m.output(m.op("BATCH_MATMUL", x, y))
    m.output(m.op("ABS", y))
    m.output(m.op("FLOOR_DIV", np.array([100], "i4"), n))
    m.output(m.op("CUMSUM", n, np.array(0, "i4")))
    m.output(m.op("GATHER", np.arange(9, dtype="i4") * 7, n))
    results = serve(m.save(tmp_path / "m.tflite")).infer("m", [a, b, whole])
    expected = a @ b, abs(b), 100 // whole, whole.cumsum(), whole * 7
    for result, right in zip(results, expected, strict=True):
        assert np.array_equal(result, right)
