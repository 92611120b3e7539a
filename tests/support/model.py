"""One description of a model, which can be saved in each of the formats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tests.support.dtypes import Array, DType, as_array, type_name


@dataclass(frozen=True)
class Quant:
    """real = scale * (stored - zero_point).

    A list of scales runs along `axis` or, given `block`, over runs of that many elements. TFLite
    stores the scales of blocks as FP16.
    """

    scale: Any
    zero_point: Any = 0
    axis: int = 0
    block: int = 0

    @property
    def scales(self) -> Array:
        return np.ravel(self.scale).astype(np.float32)

    @property
    def zero_points(self) -> Array:
        return np.broadcast_to(np.ravel(self.zero_point), self.scales.shape).astype(np.int64)


@dataclass(frozen=True)
class Sparsity:
    """How a constant is stored.

    `levels` has a "d" (dense) or "s" (sparse) for each axis and then for each block axis, in the
    order of traversal. `blocks` maps an axis to the size of its blocks.
    """

    levels: str
    blocks: Mapping[int, int] = field(default_factory=dict)
    order: Sequence[int] | None = None
    index_type: DType = np.int32


@dataclass(eq=False)
class Tensor:
    """Given in a node's `outputs` or `intermediates`, it declares one: Tensor("INT8", quant)."""

    dtype: DType
    quant: Quant | None = None
    shape: Sequence[int] | None = None
    name: str | None = None
    data: Array | None = None  # Of a constant.
    example: Array | None = None  # Of an input: what a Case sends unless told otherwise.
    free_axes: Sequence[int] = ()
    is_variable: bool = False
    sparsity: Sparsity | None = None

    @property
    def type(self) -> str:
        return type_name(self.dtype)


# None leaves an optional input out; arrays, lists and numbers become constants.
Operand = Tensor | npt.ArrayLike | None


@dataclass
class Node:
    op: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    intermediates: list[Tensor]
    raw_options: bytes | None
    version: int | None


class Subgraph:
    def __init__(self, index: int) -> None:
        self.index = index  # For attributes such as `body_subgraph_index`.
        self.tensors: list[Tensor] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.nodes: list[Node] = []

    def add(self, tensor: Tensor) -> Tensor:
        if tensor.name is None:
            tensor.name = f"t{len(self.tensors)}"
        self.tensors.append(tensor)
        return tensor

    def input(
        self,
        example: npt.ArrayLike | None = None,
        quant: Quant | None = None,
        *,
        shape: Sequence[int] = (),
        dtype: DType | None = None,
        free_axes: Sequence[int] = (),
        name: str | None = None,
    ) -> Tensor:
        """An input like `example`, or else of `shape` and `dtype`."""
        tensor = Tensor("FP32" if dtype is None else dtype, quant, shape, name, free_axes=free_axes)
        if example is not None:
            tensor.example = as_array(example, dtype)
            tensor.dtype, tensor.shape = tensor.example.dtype, tensor.example.shape
        self.inputs.append(tensor)
        return self.add(tensor)

    def constant(
        self,
        values: npt.ArrayLike,
        quant: Quant | None = None,
        *,
        dtype: DType | None = None,
        sparsity: Sparsity | None = None,
        name: str | None = None,
    ) -> Tensor:
        """`dtype` may also be "INT4", "UINT4" or "INT2". With `sparsity`, give dense values."""
        data = as_array(values, dtype)
        dtype = data.dtype if dtype is None else dtype
        return self.add(Tensor(dtype, quant, data.shape, name, data, sparsity=sparsity))

    def variable(
        self,
        shape: Sequence[int],
        dtype: DType = "FP32",
        quant: Quant | None = None,
        *,
        name: str | None = None,
    ) -> Tensor:
        """Recurrent state, which starts as real zero."""
        return self.add(Tensor(dtype, quant, shape, name, is_variable=True))

    def node(
        self,
        op: str,
        /,
        *inputs: Operand,
        outputs: int | Sequence[Tensor | DType],
        intermediates: Sequence[Tensor] = (),
        raw_options: bytes | None = None,
        op_version: int | None = None,
        **attributes: Any,
    ) -> list[Tensor]:
        """Adds an operator with any number of outputs.

        `outputs` lists declarations or types, or counts outputs that are like the first input. An
        `op` that is no builtin is a custom operator, whose attributes become its options.
        """
        operands = [self._operand(operand) for operand in inputs]
        if isinstance(outputs, int):
            outputs = [_like(operands) for _ in range(outputs)]
        results = [self.add(o if isinstance(o, Tensor) else Tensor(o)) for o in outputs]
        inner = [self.add(tensor) for tensor in intermediates]
        self.nodes.append(Node(op, operands, results, attributes, inner, raw_options, op_version))
        return results

    def op(
        self,
        op: str,
        /,
        *inputs: Operand,
        dtype: DType | None = None,
        quant: Quant | None = None,
        output_shape: Sequence[int] | None = None,
        output_name: str | None = None,
        **options: Any,
    ) -> Tensor:
        """Adds an operator with one output; `options` are as for `node`.

        The output has the first input's type and quantisation, unless `dtype` or `quant` is given.
        """
        operands = [self._operand(operand) for operand in inputs]
        output = _like(operands) if dtype is None else Tensor(dtype)
        output.quant = quant or output.quant
        output.shape, output.name = output_shape, output_name
        return self.node(op, *operands, outputs=[output], **options)[0]

    def output(self, *tensors: Tensor) -> None:
        self.outputs.extend(tensors)

    def _operand(self, operand: Operand) -> Tensor | None:
        return operand if operand is None or isinstance(operand, Tensor) else self.constant(operand)


