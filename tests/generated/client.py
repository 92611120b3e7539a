"""Serves many graphs at once, and sends their requests over connections that stay open."""

import contextlib
import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.generated.cases import Case
from tests.generated.verdict import Feed
from tests.support import Array, numpy_type, serve, type_name

PATIENCE_SECONDS = 30
GRAPHS_AT_ONCE = 16
MAX_BATCH = 4
CRASHED = 0  # In place of a status.


@dataclass(frozen=True)
class Mode:
    name: str
    flags: tuple[str, ...] = ()
    is_concurrent: bool = False


@dataclass
class Answer:
    status: int
    outputs: list[Array] | None = None
    error: str = ""
    batch_size: int = 0


class Link:
    """Much cheaper than http.client, which would take most of the time."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.reader = self.socket.makefile("rb")

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, request: bytes) -> None:
        self.socket.sendall(request)

    def receive(self) -> Answer:
        first = self.reader.readline()
        if not first:
            raise ConnectionError("the server closed the connection")
        lines = iter(lambda: self.reader.readline().strip().lower(), b"")
        headers = dict(line.split(b": ", 1) for line in lines)
        body = self.reader.read(int(headers[b"content-length"]))
        start = int(headers.get(b"inference-header-content-length", len(body)))
        status, head = int(first.split()[1]), json.loads(body[:start])
        if status != 200:
            return Answer(status, error=head["error"])
        outputs = []
        for port in head["outputs"]:
            end = start + port["parameters"]["binary_data_size"]
            flat = np.frombuffer(body[start:end], numpy_type(port["datatype"]))
            outputs.append(flat.reshape(port["shape"]))
            start = end
        return Answer(status, outputs, batch_size=head["parameters"]["batch_size"])


def encode(model: str, feed: Feed) -> bytes:
    inputs = [
        {"name": name, "datatype": type_name(x.dtype), "shape": x.shape}
        | {"parameters": {"binary_data_size": x.nbytes}}
        for name, x in feed.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([head, *(x.tobytes() for x in feed.values())])
    return (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n"
        f"Inference-Header-Content-Length: {len(head)}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


@dataclass
class Served:
    case: Case
    path: Path
    requests: list[bytes]


def _ask(graphs: Sequence[Served], mode: Mode) -> list[list[Answer]]:
    flags = [*mode.flags, "--workers", "2", "--model-control", "--log-level", "error"]
    if mode.is_concurrent:
        flags += ["--max-batch", str(MAX_BATCH), "--max-delay-us", "10000"]
    paths = [graph.path for graph in graphs]
    with (
        serve(*paths, *flags, wait_for="/v2/health/live") as server,
        contextlib.ExitStack() as stack,
    ):
        index = server.settled_index(len(graphs))
        links: list[Link] = []
        answers: list[list[Answer]] = []
        for first in range(0, len(graphs), GRAPHS_AT_ONCE):
            group = graphs[first : first + GRAPHS_AT_ONCE]
            requests = [request for graph in group for request in graph.requests]
            width = len(requests) if mode.is_concurrent else 1
            while len(links) < width:
                links.append(stack.enter_context(contextlib.closing(Link(server.port))))
            replies = []
            for start in range(0, len(requests), width):
                for link, request in zip(links, requests[start : start + width], strict=False):
                    link.send(request)
                replies += [link.receive() for link in links[:width]]
            for graph in group:
                answers.append([replies.pop(0) for _ in graph.requests])
                if (entry := index[graph.case.name])["state"] != "READY":
                    refusal = Answer(400, error=f"not loaded: {entry.get('reason')}")
                    answers[-1] = [refusal] * len(graph.requests)
    return answers


def ask(graphs: Sequence[Served], mode: Mode) -> list[list[Answer]]:
    """The answers to each graph's requests. If the server dies, halving finds the cause."""
    try:
        return _ask(graphs, mode) if graphs else []
    except (OSError, AssertionError) as error:
        crash = Answer(CRASHED, error=str(error)[-2000:])
    if len(graphs) == 1:
        return [[crash] * len(graphs[0].requests)]
    middle = len(graphs) // 2
    answers = ask(graphs[:middle], mode) + ask(graphs[middle:], mode)
    if not any(answer.status == CRASHED for listed in answers for answer in listed):
        crash.error = f"while serving this and the next {len(graphs) - 1} graphs: {crash.error}"
        answers[0] = [crash] * len(graphs[0].requests)
    return answers
