"""Writes a Model as TFLite or Circle, through LiteRT's generated schema classes."""

import re
import struct
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.support.dtypes import NARROW_BITS, Array, type_name
from tests.support.model import Model, Node, Quant, Sparsity, Subgraph, Tensor


def _members(enumeration: type) -> dict[str, int]:
    return {name: code for name, code in vars(enumeration).items() if not name.startswith("_")}


BUILTINS = _members(schema.BuiltinOperator)

# The options tables whose names are not their operators' names.
_SHARED_OPTIONS = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "RandomOptions": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "L2NormOptions": "L2_NORMALIZATION",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
}
_OPTIONS = {
    name.removesuffix("Options").upper(): name
    for name in [*_members(schema.BuiltinOptions), "StableHLOCompositeOptions"]
} | {op.replace("_", ""): name for name, ops in _SHARED_OPTIONS.items() for op in ops.split()}

_ENUMERATIONS = {
    "padding": _members(schema.Padding),
    "fused_activation_function": _members(schema.ActivationFunctionType),
    "weights_format": _members(schema.FullyConnectedOptionsWeightsFormat),
    "kernel_type": _members(schema.LSTMKernelType),
    "combiner": _members(schema.CombinerType),
    "type": _members(schema.LSHProjectionType),
    "mode": _members(schema.MirrorPadMode),
}
_TYPE_CODES = {
    "BYTES" if name == "STRING" else re.sub(r"^FLOAT(?=\d\d)", "FP", name): code
    for name, code in _members(schema.TensorType).items()
} | {"BF16": schema.TensorType.BFLOAT16}

# The lowest version that LiteRT registers, where that is not 1.
_VERSIONS = {"BROADCAST_TO": 2}

# Each one's code, and its option fields with their FlatBuffer types.
_ACTIVATION = {"fused_activation_function": "Int8"}
CIRCLE_OPERATORS = {
    "INSTANCE_NORM": (-2, {"epsilon": "Float32"} | _ACTIVATION),
    "BCQ_FULLY_CONNECTED": (-3, {"weights_hidden_size": "Int32"} | _ACTIVATION),
    "GRU": (-5, _ACTIVATION | {"return_sequences": "Bool", "time_major": "Bool"}),
    "RMS_NORM": (-6, {"epsilon": "Float32"}),
    "ROPE": (-7, {"mode": "Int32"}),
}
_CIRCLE_ENUMERATIONS = _ENUMERATIONS | {"mode": {"GPT_NEOX": 0, "GPT_J": 1}}

# MediaPipe's options are C structs of int32, given here with their sizes.
_STRIDES = ["padding", "stride_w", "stride_h"]
_POOL = [*_STRIDES, "filter_width", "filter_height", "fused_activation_function"]
_RAW_OPTIONS = {
    "Convolution2DTransposeBias": (_STRIDES, 12),
    "MaxPoolingWithArgmax2D": (_POOL, 40),
    "MaxUnpooling2D": (_POOL, 40),
}
_RAW_ENUMERATIONS = _ENUMERATIONS | {"padding": {"SAME": 1, "VALID": 2}}


def _is_type_field(field: str) -> bool:
    return field.endswith(("_type", "_dtype")) and field not in _ENUMERATIONS


def _encode(field: str, value: Any, enumerations: dict[str, dict[str, int]]) -> Any:
    if _is_type_field(field) and not isinstance(value, int):
        return _TYPE_CODES[type_name(value)]
    if field in enumerations and isinstance(value, str):
        return enumerations[field][value]
    return plain(value)