def _like(operands: Sequence[Tensor | None]) -> Tensor:
    first = operands[0] if operands else None
    if first is None:
        raise ValueError("an operator with no first input needs its output's type")
    return Tensor(first.dtype, first.quant)


@dataclass
class Signature:
    name: str
    subgraph: Subgraph
    inputs: Sequence[str]
    outputs: Sequence[str]


class Model(Subgraph):
    """Subgraph 0, and the owner of the others."""

    def __init__(self, suffix: str | None = None) -> None:
        """With ".json", it is served as a graph file, for attributes that TFLite lacks."""
        super().__init__(0)
        self._suffix = suffix
        self.subgraphs: list[Subgraph] = [self]
        self.signatures: list[Signature] = []
        self.metadata: dict[str, bytes] = {}

    def subgraph(self) -> Subgraph:
        self.subgraphs.append(Subgraph(len(self.subgraphs)))
        return self.subgraphs[-1]

    def signature(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        subgraph: Subgraph | None = None,
    ) -> None:
        """An entry point, with names for the subgraph's inputs and outputs in their order."""
        self.signatures.append(Signature(name, subgraph or self, inputs, outputs))

    def entry(self, signature: str | None) -> Subgraph:
        if signature is None:
            return self
        return next(entry.subgraph for entry in self.signatures if entry.name == signature)

    @property
    def suffix(self) -> str:
        """As given, or else that of the FlatBuffer format that has the model's operators."""
        from tests.support.tflite import CIRCLE_OPERATORS

        if self._suffix:
            return self._suffix
        nodes = (node for subgraph in self.subgraphs for node in subgraph.nodes)
        return ".circle" if any(node.op in CIRCLE_OPERATORS for node in nodes) else ".tflite"

    def tflite(self) -> bytes:
        from tests.support.tflite import serialise, to_schema

        return serialise(to_schema(self))

    def circle(self) -> bytes:
        from tests.support.tflite import serialise, to_schema

        return serialise(to_schema(self, circle=True), b"CIR0")

    def save(self, path: Path) -> Path:
        """Writes the format that the suffix names."""
        from tests.support import graph_file

        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json":
            graph_file.write(self, path)
        else:
            path.write_bytes(self.circle() if path.suffix == ".circle" else self.tflite())
        return path

    def __str__(self) -> str:
        def describe(tensor: Tensor | None) -> str:
            if tensor is None:
                return "-"
            text = tensor.type + ("" if tensor.shape is None else str(list(tensor.shape)))
            if tensor.quant and tensor.quant.scales.size == 1:
                text += f"*{tensor.quant.scales[0]:.4g}@{tensor.quant.zero_points[0]}"
            if tensor.data is not None:
                text += f"={tensor.data.tolist()}" if tensor.data.size <= 8 else "=..."
            return text

        return "; ".join(
            f"{node.op}({', '.join(map(describe, node.inputs))}) {node.attributes}"
            f" -> {', '.join(map(describe, node.outputs))}"
            for node in self.nodes
        )
