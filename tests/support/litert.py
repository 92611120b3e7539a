"""LiteRT as an oracle. It runs in a child process, because its kernels abort on what they lack."""

import faulthandler
import multiprocessing
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.dtypes import Array, as_array
from tests.support.model import Model

RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}


class LiteRTError(Exception):
    """LiteRT refused the model or its inputs, or crashed."""


@dataclass
class Job:
    content: bytes
    inputs: Sequence[Array]
    kernels: str = "reference"
    signature: str | None = None


def _load(job: Job) -> Any:
    def interpreter(kernels: str) -> Any:
        return Interpreter(
            model_content=job.content,
            num_threads=1,
            experimental_op_resolver_type=RESOLVERS[kernels],
        )

    try:
        return interpreter(job.kernels)
    except ValueError as error:
        # Some operators have one kernel, which only the optimised resolver lists.
        if job.kernels != "reference" or "Didn't find op" not in str(error):
            raise
        return interpreter("optimised")


def _run(job: Job) -> list[Array]:
    loaded = _load(job)
    wrapper = loaded._interpreter  # The public class reaches only subgraph 0 by position.
    subgraph = wrapper.GetSubgraphIndexFromSignature(job.signature) if job.signature else 0
    inputs, outputs = wrapper.InputIndices(), wrapper.OutputIndices()
    if subgraph:
        from ai_edge_litert.schema_py_generated import Model as File

        entry = File.GetRootAs(job.content).Subgraphs(subgraph)
        inputs = [entry.Inputs(i) for i in range(entry.InputsLength())]
        outputs = [entry.Outputs(i) for i in range(entry.OutputsLength())]
    for index, value in zip(inputs, job.inputs, strict=True):
        if tuple(wrapper.TensorSize(index, subgraph)) != value.shape:
            wrapper.ResizeInputTensor(index, np.array(value.shape, np.int32), False, subgraph)
    wrapper.AllocateTensors(subgraph)
    for index, value in zip(inputs, job.inputs, strict=True):
        if value.size:
            wrapper.SetTensor(index, value, subgraph)
    wrapper.Invoke(subgraph)

    def output(index: int) -> Array:
        shape = wrapper.TensorSize(index, subgraph)
        if 0 in shape:
            return as_array(np.zeros(shape, wrapper.TensorType(index, subgraph)))
        return as_array(wrapper.GetTensor(index, subgraph))

    return [output(index) for index in outputs]


def _work(jobs: Sequence[Job], results: Connection) -> None:
    faulthandler.disable()
    for job in jobs:
        try:
            results.send(_run(job))
        except (RuntimeError, ValueError) as error:
            results.send(LiteRTError(str(error)))


def run_all(jobs: Sequence[Job]) -> list[list[Array] | LiteRTError]:
    results: list[list[Array] | LiteRTError] = []
    context = multiprocessing.get_context("fork")
    while len(results) < len(jobs):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(jobs[len(results) :], writer))
        child.start()
        writer.close()
        with reader:
            try:
                while len(results) < len(jobs):
                    results.append(reader.recv())
            except EOFError:
                results.append(LiteRTError("LiteRT crashed"))
        child.join()
    return results


def examples(model: Model, signature: str | None = None) -> list[Array]:
    values = [tensor.example for tensor in model.entry(signature).inputs]
    if any(value is None for value in values):
        raise ValueError("an input was declared with no example, so the inputs must be given")
    return [value for value in values if value is not None]


def run_litert(
    model: Model | Path,
    inputs: Sequence[Array] | None = None,
    kernels: str = "reference",
    signature: str | None = None,
) -> list[Array]:
    """One run from the initial state. `kernels` is a key of RESOLVERS."""
    if isinstance(model, Model):
        content, inputs = model.tflite(), examples(model, signature) if inputs is None else inputs
    else:
        content = model.read_bytes()
    (result,) = run_all([Job(content, [as_array(x) for x in inputs or []], kernels, signature)])
    if isinstance(result, LiteRTError):
        raise result
    return result
