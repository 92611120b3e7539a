"""When a stream's results are sent, and what a slow or vanished reader costs."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.support import Model
from tests.support import serving as s
from tests.support.server import Serve

pytestmark = pytest.mark.concurrency


def test_a_result_is_sent_while_later_items_still_run(serve: Serve, tmp_path: Path) -> None:
    models = s.put(tmp_path, {"spin.tflite": s.spinner()})
    server = serve(models, "--max-batch", 1, *s.ENDLESS)
    stream = s.Pending(server, "spin/infer_stream", s.body(1) + b"\n" + s.body(s.FOREVER))
    first = next(s.events(stream.connection.getresponse()))
    assert (first["index"], first["outputs"][0]["data"]) == (0, [0])
    stream.connection.close()


def test_every_row_is_answered_once_even_with_a_short_queue(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"double.tflite": s.times(2)}), "--max-queue", 8)
    stream = s.Pending(server, "double/infer_stream", s.body(*range(500)))
    *results, last = s.events(stream.connection.getresponse())
    answers = sorted((event["row"], *event["outputs"][0]["data"]) for event in results)
    assert answers == [(n, 2 * n) for n in range(500)]
    assert (last["summary"]["succeeded"], last["summary"]["failed"]) == (500, 0)
    assert s.metric(server, "nv_inference_request_success") == 500


def test_a_sequence_may_be_streamed(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"total.tflite": s.running_total()}), "--workers", 3)
    steps = [n % 3 for n in range(20)]
    lines = [
        s.body(x, sequence_id=1, sequence_start=n == 0, padding=n % 2 * 100_000)
        for n, x in enumerate(steps)
    ]
    reply = server.post("/v2/models/total/infer_stream", b"\n".join(lines))
    totals = [json.loads(line)["outputs"][0]["data"][0] for line in reply.body.splitlines()[:-1]]
    assert totals == [sum(x << (n - k) for k, x in enumerate(steps[: n + 1])) for n in range(20)]


def test_a_reader_that_stops_holds_back_only_its_own_work(serve: Serve, tmp_path: Path) -> None:
    wide = Model()
    wide.output(wide.op("ADD", wide.input(np.float32([[0]]), name="x"), np.ones([1, 20000], "f4")))
    server = serve(s.put(tmp_path, {"wide.tflite": wide.tflite()}), "--max-batch", 2)
    content = s.body(*range(5000))
    with s.raw(server, s.head("wide/infer_stream", len(content)) + content) as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        counts = [0.0]

        def has_stalled() -> bool:
            assert len(s.values(s.ask(server, "wide", 1))) == 20000
            counts.append(s.metric(server, "nv_inference_count") - len(counts))
            return counts[-1] > 0 and counts[-4:] == [counts[-1]] * 4

        s.until(has_stalled)
        assert s.metric(server, "tensord_in_flight_bytes") < 20e6
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)
    assert s.metric(server, "nv_inference_count") < 500
