"""The ONNX reader: how tensors are stored, nested graphs, functions, and files that are wrong."""

import contextlib
import copy
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests import support
from tests.support import Array, Server, random_tensor, refusal
from tests.support.dtypes import NUMPY_TYPES
from tests.support.onnx_graphs import Graph
from tests.support.oracle import difference


def dense(rng: np.random.Generator, inputs: int = 4, outputs: int = 300) -> Graph:
    g = Graph()
    y = g.op(
        "MatMul", g.input(random_tensor(rng, [2, inputs])), random_tensor(rng, [inputs, outputs])
    )
    return g.output(g.op("Add", y, random_tensor(rng, [outputs])))


def assert_agrees(
    server: Server, name: str, graph: Graph, feed: dict[str, Array] | None = None
) -> None:
    answers = server.infer(name, feed or graph.feed)
    for ours, theirs in zip(answers, graph.expected(feed), strict=True):
        assert difference(ours, theirs, 1e-5, 1e-6) is None


def test_tensors_in_raw_bytes_and_in_typed_fields(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g, expected = Graph(), []
    g.output(g.input(np.zeros(1, "f4")))
    for dtype in sorted(NUMPY_TYPES.keys() - {"COMPLEX64"}):
        # Names of growing length put the raw bytes at every alignment.
        for padding in range(8):
            value, name = random_tensor(rng, [2, 3], dtype), dtype + "_" * padding
            code = helper.np_dtype_to_tensor_dtype(value.dtype)
            typed = helper.make_tensor(name, code, value.shape, value.flatten())
            g.proto.initializer.append(
                onnx.numpy_helper.from_array(value, name) if padding else typed
            )
            g.output(name)
            expected.append(value)
    answers = serve(g.save(tmp_path / "m.onnx")).infer("m", g.feed)[1:]
    assert [difference(*pair) for pair in zip(answers, expected, strict=True)] == [None] * len(
        expected
    )


def test_four_bit_weights_in_blocks(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph(opset=21)
    values = random_tensor(rng, [7, 3], "INT4").flatten().tolist()
    g.proto.initializer.append(helper.make_tensor("w", TensorProto.INT4, [7, 3], values))
    weights = g.op("DequantizeLinear", "w", random_tensor(rng, [2, 3]), axis=0, block_size=4)
    g.output(g.op("MatMul", g.input(random_tensor(rng, [2, 7])), weights))
    assert_agrees(serve(g.save(tmp_path / "m.onnx")), "m", g)


def save_external(graph: Graph, path: Path, **changes) -> Path:
    path.parent.mkdir(exist_ok=True)
    onnx.save(graph.model(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = dense(rng)
    assert_agrees(serve(save_external(g, tmp_path / "m.onnx")), "m", g)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "missing.data"}, "cannot read missing.data"),
        ({"offset": "5000"}, "expected 1200 from offset 5000"),
        ({"offset": "ten"}, "expected a number"),
        ({"length": "8"}, "it has 8 bytes; expected 1200"),
    ],
)
def test_bad_external_data(
    rng: np.random.Generator, tmp_path: Path, changes: dict[str, str], message: str
) -> None:
    path = save_external(dense(rng), tmp_path / "model" / "m.onnx", **changes)
    (tmp_path / "outside").write_bytes(bytes(10000))
    (path.parent / "link").symlink_to(tmp_path / "outside")
    assert message in refusal(path)


def save_in_cache(graph: Graph, model: Path, inside: str, **changes) -> Path:
    """As Hugging Face keeps it: a snapshot of links, and the files under other names in blobs."""
    folder, blobs = model / "snapshots" / "0123abc" / inside, model / "blobs"
    folder.mkdir(parents=True)
    blobs.mkdir()
    path = save_external(graph, folder / "m.onnx", **changes)
    for name, blob in ("m.onnx", "1a"), ("m.data", "2b"):
        (folder / name).rename(blobs / blob)
        (folder / name).symlink_to(os.path.relpath(blobs / blob, folder))
    return path


@pytest.mark.parametrize("inside", ["", "onnx"])
def test_external_data_in_the_hugging_face_cache(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, inside: str
) -> None:
    g = dense(rng)
    assert_agrees(serve(save_in_cache(g, tmp_path / "models--a--b", inside)), "m", g)


@pytest.mark.parametrize(
    "target", ["models--a--other/blobs/2b", "models--a--b/refs/2b", "models--a--b/blobs2/2b"]
)
def test_other_links_in_the_cache_are_refused(
    rng: np.random.Generator, tmp_path: Path, target: str
) -> None:
    path = save_in_cache(dense(rng), tmp_path / "models--a--b", "onnx")
    blob, elsewhere = tmp_path / "models--a--b/blobs/2b", tmp_path / target
    elsewhere.parent.mkdir(parents=True)
    blob.rename(elsewhere)
    blob.symlink_to(elsewhere)
    assert "m.data lies outside the model's folder" in refusal(path)