def plain(value: Any) -> Any:
    """The same value with no NumPy in it."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def _set_builtin_options(operator: Any, node: Node) -> None:
    name = _OPTIONS.get(node.op.replace("_", ""))
    options = getattr(schema, f"{name}T")() if name else None
    fields = {_snake_case(field): field for field in vars(options)} if options else {}
    for attribute, value in node.attributes.items():
        if attribute not in fields:
            raise ValueError(f"{node.op} has no option {attribute}, only {list(fields)}")
        setattr(options, fields[attribute], _encode(attribute, value, _ENUMERATIONS))
    if name and hasattr(schema.BuiltinOptions2, name):
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = options
        # LiteRT reads these two without asking whether they are there.
        operator.builtinOptions2.name = node.attributes.get("name", "test.composite")
        operator.builtinOptions2.compositeAttributes = list(flexbuffers.Dumps({}))
    elif name and (node.attributes or node.op != "RESHAPE"):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = options


class _CircleOptions:
    def __init__(self, node: Node) -> None:
        self.fields, self.attributes = CIRCLE_OPERATORS[node.op][1], node.attributes

    def Pack(self, builder: Any) -> Any:
        builder.StartObject(len(self.fields))
        for field, value in self.attributes.items():
            prepend = getattr(builder, f"Prepend{self.fields[field]}Slot")
            prepend(list(self.fields).index(field), _encode(field, value, _CIRCLE_ENUMERATIONS), 0)
        return builder.EndObject()


def _custom_options(node: Node) -> bytes:
    if node.raw_options is not None:
        return node.raw_options
    if node.op in _RAW_OPTIONS:
        fields, size = _RAW_OPTIONS[node.op]
        values = [_encode(f, node.attributes.get(f, 0), _RAW_ENUMERATIONS) for f in fields]
        return struct.pack(f"<{len(values)}i", *values).ljust(size, b"\0")
    return bytes(flexbuffers.Dumps({name: plain(v) for name, v in node.attributes.items()}))


def _stored_bytes(values: Array, dtype: str) -> bytes:
    if dtype == "BYTES":
        ends = np.cumsum([4 * (values.size + 2), *map(len, values.flat)])
        return struct.pack(f"<{values.size + 2}i", values.size, *ends) + b"".join(values.flat)
    if dtype in NARROW_BITS:
        bits = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1, bitorder="little")
        return np.packbits(bits[:, : NARROW_BITS[dtype]], bitorder="little").tobytes()
    return values.tobytes()


def _index_vector(values: Any, sparsity: Sparsity) -> tuple[int, Any]:
    name = f"{np.dtype(sparsity.index_type).name.capitalize()}Vector"
    vector = getattr(schema, f"{name}T")()
    vector.values = np.array(values, sparsity.index_type)
    return getattr(schema.SparseIndexVector, name), vector


def _compress(dense: Array, sparsity: Sparsity) -> tuple[Array, Any]:
    """The stored values of a sparse constant, and its SparsityParameters."""
    parameters = schema.SparsityParametersT()
    parameters.traversalOrder = list(sparsity.order or range(len(sparsity.levels)))
    parameters.blockMap = sorted(sparsity.blocks)
    parameters.dimMetadata = []
    sizes = [sparsity.blocks.get(axis, 1) for axis in range(dense.ndim)]
    split = dense.reshape([n for d, s in zip(dense.shape, sizes, strict=True) for n in (d // s, s)])
    axes = [2 * axis for axis in range(dense.ndim)] + [2 * a + 1 for a in parameters.blockMap]
    axes = [axes[level] for level in parameters.traversalOrder]
    fibres = np.moveaxis(split, axes, range(len(axes))).reshape(1, *(split.shape[a] for a in axes))
    for kind in sparsity.levels:
        level = schema.DimensionMetadataT()
        kept = np.ones(fibres.shape[:2], bool)
        if kind == "s":
            kept = (fibres != 0).any(axis=tuple(range(2, fibres.ndim)))
            segments, indices = [0, *np.cumsum(kept.sum(axis=1))], np.nonzero(kept)[1]
            level.format = schema.DimensionType.SPARSE_CSR
            level.arraySegmentsType, level.arraySegments = _index_vector(segments, sparsity)
            level.arrayIndicesType, level.arrayIndices = _index_vector(indices, sparsity)
        else:
            level.denseSize = fibres.shape[1]
        parameters.dimMetadata.append(level)
        fibres = fibres[kept]
    return fibres, parameters


class _Writer:
    def __init__(self, circle: bool) -> None:
        self.circle = circle
        self.file = schema.ModelT()
        self.file.version = 3
        self.file.buffers, self.file.operatorCodes = [schema.BufferT()], []

    def buffer(self, data: bytes) -> int:
        self.file.buffers.append(schema.BufferT())
        self.file.buffers[-1].data = np.frombuffer(data, np.uint8)
        return len(self.file.buffers) - 1

    def quantisation(self, quant: Quant, shape: Any, tensors: list[Tensor]) -> Any:
        parameters = schema.QuantizationParametersT()
        parameters.quantizedDimension = quant.axis
        if not quant.block:
            parameters.scale, parameters.zeroPoint = quant.scales, quant.zero_points
            return parameters
        details = parameters.details = schema.BlockwiseQuantizationT()
        parameters.detailsType = 3 if self.circle else 2
        details.scales, details.zeroPoints, details.blockSize = len(tensors), -1, quant.block
        scales = quant.scales.astype(np.float16).reshape(shape[0], -1)
        tensors.append(Tensor("FP16", None, scales.shape, f"scales{len(tensors)}", scales))
        return parameters

    def tensor(self, tensor: Tensor, tensors: list[Tensor]) -> Any:
        entry = schema.TensorT()
        entry.name, entry.isVariable = tensor.name, tensor.is_variable
        entry.type = -1 if self.circle and tensor.type == "UINT4" else _TYPE_CODES[tensor.type]
        entry.shape = [] if tensor.shape is None else [int(size) for size in tensor.shape]
        entry.hasRank = tensor.shape is not None
        if tensor.free_axes:
            sizes = enumerate(entry.shape)
            entry.shapeSignature = [-1 if axis in tensor.free_axes else n for axis, n in sizes]
        if tensor.quant:
            entry.quantization = self.quantisation(tensor.quant, entry.shape, tensors)
        if tensor.data is not None:
            values = tensor.data
            if tensor.sparsity:
                values, entry.sparsity = _compress(values, tensor.sparsity)
            entry.buffer = self.buffer(_stored_bytes(values, tensor.type))
        return entry

    def operator(self, node: Node, indices: dict[Tensor | None, int]) -> Any:
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        operator.inputs = [indices[tensor] for tensor in node.inputs]
        operator.outputs = [indices[tensor] for tensor in node.outputs]
        operator.intermediates = [indices[tensor] for tensor in node.intermediates] or None
        code.version = node.version or _VERSIONS.get(node.op, 1)
        if node.op in BUILTINS:
            code.builtinCode = BUILTINS[node.op]
            _set_builtin_options(operator, node)
        elif self.circle and node.op in CIRCLE_OPERATORS:
            code.builtinCode = CIRCLE_OPERATORS[node.op][0]
            operator.builtinOptionsType = 256 + code.builtinCode
            operator.builtinOptions = _CircleOptions(node)
        else:
            code.builtinCode, code.customCode = BUILTINS["CUSTOM"], node.op
            operator.customOptions = np.frombuffer(_custom_options(node), np.uint8)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.file.operatorCodes)
        self.file.operatorCodes.append(code)
        return operator

    def subgraph(self, subgraph: Subgraph) -> Any:
        entry = schema.SubGraphT()
        tensors = list(subgraph.tensors)  # Grows by the scales of blocks.
        entry.tensors = [self.tensor(tensor, tensors) for tensor in tensors]
        indices: dict[Tensor | None, int] = {None: -1}
        indices.update((tensor, index) for index, tensor in enumerate(tensors))
        entry.inputs = [indices[tensor] for tensor in subgraph.inputs]
        entry.outputs = [indices[tensor] for tensor in subgraph.outputs]
        entry.operators = [self.operator(node, indices) for node in subgraph.nodes]
        return entry


def _tensor_maps(names: Any, indices: list[int]) -> list[Any]:
    maps = []
    for name, index in sorted(zip(names, indices, strict=True)):  # As the converter orders them.
        maps.append(schema.TensorMapT())
        maps[-1].name, maps[-1].tensorIndex = name, index
    return maps


def to_schema(model: Model, circle: bool = False) -> Any:
    """A schema.ModelT, which a test may bend before it calls `serialise`."""
    writer = _Writer(circle)
    file = writer.file
    file.subgraphs = [writer.subgraph(subgraph) for subgraph in model.subgraphs]
    file.signatureDefs, file.metadata = [], []
    for signature in model.signatures:
        entry, subgraph = schema.SignatureDefT(), file.subgraphs[signature.subgraph.index]
        entry.signatureKey, entry.subgraphIndex = signature.name, signature.subgraph.index
        entry.inputs = _tensor_maps(signature.inputs, subgraph.inputs)
        entry.outputs = _tensor_maps(signature.outputs, subgraph.outputs)
        file.signatureDefs.append(entry)
    for name, data in model.metadata.items():
        file.metadata.append(schema.MetadataT())
        file.metadata[-1].name, file.metadata[-1].buffer = name, writer.buffer(data)
    return file


def serialise(file: Any, identifier: bytes = b"TFL3") -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(file.Pack(builder), file_identifier=identifier)
    return bytes(builder.Output())
