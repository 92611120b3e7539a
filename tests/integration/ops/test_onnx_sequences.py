"""Sequences and optionals inside graphs, against ONNX Runtime."""

import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.integration.ops.single import applied
from tests.support import (
    Case,
    Model,
    RequestError,
    Server,
    check,
    covers,
    random_tensor,
    refusal,
    request_error,
    strings,
)
from tests.support.dtypes import NUMPY_TYPES, Array
from tests.support.onnx_agreement import assert_all_agree
from tests.support.onnx_graphs import Graph, steps_of

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
LIST = helper.make_sequence_type_proto(FLOATS)


def loop_body(*carried: object) -> tuple[Graph, list[str]]:
    """With the turn, the condition and the carried values; it has passed the condition on."""
    body = Graph(prefix="body")
    names = [body.input(np.array(0)), body.input(np.array(True))]
    for i, kind in enumerate(carried):
        names.append(f"carried{i}")
        body.proto.input.append(helper.make_value_info(names[-1], kind))
    return body.output(body.op("Identity", names[1])), names


def edited(x: Array, sent: bool, split: object, keeps_axis: int) -> Graph:
    """With `sent`, the positions come with the request and the items cannot be known."""
    g = Graph()
    whole = g.input(x, free=[1] if sent else [])

    def place(value: int) -> str:
        return g.input(np.array(value)) if sent else g.constant(value)

    parts = g.op("SplitToSequence", whole, split, axis=1, keepdims=keeps_axis)
    parts = g.op("SequenceInsert", parts, g.op("SequenceAt", parts, place(-1)), place(1))
    parts = g.op("SequenceErase", parts, place(-3))
    parts = g.op("SequenceInsert", parts, g.op("SequenceAt", parts, place(0)))
    g.output(g.op("ConcatFromSequence", parts, axis=1), g.op("SequenceLength", parts))
    return g.output(g.op("SequenceAt", g.op("SequenceErase", parts), place(-1)))


