"""The TFLite and Circle reader: what real files do, and what damaged ones do."""

import io
import re
import struct
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    Serve,
    Sparsity,
    Tensor,
    check,
    random_tensor,
    refusal,
    strings,
)
from tests.support.oracle import MODES
from tests.support.server import ROOT, tool
from tests.support.tflite import BUILTINS, serialise, to_schema

X = np.arange(6, dtype=np.int64).reshape(2, 3)
ADDEND = np.array([1 << 40, -7, 3])


def adder() -> Model:
    m = Model()
    m.output(m.op("ADD", m.input(X, name="x"), m.constant(ADDEND, name="addend")))
    return m


def bent(change: Callable[[Any], object]) -> bytes:
    file = to_schema(adder())
    change(file)
    return serialise(file)


def assign(target: Any, **fields: Any) -> None:
    for name, value in fields.items():
        assert hasattr(target, name)
        setattr(target, name, value)


def addend(file: Any) -> Any:
    return file.subgraphs[0].tensors[1]


def with_data_after_the_flatbuffer(offset: int) -> bytes:
    """As the converter stores large models."""
    content = bent(lambda file: assign(file.buffers[1], data=None, offset=offset, size=24))
    return content.ljust(offset, b"\0") + ADDEND.tobytes()


def with_zip() -> bytes:
    stream = io.BytesIO(adder().tflite())
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\n")
    return stream.getvalue()


def unused_codes(file: Any) -> None:
    for number, name in (9999, None), (BUILTINS["CUSTOM"], "Nothing"):
        file.operatorCodes.append(schema.OperatorCodeT())
        assign(file.operatorCodes[-1], builtinCode=number, customCode=name)


def subtractor(**code: Any) -> bytes:
    m = Model()
    m.output(m.op("SUB", m.input(X), -ADDEND))
    file = to_schema(m)
    assign(file.operatorCodes[0], **code)
    return serialise(file)


def test_quirks_of_real_files_change_nothing(serve: Serve, tmp_path: Path) -> None:
    damaged_metadata = adder()
    damaged_metadata.metadata["TFLITE_METADATA"] = b"\xff" * 40
    files = {
        "old_code_only": subtractor(builtinCode=0),
        "new_code_only": subtractor(deprecatedBuiltinCode=0),
        "unused_codes": bent(unused_codes),
        "no_options": bent(
            lambda f: assign(f.subgraphs[0].operators[0], builtinOptionsType=0, builtinOptions=None)
        ),
        "no_names": bent(lambda f: [assign(t, name=None) for t in f.subgraphs[0].tensors]),
        "wrong_output_shape": bent(lambda f: assign(f.subgraphs[0].tensors[2], shape=[7])),
        "long_buffer": bent(lambda f: assign(f.buffers[1], data=[*ADDEND.tobytes(), 0, 0])),
        "data_after": with_data_after_the_flatbuffer(1024),
        "misaligned": with_data_after_the_flatbuffer(1027),
        "zip_appended": with_zip(),
        "damaged_metadata": damaged_metadata.tflite(),
        "circle": adder().circle(),
    }
    for name, content in files.items():
        (tmp_path / f"{name}.tflite").write_bytes(content)
    server = serve(tmp_path)
    for name in files:
        np.testing.assert_array_equal(server.infer(name, [X])[0], X + ADDEND, name)


def test_signatures_name_the_ports_in_the_graphs_order(serve: Serve, tmp_path: Path) -> None:
    m = Model()
    a, b = m.input(X, free_axes=[1]), m.input(X, free_axes=[1])
    m.output(m.op("SUB", a, b), m.op("ADD", a, b))
    m.signature("serving_default", ["z", "a"], ["less", "both"])
    other = m.subgraph()
    other.output(other.op("NEG", other.input(X)))
    m.signature("negate", ["n"], ["minus"], other)
    server = serve(m.save(tmp_path / "m.tflite"))
    described = server.metadata("m")
    assert [(p["name"], p["shape"]) for p in described["inputs"]] == [
        ("z", [2, -1]),
        ("a", [2, -1]),
    ]
    assert [p["name"] for p in described["outputs"]] == ["less", "both"]
    less, both = server.infer("m", {"a": X[:, :2], "z": 5 * X[:, :2]})
    assert (less.tolist(), both.tolist()) == ((4 * X[:, :2]).tolist(), (6 * X[:, :2]).tolist())
    np.testing.assert_array_equal(server.infer("m", {"n": X}, signature="negate")[0], -X)


