"""Talks gRPC to a server: with the clients' own messages, and frame by frame."""

import contextlib
import functools
import importlib
import socket
import struct
import sys
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
import h2.config
import h2.connection
import h2.events
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient import utils
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support import server as servers
from tests.support.dtypes import Array, type_name
from tests.support.server import PATIENCE_SECONDS, Server

TRITON = "/inference.GRPCInferenceService/"
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
CONTENTS = {"b": "bool", "i": "int", "u": "uint", "O": "bytes"}
CONTENTS_OF_TYPE = {"INT64": "int64", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64"}
TF_TYPES = {"FP16": "HALF", "FP32": "FLOAT", "FP64": "DOUBLE", "BYTES": "STRING"}
TF_VALUES = {"BOOL": "bool", "INT64": "int64", "UINT32": "uint32", "UINT64": "uint64"}


@dataclass
class Served:
    http: Server
    port: int
    channel: Any

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def triton(self) -> Any:
        return service_pb2_grpc.GRPCInferenceServiceStub(self.channel)


@contextlib.contextmanager
def serve(
    *arguments: str | Path | int, grpc_port: int | None = None, **options: Any
) -> Iterator[Served]:
    with servers.reserved_port() as free_port:
        port = grpc_port or free_port
        with (
            servers.serve(*arguments, "--grpc-port", port, **options) as server,
            grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel,
        ):
            yield Served(server, port, channel)


def infer_request(model: str, *, typed: bool = False, **inputs: Array) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, x in inputs.items():
        datatype = type_name(x.dtype)
        tensor = request.inputs.add(name=name, datatype=datatype, shape=x.shape)
        if typed:
            kind = CONTENTS_OF_TYPE.get(datatype) or CONTENTS[x.dtype.kind]
            getattr(tensor.contents, f"{kind}_contents").extend(x.ravel().tolist())
        else:
            is_text = datatype == "BYTES"
            raw = utils.serialize_byte_tensor(x).item() if is_text else x.tobytes()
            request.raw_input_contents.append(raw)
    return request


def row(model: str, value: float, **parameters: int) -> Any:
    """For the models of tests.support.serving."""
    request = infer_request(model, x=np.array([[value]], "f4"))
    for name, number in parameters.items():
        request.parameters[name].int64_param = number
    return request


def floats(response: Any) -> list[float]:
    return [float(value) for value in np.frombuffer(response.raw_output_contents[0], "f4")]


@functools.cache
def tf_messages(name: str) -> Any:
    """A module of TensorFlow Serving's own package, such as "predict_pb2".

    Those need TensorFlow's messages. TensorBoard has a copy of them under other names, which
    spares us a download of a gigabyte.
    """

    def path_of(file: Any) -> str:
        folder = "protobuf" if "meta_graph" in file.name else "framework"
        return str(file.name.replace("tensorboard/compat/proto", f"tensorflow/core/{folder}"))

    def lend(original: Any) -> None:
        path = path_of(original)
        module = path.removesuffix(".proto").replace("/", ".") + "_pb2"
        if path == original.name or module in sys.modules:
            return
        copy = descriptor_pb2.FileDescriptorProto.FromString(original.serialized_pb)
        copy.name, copy.package = path, "tensorflow"
        for i, dependency in enumerate(original.dependencies):
            lend(dependency)
            copy.dependency[i] = path_of(dependency)
        pending = list(copy.message_type)
        while pending:
            message = pending.pop()
            pending += message.nested_type
            for member in message.field:
                if member.type_name:
                    member.type_name = member.type_name.replace(".tensorboard.", ".tensorflow.")
        descriptor_pool.Default().Add(copy)
        stand_in(module)

    def stand_in(module: str) -> None:
        parent, _, leaf = module.rpartition(".")
        sys.modules[module] = types.ModuleType(module)
        if parent:
            if parent not in sys.modules:
                stand_in(parent)
            setattr(sys.modules[parent], leaf, sys.modules[module])

    if "tensorflow_serving.apis.predict_pb2" not in sys.modules:
        lend(importlib.import_module("tensorboard.compat.proto.meta_graph_pb2").DESCRIPTOR)
        codes = descriptor_pb2.FileDescriptorProto(
            name="tensorflow/core/protobuf/error_codes.proto",
            package="tensorflow.error",
            syntax="proto3",
        )
        values = codes.enum_type.add(name="Code").value
        for code in grpc.StatusCode:
            values.add(name=code.name, number=code.value[0])
        descriptor_pool.Default().Add(codes)
        stand_in(module := "tensorflow.core.protobuf.error_codes_pb2")
        vars(sys.modules[module])["xla_dot_tsl_dot_protobuf_dot_error__codes__pb2"] = None
        for module in "predict_pb2", "get_model_metadata_pb2", "get_model_status_pb2":
            importlib.import_module(f"tensorflow_serving.apis.{module}")
        # Other packages must not take these for TensorFlow.
        for module in [module for module in sys.modules if module.split(".")[0] == "tensorflow"]:
            del sys.modules[module]
    return importlib.import_module(f"tensorflow_serving.apis.{name}")


def tf_values(tensor: Any, datatype: str) -> Any:
    kind = TF_TYPES.get(datatype, "").lower() or TF_VALUES.get(datatype, "int")
    return getattr(tensor, f"{kind}_val")


def predict_request(model: str, **inputs: Array) -> Any:
    request = tf_messages("predict_pb2").PredictRequest()
    request.model_spec.name = model
    for name, x in inputs.items():
        tensor, datatype = request.inputs[name], type_name(x.dtype)
        tensor.dtype = "DT_" + TF_TYPES.get(datatype, datatype)
        for size in x.shape:
            tensor.tensor_shape.dim.add(size=size)
        values = x.view("u2") if datatype == "FP16" else x
        tf_values(tensor, datatype).extend(values.ravel().tolist())
    return request


def framed(message: Any, flag: int = 0) -> bytes:
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return struct.pack(">BI", flag, len(data)) + data


@dataclass
class Outcome:
    headers: dict[str, str] = field(default_factory=dict)  # And trailers.
    data: bytes = b""
    reset: int | None = None
    is_over: bool = False

    @property
    def code(self) -> str:
        (code,) = [c for c in grpc.StatusCode if str(c.value[0]) == self.headers["grpc-status"]]
        return str(code.name)


class Wire:
    """One HTTP/2 connection, for what no gRPC library would send."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS / 4)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.outcomes: dict[int, Outcome] = {}
        self.goaways: list[Any] = []
        self.acknowledges = True
        self.h2.initiate_connection()
        self.flush()

    def close(self) -> None:
        self.socket.close()

    def flush(self) -> None:
        self.socket.sendall(self.h2.data_to_send())

    def open(self, method: str = "ModelInfer", extra: Sequence[tuple[str, str]] = ()) -> int:
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":authority": "test"}
        headers |= {":path": TRITON + method, "content-type": "application/grpc"}
        self.h2.send_headers(stream, list((headers | dict(extra)).items()))
        self.outcomes[stream] = Outcome()
        return int(stream)

    def send(self, stream: int, data: bytes, *, end: bool = True, piece: int = 16384) -> None:
        for start in range(0, len(data), piece):
            while self.h2.local_flow_control_window(stream) < piece:
                self.flush()
                self.pump()
            self.h2.send_data(stream, data[start : start + piece])
        if end:
            self.h2.end_stream(stream)
        self.flush()

    def pump(self) -> bool:
        """Reads once. False if the server has closed the connection."""
        data = self.socket.recv(1 << 20)
        for event in self.h2.receive_data(data):
            outcome = self.outcomes.get(getattr(event, "stream_id", 0), Outcome())
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                outcome.headers |= {str(name): str(value) for name, value in event.headers}
            elif isinstance(event, h2.events.DataReceived):
                outcome.data += event.data
                if self.acknowledges:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamReset):
                outcome.reset = event.error_code
            elif isinstance(event, h2.events.ConnectionTerminated):
                self.goaways.append(event)
            outcome.is_over |= isinstance(event, h2.events.StreamEnded | h2.events.StreamReset)
        if data:
            self.flush()
        return bool(data)

    def wait(self, stream: int) -> Outcome:
        self.flush()
        while not self.outcomes[stream].is_over:
            if not self.pump():
                raise ConnectionError("the server closed the connection")
        return self.outcomes[stream]

    def call(
        self, data: bytes, method: str = "ModelInfer", extra: Sequence[tuple[str, str]] = ()
    ) -> Outcome:
        stream = self.open(method, extra)
        self.send(stream, data)
        return self.wait(stream)

    def await_close(self) -> None:
        """Reads to the end, whatever comes. Times out if there is none."""
        with contextlib.suppress(ConnectionError):
            while self.socket.recv(1 << 20):
                pass
