"""Small models with known answers, and ways to watch a server, for tests of the server itself."""

import contextlib
import functools
import http.client
import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.model import Model
from tests.support.server import PATIENCE_SECONDS, Reply, Server

# With these flags a request stays in the queue until its batch is full, or the test ends.
HOLD = ("--max-delay-us", 600_000_000)
# Turns of the `spinner` that outlast any test, and the flags that allow them and then stop.
FOREVER = 2_000_000_000
ENDLESS = ("--max-loop-iterations", FOREVER, "--grace-period", 0)


@functools.cache
def times(factor: float, width: int = 1) -> bytes:
    """Multiplies its input "x", FP32 [rows, width]."""
    m = Model()
    x = m.input(np.zeros([1, width], "f4"), name="x")
    m.output(m.op("MUL", x, np.array([factor], np.float32), output_name="y"))
    return m.tflite()


@functools.cache
def widener(width: int) -> bytes:
    """Gives its input "x", FP32 [rows, 1], `width` times over."""
    m = Model()
    x = m.input(np.zeros([1, 1], "f4"), name="x")
    m.output(m.op("TILE", x, np.array([1, width], "i4"), output_shape=[1, width]))
    return m.tflite()


@functools.cache
def running_total(initial: float = 0) -> bytes:
    """Stateful: doubles its total and adds "x", so that the order of the steps shows."""
    m = Model()
    start = m.subgraph()
    m.node("CALL_ONCE", outputs=[], init_subgraph_index=start.index)
    first, handle = (g.op("VAR_HANDLE", dtype="RESOURCE", shared_name="total") for g in (start, m))
    start.node("ASSIGN_VARIABLE", first, np.array([[initial]], np.float32), outputs=[])
    before = m.op("READ_VARIABLE", handle, dtype="FP32", output_shape=[1, 1])
    m.output(
        m.op("ADD", m.op("ADD", before, before), m.input(np.array([[0]], np.float32), name="x"))
    )
    m.node("ASSIGN_VARIABLE", handle, m.outputs[0], outputs=[])
    return m.tflite()


@functools.cache
def spinner() -> bytes:
    """Counts "x" down to zero, which takes as long as a test wants."""
    m = Model()
    condition, body = m.subgraph(), m.subgraph()
    left = condition.input(shape=[1, 1], dtype="INT32")
    condition.output(condition.op("GREATER", left, 0, dtype="BOOL"))
    body.output(body.op("SUB", body.input(shape=[1, 1], dtype="INT32"), 1))
    count = m.op("CAST", m.input(np.array([[0]], np.float32), name="x"), dtype="INT32")
    loop: dict[str, Any] = {
        "cond_subgraph_index": condition.index,
        "body_subgraph_index": body.index,
    }
    m.output(m.op("WHILE", count, output_shape=[1, 1], **loop))
    return m.tflite()


def dense(weights: list[np.ndarray[Any, Any]]) -> bytes:
    """Fully connected layers with these FP32 weights, and nothing between them."""
    m = Model()
    x = m.input(np.zeros([1, weights[0].shape[1]], "f4"), name="x")
    for layer in weights:
        x = m.op("FULLY_CONNECTED", x, layer, None)
    m.output(x)
    return m.tflite()


def put(folder: Path, files: Mapping[str, bytes | str]) -> Path:
    """Writes each file whole, as a rename does."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(".partial")
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    return folder


def body(*rows: float, padding: int = 0, **parameters: Any) -> bytes:
    """A request for these models. Enough `padding` leaves it for a worker to read."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [len(rows), 1], "data": rows}
    text = json.dumps({"inputs": [tensor], "parameters": parameters})
    return text.replace('"data": [', '"data": [' + " " * padding).encode()


def values(reply: Reply) -> list[float]:
    return list(reply.checked().json()["outputs"][0]["data"])


def ask(server: Server, model: str, *rows: float, **parameters: Any) -> Reply:
    return server.post(f"/v2/models/{model}/infer", body(*rows, **parameters))


class Pending:
    """A request that has been sent, and whose reply has not been read."""

    def __init__(self, server: Server, path: str, content: bytes) -> None:
        self.connection = server.connect()
        self.connection.request("POST", f"/v2/models/{path}", content)

    def reply(self) -> Reply:
        with contextlib.closing(self.connection):
            reply = self.connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())


def send(server: Server, model: str, *rows: float, **parameters: Any) -> Pending:
    return Pending(server, f"{model}/infer", body(*rows, **parameters))


def raw(server: Server, data: bytes = b"") -> socket.socket:
    client = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
    client.sendall(data)
    return client


def head(path: str, length: int, *headers: str) -> bytes:
    lines = [f"POST /v2/models/{path} HTTP/1.1", "Host: x", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_reply(client: socket.socket) -> Reply:
    with contextlib.closing(http.client.HTTPResponse(client)) as reply:
        reply.begin()
        return Reply(reply.status, reply.headers, reply.read())


def metric(server: Server, name: str, *labels: str) -> float:
    """The sum of the samples that have all of these labels, each given as 'key="value"'."""
    lines = server.get("/metrics").checked().body.decode().splitlines()
    found = [line for line in lines if line.startswith((name + " ", name + "{"))]
    found = [line for line in found if all(label in line for label in labels)]
    assert found, f"there is no {name} with {labels}"
    return sum(float(line.rsplit(" ", 1)[1]) for line in found)


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS / 4
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def until_waiting(server: Server, count: int) -> None:
    until(lambda: metric(server, "nv_inference_pending_request_count") == count)


def index(server: Server) -> dict[str, Any]:
    """The repository's entries, by "name/version"."""
    entries = server.post("/v2/repository/index").checked().json()
    return {f"{entry['name']}/{entry.get('version', '')}": entry for entry in entries}


def served(server: Server) -> set[str]:
    return {key for key, entry in index(server).items() if entry.get("state") == "READY"}


def process_file(server: Server, name: str) -> Path:
    return Path(f"/proc/{server.process.pid}/{name}")


def count_in(server: Server, folder: str) -> int:
    """Threads for "task", and descriptors for "fd"."""
    return len(os.listdir(process_file(server, folder)))


def events(reply: http.client.HTTPResponse) -> Iterator[Any]:
    assert reply.status == 200, reply.read()
    return (json.loads(line) for line in reply)