def picking(values: Array, **storage: Any) -> Model:
    """A model that answers with rows of a constant, and so shows how it was read."""
    m = Model()
    rows = m.input(np.arange(len(values), dtype=np.int32))
    table = m.constant(values, **storage)
    if table.sparsity:
        table = m.op("DENSIFY", table)
    m.output(m.op("GATHER", table, rows, dtype=np.asarray(values).dtype, quant=table.quant))
    return m


def test_packed_sparse_and_string_constants(rng: np.random.Generator) -> None:
    layouts = [
        Sparsity("ds"),
        Sparsity("ss", index_type=np.uint8),
        Sparsity("sd", index_type=np.uint16),
        Sparsity("ds", order=[1, 0]),
        Sparsity("dsd", {1: 4}),
        Sparsity("dsdd", {0: 2, 1: 4}),
        Sparsity("ssdd", {0: 3, 1: 2}, order=[1, 0, 3, 2]),
    ]
    cases = []
    for layout in layouts:
        for dtype in "FP32", "FP16", "INT8":
            dense = random_tensor(rng, [6, 8], dtype)
            dense[rng.random(dense.shape) < 0.8] = 0
            cases.append(Case(picking(dense, sparsity=layout), expected=[dense], rtol=0, atol=0))
    for dtype in "INT4", "UINT4", "INT2":
        values = random_tensor(rng, [3, 7], dtype)
        for suffix in ".tflite", ".circle":
            cases.append(Case(picking(values, dtype=dtype), expected=[values], suffix=suffix))
    words = strings(["", "a\0b", "größe"])
    cases.append(Case(picking(words), expected=[words]))
    check(cases, MODES[:1])


