"""Limits on bodies, memory, connections and time: each refuses clearly, and serving goes on."""

import contextlib
import gzip
import resource
import select
from pathlib import Path

import pytest

from tests.support import serving as s
from tests.support.server import Serve


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return s.put(tmp_path, {"double.tflite": s.times(2)})


def test_clients_receive_the_413_however_they_send(serve: Serve, model: Path) -> None:
    server, path = serve(model, "--max-body", "10K"), "/v2/models/double/infer"
    fitting = s.body(1, padding=10240 - len(s.body(1)))
    assert s.values(server.post(path, fitting)) == [2]
    assert s.values(server.post(path, iter([fitting[:9], fitting[9:]]))) == [2]

    replies = [server.post(path, bytes(size)) for size in (10241, 600_000, 20_000_000)]
    replies.append(server.post(path, iter([bytes(8000)] * 100)))
    replies.append(server.post(path, gzip.compress(bytes(99999)), {"Content-Encoding": "gzip"}))
    for headers in [], ["Expect: 100-continue"]:
        with s.raw(server, s.head("double/infer", 10**12, *headers)) as client:
            replies.append(s.read_reply(client))
    for reply in replies:
        assert reply.status == 413
        assert "--max-body" in reply.json()["error"]


def test_memory_is_taken_as_bytes_arrive_and_is_bounded(serve: Serve, model: Path) -> None:
    server = serve(model, "--max-in-flight", "1M")

    def held() -> float:
        return s.metric(server, "tensord_in_flight_bytes")

    with s.raw(server, s.head("double/infer", 1_000_000) + bytes(10)) as stalled:
        s.until(lambda: held() == 10)
        assert s.values(s.ask(server, "double", 1, padding=500_000)) == [2]
        stalled.sendall(bytes(899_990))
        s.until(lambda: held() == 900_000)
        refused = s.ask(server, "double", 1, padding=500_000)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert "--max-in-flight" in refused.json()["error"]
        assert s.values(s.ask(server, "double", 1)) == [2]
    s.until(lambda: held() == 0)
    inflating = gzip.compress(s.body(1, padding=2_000_000))
    reply = server.post("/v2/models/double/infer", inflating, {"Content-Encoding": "gzip"})
    assert (reply.status, "--max-in-flight" in reply.json()["error"]) == (413, True)


def test_a_slow_drip_and_an_idle_connection_are_cut_off(serve: Serve, model: Path) -> None:
    server = serve(model, "--request-timeout", 0.1, "--idle-timeout", 0.3)
    starts = [s.head("double/infer", 10**6), b"GET /v2 HTTP/1.1\r\nX-Long: "]
    with s.raw(server) as idle, s.raw(server, starts[0]) as a, s.raw(server, starts[1]) as b:
        for client in a, b:
            while not select.select([client], [], [], 0.02)[0]:
                client.sendall(b"x")
            reply = s.read_reply(client)
            assert (reply.status, "--request-timeout" in reply.json()["error"]) == (408, True)
        assert idle.recv(1) == b""
    s.until(lambda: s.metric(server, "tensord_connections") == 1)


def test_connections_past_the_limit_are_told_so(serve: Serve, model: Path) -> None:
    server = serve(model, "--max-connections", 3)
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(s.raw(server))
        refused = s.ask(server, "double", 1)
        assert (refused.status, "--max-connections" in refused.json()["error"]) == (503, True)
    s.until(lambda: s.ask(server, "double", 1).status == 200)


def test_running_out_of_descriptors_only_delays(serve: Serve, model: Path) -> None:
    server = serve(model)
    most = s.count_in(server, "fd") + 4
    before = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (most, before[1]))
    pending = [s.send(server, "double", n) for n in range(30)]
    assert [s.values(request.reply()) for request in pending] == [[2 * n] for n in range(30)]
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, before)


def test_wrong_routes_and_methods_keep_the_connection(serve: Serve, model: Path) -> None:
    server = serve(model)
    with s.raw(server) as client:
        for path, status in ("double/nothing", 404), ("double/config", 405), ("x/infer", 404):
            client.sendall(s.head(path, 2) + b"{}")
            assert s.read_reply(client).status == status
    assert server.get("/v2/models/double/infer").headers["Allow"] == "POST"
    assert server.request("HEAD", "/v2/health/ready").status == 200
    for path in "/v2/models/" + "x" * 5000, "/v2/models/double/versions/" + "9" * 30, "/%ff%00":
        assert "error" in server.get(path).json()


def test_liveness_is_answered_past_the_limit_on_connections(serve: Serve, model: Path) -> None:
    server = serve(model, "--max-connections", 3)
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(s.raw(server))
        assert [server.get(path).status for path in ("/v2/health/live", "/", "/v2")] == [
            200,
            200,
            503,
        ]


def test_the_idle_timeout_spares_a_request_in_progress(serve: Serve, model: Path) -> None:
    server = serve(model, "--idle-timeout", 0.1, "--max-delay-us", 500_000)
    content = s.body(3)
    with s.raw(server, s.head("double/infer", len(content))) as client:
        assert not select.select([client], [], [], 1.3)[0]
        client.sendall(content)
        assert s.values(s.read_reply(client)) == [6]


def test_a_client_that_reads_no_reply_is_cut_off(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"wide.tflite": s.widener(4_000_000)}), "--idle-timeout", 0.3)
    content = s.body(1, binary_data_output=True)
    with s.raw(server, s.head("wide/infer", len(content)) + content) as client:
        assert client.recv(12) == b"HTTP/1.1 200"
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


@pytest.mark.parametrize("name", ["Cookie", "X-Long"])
@pytest.mark.parametrize("padding", [0, 5000])
def test_a_head_of_any_size_gets_one_reply(
    serve: Serve, model: Path, name: str, padding: int
) -> None:
    server, content = serve(model), s.body(1, padding=padding)
    for size in 16_000, 17_000, 30_000, *range(31_000, 33_000, 23), 100_000:
        head = s.head("double/infer", len(content), f"{name}: a={'b' * size}", "Connection: close")
        with s.raw(server, head + content) as client, client.makefile("rb") as replies:
            text = replies.read()
        assert text.count(b"HTTP/1.1 ") == 1, size
        assert text[9:12] in [b"200"] * (size < 31_744) + [b"431"] * (size > 31_000), size


@pytest.mark.parametrize("place", ["header", "path", "query"])
def test_a_long_head_on_a_used_connection_gets_one_reply(
    serve: Serve, model: Path, place: str
) -> None:
    server, content = serve(model), s.body(1)
    for size in *range(32_000, 33_000, 13), 100_000:
        path = {"header": "", "path": "x" * size, "query": "?a=" + "x" * size}[place]
        long = f"X-Long: {'b' * (size if place == 'header' else 1)}"
        with s.raw(server, s.head("double/infer", len(content)) + content) as client:
            assert s.read_reply(client).status == 200
            client.sendall(s.head(f"double/infer{path}", len(content), long) + content)
            with client.makefile("rb") as replies:
                text = replies.read()
        assert (text.count(b"HTTP/1.1 "), text[9:12] in (b"414", b"431")) == (1, True), size
