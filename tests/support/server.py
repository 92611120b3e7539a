"""Runs the real binary on loopback, and talks to it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.dtypes import Array, as_array, numpy_type, strings, type_name
from tests.support.litert import examples
from tests.support.model import Model

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TENSORD", ROOT / "build" / "tensord")).absolute()
PATIENCE_SECONDS = 120


def tool(name: str) -> Path:
    """A program of tests/tools, from the same build as the binary."""
    path = BINARY.parent / "tests" / "tools" / name
    assert path.exists(), f"{path} is missing; `make check` builds it"
    return path


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class StartError(AssertionError):
    """The server ended before it was ready."""

    def __init__(self, status: int, log: str) -> None:
        super().__init__(f"tensord exited with {status}:\n{log}")
        self.status, self.log = status, log


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def checked(self) -> "Reply":
        if self.status != 200:
            raise RequestError(self.status, self.json()["error"])
        return self


def _pack(value: Array) -> bytes:
    if value.dtype == object:
        return b"".join(struct.pack("<I", len(item)) + item for item in value.flat)
    return value.tobytes()


def _unpack(data: bytes, datatype: str, shape: Sequence[int]) -> Array:
    if datatype != "BYTES":
        return np.frombuffer(data, numpy_type(datatype)).reshape(shape)
    items, start = [], 0
    while start < len(data):
        end = start + 4 + struct.unpack_from("<I", data, start)[0]
        items.append(data[start + 4 : end])
        start = end
    return strings(np.array(items, dtype=object)).reshape(shape)


@dataclass
class Server:
    """Each request has its own connection, so threads may share one of these."""

    process: "subprocess.Popen[bytes]"
    port: int
    log_path: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self) -> str:
        """Standard output and standard error so far."""
        return self.log_path.read_text(errors="replace")

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """A `body` that is a dict or a list is sent as JSON."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, dict(headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Any = b"", headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("POST", path, body, headers)

    def metadata(self, model: str) -> Any:
        return self.get(f"/v2/models/{model}").checked().json()

    def infer(
        self, model: str, inputs: Sequence[Array] | Mapping[str, Array], **parameters: Any
    ) -> list[Array]:
        """Sends binary tensors, by name or in the model's order. Raises RequestError."""
        if not isinstance(inputs, Mapping):
            names = [port["name"] for port in self.metadata(model)["inputs"]]
            inputs = dict(zip(names, inputs, strict=True))
        entries, blobs = [], []
        for name, given in inputs.items():
            value = as_array(given)
            blobs.append(_pack(value))
            entry = {"name": name, "datatype": type_name(value.dtype), "shape": value.shape}
            entries.append(entry | {"parameters": {"binary_data_size": len(blobs[-1])}})
        parameters["binary_data_output"] = True
        head = json.dumps({"inputs": entries, "parameters": parameters}).encode()
        length = "Inference-Header-Content-Length"
        path, body = f"/v2/models/{model}/infer", b"".join([head, *blobs])
        reply = self.post(path, body, {length: str(len(head))}).checked()

        start = int(reply.headers.get(length, len(reply.body)))
        outputs = []
        for port in json.loads(reply.body[:start])["outputs"]:
            end = start + port["parameters"]["binary_data_size"]
            outputs.append(_unpack(reply.body[start:end], port["datatype"], port["shape"]))
            start = end
        return outputs

    def settled_index(self, count: int) -> dict[str, Any]:
        """The repository's index by name, once `count` models have loaded or failed to."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            index = self.post("/v2/repository/index", {}).checked().json()
            if sum(model["state"] != "LOADING" for model in index) == count:
                return {model["name"]: model for model in index}
            assert time.monotonic() < deadline, f"the models never settled:\n{self.log}"
            time.sleep(0.02)

    def wait_for(self, path: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if self.get(path).status == 200:
                    return
            assert time.monotonic() < deadline, f"{path} never answered 200:\n{self.log}"
            time.sleep(0.002)
        raise StartError(self.process.returncode, self.log)


Serve = Callable[..., Server]  # The `serve` fixture.


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A loopback port that the system gives to nobody else, yet a server may listen on."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _exit_status(process: "subprocess.Popen[bytes]") -> int:
    """Popen.wait with a timeout polls, at intervals longer than a server takes to stop."""
    timer = threading.Timer(PATIENCE_SECONDS, process.kill)
    timer.start()
    try:
        return process.wait()
    finally:
        timer.cancel()


@contextlib.contextmanager
def serve(
    *arguments: str | Path | int,
    env: Mapping[str, str] | None = None,
    wait_for: str = "/v2/health/ready",
    program: Sequence[str | Path] = (BINARY,),
    port: int | None = None,
    kill: bool = False,
) -> Iterator[Server]:
    """Runs `PROGRAM serve ARGUMENTS --port N` for the length of the block.

    It must then stop on SIGTERM with status 0, so a sanitizer's report or a leak fails the test.
    With `kill`, it gets SIGKILL instead.
    """
    with reserved_port() as free_port, tempfile.NamedTemporaryFile() as log:
        port = port or free_port
        command = [str(word) for word in (*program, "serve", *arguments, "--port", port)]
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env={**os.environ, **(env or {})}
        )
        server = Server(process, port, Path(log.name))
        try:
            server.wait_for(wait_for)
            try:
                yield server
            finally:
                process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
                status, expected = _exit_status(process), -signal.SIGKILL if kill else 0
                assert status == expected, f"tensord exited with {status}:\n{server.log[-6000:]}"
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def _saved(model: Model | Path | bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, Model):
            yield model.save(Path(folder, "model" + model.suffix))
        elif isinstance(model, bytes):
            Path(folder, "model.tflite").write_bytes(model)
            yield Path(folder, "model.tflite")
        else:
            yield model


def refusal(model: Model | Path | bytes, *arguments: str | int) -> str:
    """What tensord prints as it refuses to load the model."""
    with _saved(model) as path:
        try:
            with serve(path, *arguments):
                pass
        except StartError as error:
            if error.status != 1 or "Sanitizer" in error.log or "runtime error:" in error.log:
                raise
            return error.log
    raise AssertionError("the model was loaded, not refused")


def request_error(
    model: Model, inputs: Sequence[Array] | None = None, *arguments: str | int, status: int = 400
) -> str:
    """The message with which a model that loads fails the request."""
    with _saved(model) as path, serve(path, *arguments) as server:
        try:
            server.infer(path.stem, examples(model) if inputs is None else inputs)
        except RequestError as error:
            assert error.status == status, str(error)
            return error.message
    raise AssertionError("the request was answered, not refused")
