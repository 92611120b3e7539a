"""The whole daemon, with its Nth allocation failing, for every N.

It is tensord linked with tests/fuzz/allocator.c, whose counters lie in a file that the test maps.
A leak shows as the server's exit status, in a build with sanitizers.
"""

import http.client
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

from tests.support import serving as s
from tests.support.server import BINARY, Reply, Serve, Server

PROGRAM = BINARY.parent / "tests" / "fuzz" / "faulty_tensord"
COUNT, FIRST, END = range(3)
CONFIG = 'max_batch_size: 4 output [{name: "y" label_filename: "labels.txt"}] platform: "any"'


@pytest.fixture
def faults(tmp_path: Path) -> np.memmap:
    return np.memmap(tmp_path / "faults", np.int64, "w+", shape=3)


@pytest.fixture
def server(serve: Serve, faults: np.memmap, tmp_path: Path) -> Server:
    files = {"double/1/model.tflite": s.times(2), "double/config.pbtxt": CONFIG}
    files |= {"double/labels.txt": "a\n", "total.tflite": s.running_total()}
    folder = s.put(tmp_path / "models", files)
    env = {"TENSORD_FAULTS": str(faults.filename)}
    return serve(folder, "--model-control", env=env, program=[PROGRAM])


def shortages(faults: np.memmap, ask: Callable[[], Reply]) -> Iterator[Reply | None]:
    """The replies as each allocation fails, alone and then with all that follow.

    None stands for a connection that was closed, for want of the memory to answer on it.
    """
    for length in 1, 2**40:
        for first in itertools.count():
            faults[FIRST] = start = faults[COUNT] + first
            faults[END] = start + length
            try:
                reply = ask()
            except (ConnectionError, http.client.IncompleteRead):
                reply = None
            faults[END] = 0
            was_reached = faults[COUNT] > start
            yield reply
            if not was_reached:
                break


def assert_refusals(replies: list[Reply | None], statuses: tuple[int, ...] = (503,)) -> None:
    refusals = [reply for reply in replies if reply and reply.status != 200]
    assert refusals
    for reply in refusals:
        assert reply.status in statuses
        assert "memory" in reply.json()["error"]


@pytest.mark.parametrize("padding", [0, 100_000])
def test_requests(server: Server, faults: np.memmap, padding: int) -> None:
    replies = list(shortages(faults, lambda: s.ask(server, "double", *range(9), padding=padding)))
    assert_refusals(replies)
    answers = {tuple(s.values(reply)) for reply in replies if reply and reply.status == 200}
    assert answers == {tuple(range(0, 18, 2))}
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


def test_sequences(server: Server, faults: np.memmap) -> None:
    ids = itertools.count(1)

    def begin() -> Reply:
        return s.ask(server, "total", 3, sequence_id=next(ids), sequence_start=True)

    replies = list(shortages(faults, begin))
    assert_refusals(replies)
    for number, reply in enumerate(replies, 1):
        if reply and reply.status == 200:
            assert s.values(s.ask(server, "total", 1, sequence_id=number, sequence_end=True)) == [7]


def test_streams(server: Server, faults: np.memmap) -> None:
    def stream() -> Reply:
        return server.post("/v2/models/double/infer_stream", s.body(1) + b"\n" + s.body(2))

    replies = list(shortages(faults, stream))
    assert_refusals(replies)
    for reply in replies:
        lines = reply.body.splitlines() if reply and reply.status == 200 else []
        for event in map(json.loads, lines[:-1]):
            assert "error" in event or event["outputs"][0]["data"] == [2 * event["index"] + 2]
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


@pytest.mark.parametrize(
    "route",
    ["GET /metrics", "GET /v2/models/double", "GET /v2/models/stats", "POST /v2/repository/index"],
)
def test_documents(server: Server, faults: np.memmap, route: str) -> None:
    method, path = route.split()
    assert_refusals(list(shortages(faults, lambda: server.request(method, path))))


def test_loading(server: Server, faults: np.memmap) -> None:
    path, replies = "/v2/repository/models/double", []
    server.post(f"{path}/unload").checked()
    for reply in shortages(faults, lambda: server.post(f"{path}/load")):
        replies.append(reply)
        if reply and reply.status == 200:
            assert s.values(s.ask(server, "double", 4)) == [8]
        assert s.values(s.ask(server, "total", 4)) == [4]
        server.post(f"{path}/unload").checked()
    assert_refusals(replies, (400, 503))  # A model that fails to load gets 400, with the reason.


def test_reloading_keeps_the_model_served(server: Server, faults: np.memmap) -> None:
    for _ in shortages(faults, lambda: server.post("/v2/repository/models/double/load")):
        assert s.values(s.ask(server, "double", 4)) == [8]