def test_circle_reads_a_negative_code_from_the_old_field_alone(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    x = random_tensor(rng, [1, 3, 3, 2])
    m = Model()
    m.output(m.op("INSTANCE_NORM", m.input(x), [2.0, 3.0], [0.5, 0.0], epsilon=0.25))
    file = to_schema(m, circle=True)
    file.operatorCodes[0].builtinCode = 0  # By TFLite's rule, ADD.
    (tmp_path / "m.circle").write_bytes(serialise(file, b"CIR0"))
    expected = (x - x.mean((1, 2))) / np.sqrt(x.var((1, 2)) + 0.25) * [2, 3] + [0.5, 0]
    np.testing.assert_allclose(serve(tmp_path).infer("m", [x])[0], expected, atol=1e-5)


def test_a_circle_loop() -> None:
    m = Model(".circle")
    condition, body = m.subgraph(), m.subgraph()
    condition.output(condition.op("LESS", condition.input(np.int32(0)), 100, dtype="BOOL"))
    body.output(body.op("ADD", body.input(np.int32(0)), 30))
    start = m.input(np.int32(2))
    m.output(m.op("WHILE", start, cond_subgraph_index=1, body_subgraph_index=2))
    check(Case(m, expected=[np.int32(122)]), MODES[:1])


def test_one_refusal_lists_all_that_is_missing() -> None:
    m = Model()
    x = m.input(np.zeros(2, np.float32))
    for op in "STABLEHLO_CBRT", "FlexErf", "Sin", "FlexErf":
        x = m.op(op, x)
    m.output(x, m.op("SOFTMAX", m.input(np.zeros(2, bool))), m.input(shape=[1], dtype="COMPLEX128"))
    message = refusal(m)
    for part in "STABLEHLO_CBRT", "FlexErf", "Sin (custom)", "SOFTMAX on BOOL", "COMPLEX128":
        assert message.count(part) == 1, message


def test_builtins_have_the_schemas_names_and_codes() -> None:
    source = (ROOT / "engine/formats/tflite/builtins.c").read_text()
    names = re.findall(r'"(\w+)"', source.split("builtins[] = {")[1].split("}")[0])
    assert names == sorted(BUILTINS, key=BUILTINS.get)


def quantisation(**fields: Any) -> Any:
    parameters = schema.QuantizationParametersT()
    assign(parameters, **fields)
    return parameters


def custom(options: bytes) -> bytes:
    m = Model()
    x = m.input(np.zeros((1, 1, 4), np.float32))
    m.output(*m.node("TFLite_Detection_PostProcess", x, x, x, outputs=4, raw_options=options))
    return m.tflite()


def stray_sparse_index() -> bytes:
    file = to_schema(picking(np.eye(2, dtype=np.float32), sparsity=Sparsity("ds")))
    file.subgraphs[0].tensors[1].sparsity.dimMetadata[1].arrayIndices.values = [0, 2]
    return serialise(file)


def stray_string() -> bytes:
    file = to_schema(picking(strings(["ab"])))
    file.buffers[1].data = list(struct.pack("<3i", 1, 12, 99) + b"ab")
    return serialise(file)


REFUSALS = {
    "the file is empty": lambda: b"",
    "not a TFLite": lambda: b"hello, world",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "cut short": lambda: adder().tflite()[:200],
    "data lies past": lambda: with_data_after_the_flatbuffer(1024)[:-1],
    "schema version 2": lambda: bent(lambda f: assign(f, version=2)),
    "no graph": lambda: bent(lambda f: assign(f, subgraphs=[])),
    "'addend': its shape, [4], needs 32 bytes": lambda: bent(
        lambda f: assign(addend(f), shape=[4])
    ),
    "'addend': it refers to buffer 9": lambda: bent(lambda f: assign(addend(f), buffer=9)),
    "'addend': it has 9 axes": lambda: bent(lambda f: assign(addend(f), shape=[1] * 9)),
    "negative dimension": lambda: bent(lambda f: assign(addend(f), shape=[-3])),
    "data in an external file": lambda: bent(lambda f: assign(addend(f), externalBuffer=1)),
    "3 scales and 2 zero points": lambda: bent(
        lambda f: assign(addend(f), quantization=quantisation(scale=[1] * 3, zeroPoint=[0] * 2))
    ),
    "operator code 5": lambda: bent(lambda f: assign(f.subgraphs[0].operators[0], opcodeIndex=5)),
    "tensor 77": lambda: bent(lambda f: assign(f.subgraphs[0].operators[0], inputs=[0, 77])),
    "builtin code 999": lambda: bent(lambda f: assign(f.operatorCodes[0], builtinCode=999)),
    "fused_activation_function has the unknown value 9": lambda: bent(
        lambda f: assign(f.subgraphs[0].operators[0].builtinOptions, fusedActivationFunction=9)
    ),
    "not a FlexBuffer map": lambda: custom(b"\x07\x04\x01"),
    "sparse layout does not fit": stray_sparse_index,
    "string 0 lies outside": stray_string,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_file_is_refused_with_the_cause(message: str) -> None:
    assert message in refusal(REFUSALS[message]())


def test_a_small_file_cannot_ask_for_much_memory() -> None:
    file = to_schema(picking(np.eye(2), sparsity=Sparsity("ss")))
    file.subgraphs[0].tensors[1].shape = [46000, 46000]
    assert "limit" in refusal(serialise(file))


def every_feature() -> Model:
    m = Model()
    x = m.input(np.zeros((1, 4), np.float32), free_axes=[0])
    sparse = m.constant(np.eye(4, dtype=np.float32), sparsity=Sparsity("dsdd", {0: 2, 1: 2}))
    blocks = m.constant(np.ones((2, 4)), Quant([1, 2, 3, 4], block=2), dtype="INT4")
    channels = m.constant(np.ones((2, 2), np.int8), Quant([1, 2]))
    for weights in sparse, blocks, channels:
        x = m.op("FULLY_CONNECTED", x, weights, None, fused_activation_function="RELU")
    x = m.op("RESHAPE", x, new_shape=[1, 1, 1, 2], intermediates=[Tensor("INT8", Quant(1))])
    x = m.op("MaxUnpooling2D", x, m.variable([2]), padding="SAME", stride_w=1)
    options = {"num_classes": 2, "y_scale": 0.1, "flag": True, "text": "a", "list": [1, 2.5]}
    m.output(*m.node("TFLite_Detection_PostProcess", x, x, x, outputs=4, **options))
    other = m.subgraph()
    other.output(other.constant(strings(["a", "bc"])), other.constant([True]))
    m.signature("other", [], ["words", "flag"], other)
    return m


@pytest.mark.parametrize("suffix", [".tflite", ".circle"])
def test_any_cut_or_changed_byte_is_survived(suffix: str, tmp_path: Path) -> None:
    path = every_feature().save(tmp_path / f"m{suffix}")
    report = subprocess.check_output([tool("damage_model"), path])
    cuts_accepted, _, changes_refused = map(int, report.split())
    assert cuts_accepted <= 3  # Padding at the end.
    assert changes_refused > path.stat().st_size
