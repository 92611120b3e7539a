"""Memory is reserved before it is taken, shared out under overload, and given back."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import heavy
from tests.support import serving as s
from tests.support.images import saved
from tests.support.server import BINARY, Serve, Server

measures_memory = pytest.mark.skipif(
    b"san_init" in BINARY.read_bytes(), reason="a sanitizer's allocator keeps freed memory"
)


@pytest.fixture
def models(tmp_path: Path) -> Path:
    return heavy.put_models(tmp_path / "models")


@measures_memory
@pytest.mark.parametrize("file", ["memory.max", "memory.high"])
def test_requests_together_stay_within_the_cgroup(
    serve: Serve, models: Path, tmp_path: Path, file: str
) -> None:
    server = serve(models, *heavy.mock_cgroup(tmp_path, 64, file), "--workers", 6)
    for model, content in ("fill", heavy.size(10**8)), ("outer", heavy.row(4000)):
        assert server.post(f"/v2/models/{model}/infer", content).status == 413
    asked = [("outer", heavy.row(2700), 4), ("sum", heavy.row(2_000_000), 2_000_001)] * 12
    with ThreadPoolExecutor(len(asked)) as pool:
        replies = list(pool.map(lambda a: server.post(f"/v2/models/{a[0]}/infer", a[1]), asked))
    for (_, _, answer), reply in zip(asked, replies, strict=True):
        assert reply.status == 503 or s.values(reply) == [answer]
    assert any(reply.status == 200 for reply in replies)
    assert heavy.memory_mib(server, "VmHWM") < 64


@measures_memory
@pytest.mark.parametrize("is_sudden", [False, True])
def test_long_heads_on_many_connections_stay_within_the_cgroup(
    serve: Serve, models: Path, tmp_path: Path, is_sudden: bool
) -> None:
    server = serve(models, *heavy.mock_cgroup(tmp_path, 128), "--max-sequence-memory", "1G")
    for n in range(1, 200):
        if s.ask(server, "count", 1, sequence_id=n, sequence_start=True).status == 503:
            break
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(s.raw(server)) for _ in range(900)]
        if is_sudden:  # All are accepted, and then all have something to read in one turn.
            assert server.get("/v2/health/live").status == 200
            server.process.send_signal(signal.SIGSTOP)
        for client in clients:
            with contextlib.suppress(OSError):
                client.sendall(b"GET / HTTP/1.1\r\nX-Long: " + b"x" * 30_000)
        server.process.send_signal(signal.SIGCONT)
        s.until(lambda: server.get("/v2/health/live").status == 200)
        assert heavy.memory_mib(server, "VmHWM") - heavy.memory_mib(server, "RssFile") < 128


def until_holding(server: Server, size: int) -> None:
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == size)


@measures_memory
def test_a_body_takes_only_the_pages_that_it_has_filled(
    serve: Serve, models: Path, tmp_path: Path
) -> None:
    huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # As if the system always gave them.
    server = serve(models, *heavy.mock_cgroup(tmp_path, 4096), env=huge_pages)
    with contextlib.ExitStack() as stack:
        start = s.head("sum/infer", 8 * heavy.MIB) + bytes(600_000)
        clients = [stack.enter_context(s.raw(server, start)) for _ in range(20)]
        resident = []
        for sent in range(20 * 600_000, 20 * 3_600_000, 20 * 300_000):
            until_holding(server, sent)
            resident.append(heavy.memory_mib(server))
            for client in clients:
                client.sendall(bytes(300_000))
        assert np.diff(resident).max() < 9  # Each round sends 6 MB.


@measures_memory
def test_a_photo_is_decoded_within_the_cgroup(serve: Serve, tmp_path: Path) -> None:
    port = '{"name": "x", "datatype": "UINT8", "shape": [1, 4, 4, 3]}'
    s.put(tmp_path, {"m.json": f'{{"tensord_graph": 1, "inputs": [{port}], "outputs": ["x"]}}'})
    flags = "--max-in-flight", "1G", *heavy.mock_cgroup(tmp_path, 48)
    server = serve(tmp_path / "m.json", *flags)
    grey = Image.new("L", (6000, 6000), 80)  # Its coefficients take 72 MB.
    assert server.post("/v2/models/m/infer", saved(grey, "JPEG", progressive=True)).status == 503
    assert s.values(server.post("/v2/models/m/infer", saved(grey, "JPEG"))) == [80] * 48
    assert heavy.memory_mib(server, "VmHWM") < 48


@measures_memory
def test_a_reply_is_refused_before_it_is_written(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-in-flight", "22M")
    idle = heavy.memory_mib(server)
    reply = server.post("/v2/models/fill/infer", heavy.size(5_000_000))
    assert (reply.status, "--max-in-flight" in reply.json()["error"]) == (413, True)
    assert heavy.memory_mib(server, "VmHWM") < idle + 30
    assert len(s.values(server.post("/v2/models/fill/infer", heavy.size(2_500_000)))) == 2_500_000


@measures_memory
def test_outputs_are_refused_before_they_are_made(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"wide.tflite": s.widener(2_000_000)}), "--max-in-flight", "20M")
    assert s.ask(server, "wide", 1, binary_data_output=True).status == 200
    before = heavy.memory_mib(server, "VmHWM")
    reply = s.ask(server, "wide", *range(20), binary_data_output=True)
    assert (reply.status, "--max-in-flight" in reply.json()["error"]) == (413, True)
    assert heavy.memory_mib(server, "VmHWM") < before + 80  # They would take 160 MB.


@measures_memory
def test_a_model_that_does_not_fit_is_not_loaded(serve: Serve, tmp_path: Path) -> None:
    models = s.put(tmp_path / "models", {"double.tflite": s.times(2)})
    server = serve(models, *heavy.mock_cgroup(tmp_path, 32), "--model-control")
    s.put(models, {"large.tflite": s.dense([np.ones([2700, 2700], "f4")])})
    assert "out of memory" in server.post("/v2/repository/models/large/load").json()["error"]
    assert s.values(s.ask(server, "double", 1)) == [2]


@pytest.mark.concurrency
def test_a_stream_waits_while_others_fill_the_budget(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-in-flight", "4M")
    with s.raw(server, s.head("sum/infer", 4_000_000) + bytes(3_900_000)):
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 3_900_000)
        stream = s.Pending(server, "fill/infer_stream", b"\n".join([heavy.size(100_000)] * 3))
        s.until(lambda: s.metric(server, "nv_inference_exec_count") >= 4)
    assert json.loads(stream.reply().body.splitlines()[-1])["summary"]["succeeded"] == 3


def test_sequences_keep_to_their_memory(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-sequence-memory", "2500K")
    replies = [s.ask(server, "count", 1, sequence_id=n, sequence_start=True) for n in (1, 2, 3)]
    assert [reply.status for reply in replies] == [200, 200, 503]
    assert "--max-sequence-memory" in replies[2].json()["error"]
    assert s.values(s.ask(server, "count", 1, sequence_id=1)) == [2]
    assert s.values(s.ask(server, "count", 1, sequence_id=2, sequence_end=True)) == [2]
    assert heavy.MIB <= s.metric(server, "tensord_sequence_bytes") < 2 * heavy.MIB


@pytest.mark.concurrency
@pytest.mark.parametrize("is_chunked", [False, True])
def test_large_bodies_wait_their_turn(serve: Serve, tmp_path: Path, is_chunked: bool) -> None:
    models = s.put(tmp_path, {"double.tflite": s.times(2)})
    server = serve(models, "--max-in-flight", "8M", *s.HOLD, "--max-batch", 2)
    held = s.send(server, "double", 1, padding=7_900_000)
    s.until_waiting(server, 1)
    content = s.body(3, 4, padding=2_000_000)
    with ThreadPoolExecutor() as pool:
        path = "/v2/models/double/infer"
        later = pool.submit(server.post, path, iter([content]) if is_chunked else content)
        s.until(lambda: s.metric(server, "tensord_waiting_uploads") == 1)
        assert s.values(s.ask(server, "double", 2)) == [4]
        assert (s.values(held.reply()), s.values(later.result())) == ([2], [6, 8])


def test_a_body_that_finds_no_room_is_refused_before_its_end(serve: Serve, models: Path) -> None:
    server = serve(models, "--max-in-flight", "4M")
    with s.raw(server, s.head("sum/infer", 4_000_000) + bytes(3_900_000)):
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 3_900_000)
        with s.raw(server, s.head("sum/infer", 3_000_000) + bytes(400_000)) as client:
            replies = [s.read_reply(client)]
        replies.append(server.post("/v2/models/sum/infer", bytes(4_000_000)))
    for reply in replies:
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "--max-in-flight" in reply.json()["error"]


@pytest.mark.concurrency
def test_a_stalled_stream_loses_nothing_and_starves_nobody(serve: Serve, models: Path) -> None:
    server, counts = serve(models, "--max-in-flight", "16M"), [1] * 200 + [100_000] * 100
    stream = s.Pending(server, "fill/infer_stream", b"\n".join(map(heavy.size, counts)))
    answered = [-1.0]

    def has_stalled() -> bool:
        answered.append(s.metric(server, "nv_inference_request_success"))
        return answered[-1] > 200 and answered[-20:] == [answered[-1]] * 20

    s.until(has_stalled)
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") < 8 * heavy.MIB)
    assert s.values(server.post("/v2/models/sum/infer", heavy.row(500_000))) == [500_001]
    *lines, last = stream.connection.getresponse()
    stream.connection.close()
    assert json.loads(last)["summary"]["succeeded"] == len(counts)
    heads = [json.loads(line.split(b',"data"')[0] + b"}]}") for line in lines]
    sizes = sorted((head["index"], *head["outputs"][0]["shape"]) for head in heads)
    assert sizes == list(enumerate(counts))


@measures_memory
def test_arenas_state_and_buffers_are_given_back(serve: Serve, models: Path) -> None:
    server = serve(models, "--sequence-timeout", 1)
    idle = heavy.memory_mib(server)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(800)]

        def ask_all() -> None:
            for client in clients:
                client.request("POST", "/v2/models/sum/infer", heavy.row(3))
                assert b'"data":[4' in client.getresponse().read()

        assert s.values(server.post("/v2/models/outer/infer", heavy.row(3000))) == [4]
        for n in range(1, 40):
            s.ask(server, "count", 1, sequence_id=n, sequence_start=True).checked()
        ask_all()
        s.until(lambda: heavy.memory_mib(server) < idle + 12)  # Buffers alone were 25 MiB.
        ask_all()
