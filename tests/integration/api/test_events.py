"""What infer_stream reads as items, and writes as events."""

import gzip
import json
from typing import Any

from tests.support import Server

PATH = "/v2/models/INT8/infer_stream"


def request(*rows: list[int], **members: Any) -> dict[str, Any]:
    tensor = {"name": "x", "datatype": "INT8", "shape": [len(rows), 3], "data": rows}
    return {"inputs": [tensor], **members}


def test_a_bad_line_fails_alone(server: Server) -> None:
    lines = [
        '{"inputs": [{"data": [1, 2',
        json.dumps(request([1, 2, 3], id="first", parameters={"binary_data_output": True})),
        "",
        json.dumps(request([1, 2, 999], id="second")),
        json.dumps(request([4, 5, 6], [7, 8, 9])),
    ]
    body = gzip.compress("\r\n".join(lines).encode("utf-8-sig"))
    reply = server.post(PATH, body, {"Content-Encoding": "gzip"})
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    *events, last = map(json.loads, reply.body.splitlines())
    cut, first, second, third = sorted(events, key=lambda event: event["index"])
    assert (cut["status"], "not valid JSON" in cut["error"]) == (400, True)
    assert (first["id"], first["outputs"][0]["data"]) == ("first", [1, 2, 3])
    assert (second["id"], "999" in second["error"]) == ("second", True)
    assert (third["index"], third["outputs"][0]["data"]) == (3, [4, 5, 6, 7, 8, 9])
    assert third["parameters"]["batch_size"] >= 2
    assert third["parameters"]["total_ms"] >= third["parameters"]["infer_ms"] > 0
    assert last["summary"] | {"total_ms": 0} == {
        "items": 4,
        "succeeded": 2,
        "failed": 2,
        "total_ms": 0,
    }


def test_rows_become_server_sent_events(server: Server) -> None:
    rows = [[i, 50, -i] for i in range(100)]
    body = json.dumps(request(*rows, id="all"), indent=1)
    reply = server.post(f"{PATH}?top=1", body, {"Accept": "text/event-stream"})
    assert reply.headers["Content-Type"] == "text/event-stream"
    events = [event.split("\ndata: ") for event in reply.body.decode().split("\n\n")[:-1]]
    assert [kind for kind, _ in events] == ["event: result"] * 100 + ["event: summary"]
    results = sorted((json.loads(data) for _, data in events[:-1]), key=lambda event: event["row"])
    assert [(r["id"], r["outputs"][0]["data"]) for r in results] == [
        ("all", [max(r)]) for r in rows
    ]


def test_a_lone_bad_request_is_an_ordinary_error(server: Server) -> None:
    for body in (b"", request([1, 2, 999])):
        assert server.post(PATH, body).status == 400
