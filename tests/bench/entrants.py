"""The engines that `make bench` times, each behind the same two methods."""

import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from tests.support import Array, Server, litert
from tests.support.server import Reply

Inputs = dict[str, Array]  # In the model's order, under the names that its file gives.


class Entrant(Protocol):
    def answer(self, inputs: Inputs) -> list[Array]:
        """The outputs of a run from the initial state."""

    def time(self, inputs: Inputs) -> float:
        """The milliseconds of one run."""


class Tensord(Server):
    """A server of one model, named "model"."""

    last_reply: Reply

    def __init__(self, server: Server) -> None:
        super().__init__(server.process, server.port, server.log_path)
        self.names = [port["name"] for port in self.metadata("model")["inputs"]]

    def post(self, path: str, body: Any = b"", headers: Mapping[str, str] | None = None) -> Reply:
        self.last_reply = super().post(path, body, headers)
        return self.last_reply

    def answer(self, inputs: Inputs) -> list[Array]:
        return self.infer("model", dict(zip(self.names, inputs.values(), strict=True)))

    def time(self, inputs: Inputs) -> float:
        self.answer(inputs)
        return float(re.findall(r"infer;dur=([\d.]+)", self.last_reply.headers["Server-Timing"])[0])


class LiteRT:
    def __init__(self, path: Path, threads: int = 1, kernels: str = "xnnpack") -> None:
        self.loaded = Interpreter(
            str(path), num_threads=threads, experimental_op_resolver_type=litert.RESOLVERS[kernels]
        )
        self.loaded.allocate_tensors()
        self.indices = [port["index"] for port in self.loaded.get_input_details()]

    def answer(self, inputs: Inputs) -> list[Array]:
        self.loaded.reset_all_variables()
        self.time(inputs)
        return [self.loaded.get_tensor(port["index"]) for port in self.loaded.get_output_details()]

    def time(self, inputs: Inputs) -> float:
        for index, value in zip(self.indices, inputs.values(), strict=True):
            self.loaded.set_tensor(index, value)
        start = time.perf_counter()
        self.loaded.invoke()
        return (time.perf_counter() - start) * 1e3


class OnnxRuntime:
    def __init__(self, path: Path, optimised: bool = True) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def answer(self, inputs: Inputs) -> list[Array]:
        return self.session.run(None, inputs)

    def time(self, inputs: Inputs) -> float:
        start = time.perf_counter()
        self.session.run(None, inputs)
        return (time.perf_counter() - start) * 1e3


def import_openvino() -> Any:
    # If its telemetry cannot be imported, OpenVINO uses a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


class OpenVino:
    """Compiled for the very shapes that it is given, which is its fastest form."""

    def __init__(self, path: Path, example: Inputs, in_fp32: bool = True) -> None:
        core = import_openvino().Core()
        model = core.read_model(path)
        if model.is_dynamic():
            model.reshape({i: list(value.shape) for i, value in enumerate(example.values())})
        settings: dict[str, object] = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1}
        if in_fp32:  # Left alone it computes floats in bfloat16 where the CPU has that.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        self.request = core.compile_model(model, "CPU", settings).create_infer_request()

    def answer(self, inputs: Inputs) -> list[Array]:
        self.request.reset_state()
        return list(self.request.infer(list(inputs.values())).to_tuple())

    def time(self, inputs: Inputs) -> float:
        self.request.infer(list(inputs.values()))
        return self.request.latency
