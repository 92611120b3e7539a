"""What names a sequence, and that only a step that succeeds moves one."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import Model
from tests.support import serving as s
from tests.support.server import Reply, Serve, Server

pytestmark = pytest.mark.concurrency
WIDTH = 100_000


def counter(width: int) -> bytes:
    """Adds 1 + "x" to its total, which it gives `width` times. Any "x" but 0 and 1 fails."""
    m = Model()
    start = m.subgraph()
    m.node("CALL_ONCE", outputs=[], init_subgraph_index=start.index)
    first, handle = (g.op("VAR_HANDLE", dtype="RESOURCE", shared_name="total") for g in (start, m))
    start.node("ASSIGN_VARIABLE", first, np.zeros([1, 1], "f4"), outputs=[])
    index = m.op("CAST", m.input(np.zeros([1, 1], "f4"), name="x"), dtype="INT32")
    amount = m.op("GATHER", np.array([1, 2], "f4"), index, output_shape=[1, 1])
    total = m.op("ADD", m.op("READ_VARIABLE", handle, dtype="FP32", output_shape=[1, 1]), amount)
    m.node("ASSIGN_VARIABLE", handle, total, outputs=[])
    m.output(m.op("ADD", total, np.zeros([1, width], "f4")))
    return m.tflite()


def step(server: Server, *rows: float, **parameters: Any) -> Reply:
    return s.ask(server, "counter", *rows, **({"sequence_id": 1} | parameters))


@pytest.fixture
def models(tmp_path: Path) -> Path:
    return s.put(tmp_path, {"counter.tflite": counter(1), "double.tflite": s.times(2)})


@pytest.mark.parametrize("max_batch", [2, 32])
def test_a_step_that_fails_halfway_changes_nothing(
    serve: Serve, models: Path, max_batch: int
) -> None:
    server = serve(models, "--max-batch", max_batch)
    assert step(server, 0, 0, 0, 9, sequence_start=True).status == 400
    assert "never begun" in step(server, 0).json()["error"]
    assert s.values(step(server, 0, 1, 0, sequence_start=True)) == [1, 3, 4]
    for flags in {}, {"sequence_start": True}, {"sequence_end": True}:
        assert step(server, 1, 1, 1, 9, 1, **flags).status == 400
    assert s.values(step(server, 0, 0, 0, sequence_end=True)) == [5, 6, 7]
    assert s.metric(server, "tensord_open_sequences") == 0


def test_a_step_whose_reply_has_no_room_changes_nothing(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"counter.tflite": counter(WIDTH)}), "--max-in-flight", "2M")
    assert s.values(step(server, 0, sequence_start=True))[0] == 1
    with s.raw(server, s.head("counter/infer", 2_000_000) + b" " * 1_900_000):
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") >= 1_900_000)
        assert step(server, 0).status == 503
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)
    assert step(server, *[0] * 8).status == 413
    assert s.values(step(server, 0))[0] == 2


def test_a_step_that_times_out_neither_opens_nor_ends(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--max-batch", 2)  # Only a step of two rows gets to run.
    assert step(server, 0, sequence_start=True, timeout=1000).status == 503
    assert "never begun" in step(server, 0, 0).json()["error"]
    assert s.values(step(server, 0, 0, sequence_start=True)) == [1, 2]
    assert step(server, 0, sequence_end=True, timeout=1000).status == 503
    assert step(server, 0, sequence_start=True, timeout=1000).status == 503
    assert s.values(step(server, 0, 0, sequence_end=True)) == [3, 4]


def test_strings_and_numbers_name_different_sequences(serve: Serve, models: Path) -> None:
    server = serve(models)
    for turn in 1, 2:
        for name in 7, "7", "0":
            assert s.values(step(server, 0, sequence_id=name, sequence_start=turn == 1)) == [turn]
        for nothing in 0, "", None:
            assert s.values(step(server, 0, sequence_id=nothing)) == [1]
    path = "/v2/models/counter/infer?sequence_id="
    assert s.values(server.post(path + "7", s.body(0))) == [3]
    assert s.values(server.post(path + "0", s.body(0))) == [1]
    assert [s.values(step(server, 0, sequence_id=name)) for name in (7, "7")] == [[4], [3]]


@pytest.mark.parametrize("flag", ["sequence_start", "sequence_end"])
def test_a_flag_with_no_id_is_refused_if_there_is_state(
    serve: Serve, models: Path, flag: str
) -> None:
    server, flags = serve(models), {flag: True}
    for reply in (
        step(server, 0, sequence_id=0, **flags),
        server.post("/v2/models/counter/infer_stream", s.body(0, 0, **flags)),
        server.post(f"/v1/models/counter:predict?{flag}", {"instances": [[0]]}),
    ):
        assert reply.status == 400
        assert "needs a 'sequence_id'" in reply.json()["error"]
    assert s.values(s.ask(server, "double", 1, **flags)) == [2]


def test_priorities_and_timeouts_take_64_bits(serve: Serve, models: Path) -> None:
    server = serve(models, *s.HOLD, "--max-batch", 2, "--workers", 1)
    for name in "priority", "timeout":
        for good in 2**64 - 1, 2**63, 1e9, "60000000", None:
            assert s.values(s.ask(server, "double", 1, 2, **{name: good})) == [2, 4]
        for bad in 2**64, 1.5, True, [1]:
            assert f"'{name}' is" in s.ask(server, "double", 1, 2, **{name: bad}).json()["error"]
    escaped = s.body(1, 2, priority=0).replace(b"priority", rb"priorit\u0079")
    assert json.loads(escaped)["parameters"] == {"priority": 0}
    assert s.values(server.post("/v2/models/double/infer", escaped)) == [2, 4]

    later = s.send(server, "double", 1, priority=2**60 + 1)
    s.until_waiting(server, 1)
    assert s.values(s.ask(server, "double", 2, 3, priority=2**60)) == [4, 6]
    assert s.metric(server, "nv_inference_pending_request_count") == 1
    later.connection.close()