def test_blobs_are_reached_only_by_links_in_a_snapshot(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    path = save_in_cache(dense(rng), tmp_path / "named", "", location="../../blobs/2b")
    assert "outside the model's folder" in refusal(path)
    save_in_cache(dense(rng), tmp_path / "moved", "")
    (tmp_path / "moved/snapshots").rename(tmp_path / "moved/copies")
    assert "outside the model's folder" in refusal(tmp_path / "moved/copies/0123abc/m.onnx")


def shuffle(rng: np.random.Generator, nodes: Any) -> None:
    shuffled = [copy.deepcopy(nodes[i]) for i in rng.permutation(len(nodes))]
    del nodes[:]
    nodes.extend(shuffled)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shuffle(rng, attribute.g.node)


def test_nodes_in_any_order(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g, body, yes, no = Graph(), Graph(prefix="b"), Graph(prefix="y"), Graph(prefix="n")
    steps = [("Exp", ["x"], ["t"]), ("Neg", ["t"], ["u"]), ("Add", ["t", "x"], ["w"])]
    steps.append(("Mul", ["u", "w"], ["y"]))
    g.functions.append(function("F", [helper.make_node(*step) for step in steps]))
    x = g.input(random_tensor(rng, [2, 4], low=-1, high=1))
    # Only the innermost graphs read these two.
    far, other = g.op("F", g.op("Tanh", x), domain="local"), g.op("Cos", g.op("Abs", x))
    turn, goes_on, state = (body.input(v) for v in (np.array(0), np.array(True), g.feed[x]))
    near = body.op("Sin", state)
    yes.output(yes.op("Add", yes.op("Neg", far), near), dtype="f4")
    no.output(no.op("Identity", other), dtype="f4")
    chosen = body.op("If", body.op("Equal", turn, 1), then_branch=yes.proto, else_branch=no.proto)
    body.output(body.op("Identity", goes_on), dtype="?")
    body.output(body.op("Add", chosen, state), dtype="f4")
    g.output(g.op("Neg", g.op("Loop", 3, True, x, body=body.proto)))
    (expected,) = g.expected()
    for i in range(20):
        shuffle(rng, g.proto.node)
        shuffle(rng, g.functions[0].node)
        g.save(tmp_path / f"m{i}.onnx")
    server = serve(tmp_path)
    for i in range(20):
        assert difference(server.infer(f"m{i}", g.feed)[0], expected, 1e-5, 1e-5) is None


def test_a_long_chain_written_backwards(serve: Callable[..., Server], tmp_path: Path) -> None:
    g = Graph()
    x = g.input(np.float32([1, -2]))
    names = [x, *(f"t{i}" for i in range(100_000))]
    g.proto.node.append(helper.make_node("Neg", names[-1:], ["y"]))
    for before, after in reversed(list(itertools.pairwise(names))):
        g.proto.node.add(op_type="Identity", input=[before], output=[after])
    (answer,) = serve(g.output("y").save(tmp_path / "m.onnx")).infer("m", g.feed)
    assert answer.tolist() == [-1, 2]


def test_an_inner_name_that_is_used_again_outside_is_no_circle(
    serve: Callable[..., Server], tmp_path: Path
) -> None:
    g, branch = Graph(), Graph(prefix="b")
    x = g.input(np.float32([1, -2]))
    branch.proto.node.append(helper.make_node("Neg", [x], ["t"]))
    branch.output(branch.op("Add", "t", "t"), dtype="f4")
    chosen = g.op("If", True, then_branch=branch.proto, else_branch=branch.proto)
    g.proto.node.append(helper.make_node("Relu", [chosen], ["t"]))
    (answer,) = serve(g.output("t").save(tmp_path / "m.onnx")).infer("m", g.feed)
    assert answer.tolist() == [0, 4]


def test_a_circle_is_refused_by_name(tmp_path: Path) -> None:
    plain = one_node("Add", "v3")
    plain.op("Neg", "v2")
    branch = Graph(prefix="b")
    branch.output(branch.op("Neg", "v3"), dtype="f4")
    nested = one_node("If", then_branch=branch.proto, else_branch=branch.proto)
    nested.op("Neg", "v2")
    for g in plain, nested, one_node("Add", "v2"):
        assert "a circle: 'v2' depends on itself" in refusal(g.save(tmp_path / "m.onnx"))


def test_nested_graphs_read_outer_values(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g, body, yes, no = Graph(), Graph(prefix="b"), Graph(prefix="y"), Graph(prefix="n")
    x, turns = g.input(random_tensor(rng, [2, 4])), g.input(np.array(5))
    weights, twice = g.constant(random_tensor(rng, [4, 4])), g.op("Add", x, x)
    turn, _, state = (body.input(v) for v in (np.array(0), np.array(True), np.zeros((2, 4), "f4")))
    yes.output(yes.op("MatMul", state, weights), dtype="f4")
    no.output(no.op("Sub", twice, x), dtype="f4")
    is_even = body.op("Equal", body.op("Mod", turn, 2), 0)
    state = body.op("If", is_even, then_branch=yes.proto, else_branch=no.proto)
    body.output(body.op("Less", turn, 6), dtype="?")
    body.output(state, body.op("ReduceSum", state, keepdims=0), dtype="f4")
    g.output(*g.ops(2, "Loop", turns, True, x, body=body.proto))
    server = serve(g.save(tmp_path / "m.onnx"), "--max-loop-iterations", 20)
    for count in 0, 1, 5, 100:
        assert_agrees(server, "m", g, g.feed | {turns: np.array(count)})


def test_scan_along_other_axes(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g, body = Graph(), Graph(prefix="b")
    total = body.op("Add", body.input(np.zeros((2, 3), "f4")), body.input(np.zeros((2, 3), "f4")))
    body.output(total, body.op("Neg", total), dtype="f4")
    inputs = g.input(random_tensor(rng, [2, 3])), g.input(random_tensor(rng, [2, 3, 5]))
    how = {"scan_input_axes": [-1], "scan_input_directions": [1], "scan_output_axes": [1]}
    g.output(*g.ops(2, "Scan", *inputs, body=body.proto, num_scan_inputs=1, **how))
    assert_agrees(serve(g.save(tmp_path / "m.onnx")), "m", g)


def test_a_loop_without_end_is_stopped(serve: Callable[..., Server], tmp_path: Path) -> None:
    g, body = Graph(), Graph(prefix="b")
    _, goes_on, x = (body.input(v) for v in (np.array(0), np.array(True), np.zeros(2, "f4")))
    body.output(goes_on, x, x)
    g.output(*g.ops(2, "Loop", "", "", g.input(np.zeros(2, "f4")), body=body.proto))
    server = serve(g.save(tmp_path / "m.onnx"), "--max-loop-iterations", 100)
    with pytest.raises(support.RequestError, match="limit of 100 loop iterations"):
        server.infer("m", g.feed)


def function(name: str, nodes: list[onnx.NodeProto], **options) -> onnx.FunctionProto:
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["x"], ["y"], nodes, imports, **options)


def test_functions_are_inlined(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    leaky = helper.make_node("LeakyRelu", ["t"], ["y"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    weights = onnx.numpy_helper.from_array(random_tensor(rng, [3, 3]))
    nodes = [
        helper.make_node("Constant", [], ["w"], value=weights),
        helper.make_node("MatMul", ["x", "w"], ["t"]),
        leaky,
    ]
    g.functions.append(
        function("Layer", nodes, attribute_protos=[helper.make_attribute("alpha", 0.5)])
    )
    y = g.op("Layer", g.input(random_tensor(rng, [4, 3])), domain="local", alpha=0.25)
    g.output(g.op("Layer", y, domain="local"))
    assert_agrees(serve(g.save(tmp_path / "m.onnx")), "m", g)


def test_random_numbers(serve: Callable[..., Server], tmp_path: Path) -> None:
    g = Graph()
    x = g.input(np.zeros(20000, "f4"))
    g.output(g.op("RandomNormalLike", x, mean=3.0, scale=2.0), g.op("RandomNormal", shape=[20000]))
    g.output(g.op("RandomUniformLike", x, low=2.0, high=8.0), g.op("RandomUniform", shape=[20000]))
    moments = [(y.mean(), y.std()) for y in serve(g.save(tmp_path / "m.onnx")).infer("m", g.feed)]
    assert np.allclose(moments, [(3, 2), (0, 1), (5, 3**0.5), (0.5, 12**-0.5)], atol=0.1)


def one_node(op: str, *inputs, opset: int = 17, **attributes) -> Graph:
    g = Graph(opset)
    return g.output(g.op(op, g.input(np.zeros((1, 1, 4, 4), "f4")), *inputs, **attributes))


def calling(functions: list[onnx.FunctionProto]) -> Graph:
    g = one_node("F0", domain="local")
    g.functions = functions
    return g


def call(name: str, x: str, y: str) -> onnx.NodeProto:
    return helper.make_node(name, [x], [y], domain="local")


def field(number: int, contents: bytes) -> bytes:
    size, length = len(contents), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def nested_deeply() -> bytes:
    graph = b""
    for _ in range(3000):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    return b"\x08\x08" + field(7, graph) + field(8, b"\x10\x11")


def test_refusals(serve: Callable[..., Server], tmp_path: Path) -> None:
    unknown = one_node("ImageDecoder")
    unknown.op("Frobnicate", "v1", domain="acme")
    doubling = [
        function(f"F{i}", [call(f"F{i + 1}", "x", "t"), call(f"F{i + 1}", "t", "y")])
        for i in range(28)
    ]
    doubling.append(
        function("F28", [helper.make_node("Identity", ["x"], ["y"], doc_string="." * 9999)])
    )
    short = one_node("Add", np.zeros(4, "f4"))
    short.proto.initializer[0].raw_data = bytes(15)
    sequence = one_node("Relu")
    sequence.proto.input[0].type.sequence_type.elem_type.tensor_type.elem_type = 1
    narrow = one_node("QuantizeLinear", 0.5, "zero", opset=21)
    narrow.proto.initializer.append(helper.make_tensor("zero", TensorProto.INT4, [], [0]))
    two = one_node("MatMul", np.zeros((4, 4), "f4"))
    two.proto.node[0].output.append("second")
    files = {
        "needed for output 1": two,
        "only constants may have fewer than 8 bits": narrow,
        "operator ImageDecoder, operator acme.Frobnicate": unknown,
        "opset 99; expected up to": one_node("Relu", opset=99),
        "Relu for 'v2': nothing before it sets 'ghost'": one_node("Relu", "ghost"),
        "does not support type FLOAT8E5M2": one_node("Cast", to=TensorProto.FLOAT8E5M2),
        "attribute 'strides': expected 2": one_node("MaxPool", kernel_shape=[2, 2], strides=[0, 1]),
        "Gather for 'v2': it lacks an input": one_node("Gather"),
        "training mode": one_node("Dropout", 0.5, True),
        "it has 15 bytes; expected 16": short,
        "sequence, map or optional": sequence,
        "functions nest more than 32 deep": calling([function("F0", [call("F0", "x", "y")])]),
        "nest more than 32 deep": nested_deeply(),
        "functions expand to over": calling(doubling),
        "damaged or cut short": one_node("Relu").serialised()[:-9],
    }
    for i, file in enumerate(files.values()):
        (tmp_path / f"m{i}.onnx").write_bytes(
            file if isinstance(file, bytes) else file.serialised()
        )
    one_node("Relu").save(tmp_path / "sound.onnx")
    index = serve(tmp_path, wait_for="/v2/models/sound/ready").settled_index(len(files) + 1)
    for i, message in enumerate(files):
        assert message in index[f"m{i}"]["reason"]


def test_damaged_files_never_end_the_server(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    x = g.op(
        "Conv", g.input(np.ones((1, 2, 4, 4), "f4")), np.ones((2, 2, 1, 1), "f4"), pads=[1] * 4
    )
    x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, 0.5), 0.5)
    x = g.op("Resize", g.op("Slice", x, [1], [5], [2]), "", [1.0, 1.0, 2.0, 1.5], mode="cubic")
    sound = g.output(g.op("Softmax", g.op("Transpose", x, perm=[0, 2, 1, 3]))).serialised()
    (tmp_path / "sound.onnx").write_bytes(sound)
    for i in range(400):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[rng.integers(len(sound))] ^= np.uint8(1 << rng.integers(8))
        damaged.tofile(tmp_path / f"m{i}.onnx")
    server = serve(tmp_path, "--max-run-memory", "16M", wait_for="/v2/models/sound/ready")
    states = [model["state"] for model in server.settled_index(401).values()]
    assert min(states.count("READY"), states.count("UNAVAILABLE")) > 40
    for i in range(400):
        with contextlib.suppress(support.RequestError):
            server.infer(f"m{i}", g.feed)
    assert_agrees(server, "sound", g)


def test_loading_takes_about_twice_the_file(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 256, 3, 3]))
    for _ in range(8):
        x = g.op("Conv", x, random_tensor(rng, [256, 256, 3, 3]), pads=[1] * 4)
        x = g.op("BatchNormalization", x, *np.ones((4, 256), "f4"))
        x = g.op(
            "Reshape",
            g.op("MatMul", g.op("Flatten", x), random_tensor(rng, [2304, 256])),
            [1, 256, 1, 1],
        )
        x = g.op("Expand", x, [1, 256, 3, 3])
    path = g.output(x).save(tmp_path / "large.onnx")

    def peak(model: Path) -> int:
        process = Path(f"/proc/{serve(model).process.pid}")
        if "libasan" in (process / "maps").read_text():
            pytest.skip("the sanitizer holds on to freed memory")
        return int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]) * 1024

    assert peak(path) - peak(dense(rng).save(tmp_path / "small.onnx")) < 2.2 * path.stat().st_size