def test_editing(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = {}
    for sent in False, True:
        for dtype in "FP32", "FP16", "INT64":
            for i, (split, keeps) in enumerate([("", 0), ("", 1), (2, 1), ([3, 0, 2], 1)]):
                x = random_tensor(rng, [2, 5, 3], dtype)
                graphs[f"m{sent}_{dtype}_{i}"] = edited(x, sent, split, keeps)
    assert_all_agree(graphs, tmp_path)


@covers("SEQUENCE_CONSTRUCT SEQUENCE_SPLIT", list(NUMPY_TYPES), oracle="NumPy")
@covers("SEQUENCE_AT SEQUENCE_JOIN", "BYTES", oracle="NumPy")
def test_every_type(rng: np.random.Generator) -> None:
    cases = []
    for dtype in NUMPY_TYPES:
        x, other = random_tensor(rng, [2, 5, 3], dtype), random_tensor(rng, [4], dtype)
        m = Model(".json")
        whole = m.input(x)
        parts = m.op("SEQUENCE_SPLIT", whole, axis=1, keep_dims=0, dtype="BYTES")
        pair = m.op("SEQUENCE_CONSTRUCT", whole, other, dtype="BYTES")
        m.output(m.op("SEQUENCE_JOIN", parts, axis=-1, new_axis=1, dtype=dtype))
        m.output(m.op("SEQUENCE_AT", pair, -1, dtype=dtype))
        cases.append(Case(m, expected=[x.transpose(0, 2, 1), other]))
    check(cases)


def growing_list(rng: np.random.Generator) -> Graph:
    """Each turn appends a tensor of another shape, and more turns run than plans are kept."""
    g = Graph()
    x = g.input(random_tensor(rng, [100]))
    body, (turn, _, items) = loop_body(LIST)
    head = body.op("Slice", x, [0], body.op("Unsqueeze", turn, [0]))
    items = body.op("SequenceInsert", items, body.op("Cast", body.op("Shape", x), to=1))
    body.output(body.op("SequenceInsert", items, head))
    items = g.op("Loop", g.input(np.array(90)), "", g.op("SequenceEmpty"), body=body.proto)
    return g.output(g.op("ConcatFromSequence", items, axis=0), g.op("SequenceAt", items, 7))


def outer_list_read_in_a_loop(rng: np.random.Generator) -> Graph:
    g = Graph()
    rows = g.op("SplitToSequence", g.input(random_tensor(rng, [4, 3])), keepdims=0)
    body, (turn, _) = loop_body()
    body.output(body.op("Mul", body.op("SequenceAt", rows, turn), 2.0))
    return g.output(g.op("Loop", g.op("SequenceLength", rows), "", body=body.proto))


def mapped(rng: np.random.Generator) -> Graph:
    g = Graph()
    x, gain, shift = (g.input(random_tensor(rng, shape)) for shape in ([6, 2], [2], [1]))
    body = Graph(prefix="body")
    for name in "left", "gain", "right":
        body.proto.input.append(helper.make_value_info(name, FLOATS))
    total = body.op("Add", body.op("Mul", "left", "gain"), body.op("Add", "right", shift))
    for name, kind in (total, 1), (body.op("Shape", "left"), 7):
        body.proto.output.append(helper.make_tensor_value_info(name, kind, None))
    lists = [g.op("SplitToSequence", y, [1, 3, 2]) for y in (x, g.op("Abs", x))]
    sums, shapes = g.ops(2, "SequenceMap", lists[0], gain, lists[1], body=body.proto)
    g.output(g.op("ConcatFromSequence", sums, axis=0))
    return g.output(g.op("ConcatFromSequence", shapes, axis=0, new_axis=1))


def optional(rng: np.random.Generator, is_list: bool, is_given: bool) -> Graph:
    g = Graph(16)
    x = g.input(random_tensor(rng, [3]))
    yes, no, present, absent = (Graph(prefix=name) for name in ("yes", "no", "present", "absent"))
    yes.output(yes.op("Optional", yes.op("SequenceConstruct", x) if is_list else x))
    no.output(no.op("Optional", type=LIST if is_list else FLOATS))
    perhaps = g.op("If", g.input(np.array(is_given)), then_branch=yes.proto, else_branch=no.proto)
    held = present.op("OptionalGetElement", perhaps)
    present.output(present.op("SequenceAt", held, 0) if is_list else held)
    absent.output(absent.op("Neg", x))
    has = g.op("OptionalHasElement", perhaps)
    return g.output(has, g.op("If", has, then_branch=present.proto, else_branch=absent.proto))


def test_loops_maps_and_branches(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = {f.__name__: f(rng) for f in (growing_list, outer_list_read_in_a_loop, mapped)}
    for is_list in False, True:
        graphs |= {f"optional_{is_list}_{x}": optional(rng, is_list, x) for x in (False, True)}
    assert_all_agree(graphs, tmp_path)


def test_known_items_need_no_sequence(rng: np.random.Generator, tmp_path: Path) -> None:
    g = edited(random_tensor(rng, [2, 5, 3]), False, "", 1)
    assert not [op for op in steps_of(g.save(tmp_path / "m.onnx")) if op.startswith("SEQUENCE")]


@pytest.mark.parametrize(
    ("op", "bad"),
    [("SequenceAt", [2, -3]), ("SequenceErase", [2, -3]), ("SequenceInsert", [3, -3])],
)
def test_a_position_out_of_range_fails_the_request(
    serve: Callable[..., Server], tmp_path: Path, op: str, bad: list[int]
) -> None:
    g, x = Graph(), np.float32([1, 2])
    whole, position = g.input(x), g.input(np.array(0))
    y = g.op(op, g.op("SplitToSequence", whole), *[whole] * (op == "SequenceInsert"), position)
    g.output(y if op == "SequenceAt" else g.op("ConcatFromSequence", y, axis=0))
    server = serve(g.save(tmp_path / "m.onnx"))
    for place in bad:
        with pytest.raises(RequestError, match="out of range"):
            server.infer("m", [x, np.array(place)])


def test_a_sequence_cannot_be_an_output(tmp_path: Path) -> None:
    g = Graph()
    g.output(g.op("SplitToSequence", g.input(np.float32([1, 2]))))
    assert "expected a tensor" in refusal(g.save(tmp_path / "m.onnx"))


def test_strings_from_a_request_are_not_trusted_as_tensors() -> None:
    def item(kind: int, size: int, rest: bytes) -> bytes:
        return struct.pack("<10i", kind, 1, size, *[0] * 7) + rest

    text = 15  # The engine's number for BYTES.
    long_string = item(text, 1, struct.pack("<Q", 2**40))
    for given in b"", item(99, 0, b""), item(text, -1, b""), item(text, 9, b"x"), long_string:
        model = applied("SEQUENCE_AT", strings([given]), 0, suffix=".json", dtype="BYTES")
        assert "is not a sequence" in request_error(model)
