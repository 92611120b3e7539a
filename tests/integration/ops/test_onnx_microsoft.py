"""The operators of the domain com.microsoft, with their options, against ONNX Runtime."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import Array, random_tensor, refusal
from tests.support.onnx_agreement import assert_all_agree
from tests.support.onnx_graphs import Graph

BATCH, LENGTH, PAST, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE
ZERO = np.uint8(120)


class Sent:
    """An operand that the request gives. Other arrays become initializers."""

    def __init__(self, array: Any) -> None:
        self.array = np.asarray(array)


def one(op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Graph:
    g = Graph(21)
    inputs = [g.input(x.array) if isinstance(x, Sent) else x for x in operands]
    return g.output(*g.ops(outputs, op, *inputs, domain="com.microsoft", **attributes))


def numbered(graphs: Sequence[Graph]) -> dict[str, Graph]:
    return {f"{g.proto.node[-1].op_type}_{i}": g for i, g in enumerate(graphs)}


class Draw:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def reals(self, *shape: int, scale: float = 1) -> Array:
        return (self.rng.normal(size=shape) * scale).astype(np.float32)

    def sent(self, *shape: int) -> Sent:
        return Sent(self.reals(*shape))

    def octets(self, *shape: int) -> Array:
        return random_tensor(self.rng, shape, "UINT8")

    def scales(self, *shape: int) -> Array:
        return self.rng.uniform(0.001, 0.003, shape).astype(np.float32)


@pytest.fixture
def draw(rng: np.random.Generator) -> Draw:
    return Draw(rng)


def test_fused_layers(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    for name, values in [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 0.7]),
        ("HardSigmoid", [0.3, 0.4]),
    ]:
        listed = {"activation_params": values} if values else {}
        operands = [draw.sent(2, 3, 6, 5), draw.reals(4, 3, 3, 3), draw.reals(4)]
        for residual in [], [draw.sent(2, 4, 4, 3)]:
            graphs.append(one("FusedConv", *operands, *residual, activation=name, **listed))
    for name, given in [
        ("Relu", {}),
        ("Softsign", {}),
        ("Elu", {"alpha": 0.5}),
        ("Selu", {"alpha": 0.5, "gamma": 2.0}),
        ("ScaledTanh", {"alpha": 0.5, "beta": 2.0}),
        ("ParametricSoftplus", {"alpha": 0.5, "beta": 2.0}),
    ]:
        how = {f"activation_{key}": value for key, value in given.items()}
        operands = [draw.sent(3, 4), draw.reals(5, 4), draw.reals(5)]
        graphs.append(one("FusedGemm", *operands, activation=name, transB=1, alpha=0.7, **how))
    for flags in itertools.product([0, 1], repeat=4):
        how = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        operands = [draw.sent(3, 3, 3, 3), draw.sent(3, 3, 3, 3)]
        graphs.append(one("FusedMatMul", *operands, alpha=0.3, **how))
    graphs += [
        one("FusedMatMul", draw.sent(2, 3, 4), draw.reals(5, 4), transB=1),
        one("FusedMatMul", draw.sent(4), draw.sent(4, 5), transA=1),
        one("CDist", draw.sent(3, 4), draw.reals(5, 4), metric="euclidean"),
        one("CDist", draw.sent(3, 4), draw.reals(5, 4), metric="sqeuclidean"),
        one("ExpandDims", draw.sent(3, 4), np.int32(-1)),
        one("Trilu", draw.sent(3, 4), upper=0),
        one("GatherND", draw.sent(3, 4), [[2, 1]]),
        one("GridSample", draw.sent(1, 2, 3, 4), draw.reals(1, 2, 2, 2), mode="bilinear"),
    ]
    assert_all_agree(numbered(graphs), tmp_path)


def test_norms_and_embeddings(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    for op, vectors in ("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2):
        for count in 1, vectors:
            g = one(op, draw.sent(2, 3, 8), draw.sent(3, 8), *draw.reals(count, 8), outputs=4)
            g.proto.node[0].output[1:3] = ["", ""]
            del g.proto.output[1:3]
            graphs.append(g)
    ids, segments, positions = (Sent(np.int32(draw.rng.integers(0, n, (2, 4)))) for n in (9, 2, 6))
    mask = Sent(np.int32([[1, 1, 1, 0], [1, 1, 0, 0]]))
    tables, vectors = [draw.reals(n, 8) for n in (9, 6, 2)], draw.reals(2, 8)
    embed = "EmbedLayerNormalization"
    stored = [draw.octets(*x.shape) for x in [*tables, *vectors]]
    graphs += [
        one(embed, ids, segments, *tables, *vectors, mask, outputs=2),
        one(embed, ids, "", *tables[:2], "", *vectors, outputs=2),
        one(embed, ids, segments, *tables, *vectors, mask, positions, outputs=3),
        one("Q" + embed, ids, segments, *stored, mask, *draw.scales(5), *[ZERO] * 5, outputs=2),
    ]
    assert_all_agree(numbered(graphs), tmp_path)


def masks(keys: int) -> list[Any]:
    """None, lengths, ends and starts, one flag for each key, and one for each query too."""
    flags = np.int32(np.arange(BATCH * LENGTH * keys).reshape(BATCH, LENGTH, keys) % 3 != 1)
    given = [np.int32([keys, 2]), np.int32([keys, 4, 1, 0]), flags[:, 0], flags]
    return ["", *map(Sent, given)]


def test_attention(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    x, bias = draw.sent(BATCH, LENGTH, 12), draw.reals(3 * WIDTH)
    for has_past, is_causal in itertools.product([False, True], [0, 1]):
        keys = LENGTH + PAST * has_past
        past = draw.sent(2, BATCH, HEADS, PAST, SIZE) if has_past else ""
        how = {"num_heads": HEADS, "unidirectional": is_causal, "outputs": 1 + has_past}
        for mask in masks(keys):
            weights = draw.reals(12, 3 * WIDTH, scale=0.3)
            graphs.append(one("Attention", x, weights, bias, mask, past, **how))
        for columns in (), (3 * WIDTH,):
            stored = [Sent(draw.octets(BATCH, LENGTH, 12)), draw.octets(12, 3 * WIDTH), bias]
            rest = [masks(keys)[3], ZERO, np.full(columns, ZERO) + draw.octets(*columns) % 9, past]
            graphs.append(one("QAttention", *stored, 0.01, draw.scales(*columns), *rest, **how))
    added, sizes = draw.sent(1, HEADS, LENGTH, LENGTH), [8, 8, 20]
    operands = [x, draw.reals(12, 36, scale=0.3), draw.reals(36), masks(LENGTH)[3], "", added]
    how = {"num_heads": HEADS, "scale": 0.3, "mask_filter_value": -3.0}
    graphs.append(one("Attention", *operands, qkv_hidden_sizes=sizes, **how))
    assert_all_agree(numbered(graphs), tmp_path, 1e-4)


def test_multi_head_attention(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    op, bias = "MultiHeadAttention", draw.reals(3 * WIDTH)
    parts = [draw.sent(BATCH, LENGTH, WIDTH) for _ in range(3)]
    caches = [draw.sent(BATCH, HEADS, PAST, SIZE) for _ in range(2)]
    for past, is_causal in itertools.product([[], caches], [0, 1]):
        keys = LENGTH + PAST * bool(past)
        how = {"num_heads": HEADS, "unidirectional": is_causal, "outputs": 1 + len(past)}
        for mask in masks(keys)[:2] + masks(keys)[3:]:
            added = draw.sent(BATCH, 1, LENGTH, keys)
            graphs.append(one(op, *parts, bias, mask, added, *past, **how))
    others = [draw.sent(BATCH, 7, WIDTH), draw.sent(BATCH, 7, 8)]
    graphs += [
        one(op, parts[0], *others, draw.reals(2 * WIDTH + 8), num_heads=HEADS, scale=0.1),
        one(op, parts[0], *caches, bias, num_heads=HEADS),
    ]
    assert_all_agree(numbered(graphs), tmp_path, 1e-4)


def test_group_query_attention(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    angles = draw.reals(20, SIZE // 2)
    tables = [np.cos(angles), np.sin(angles)]
    # New tokens, the room in the past, and each row's total: a prompt, a token, a token in a
    # buffer with room to spare, and a further chunk.
    steps = [(5, 0, [5, 5]), (1, 4, [5, 3]), (1, 9, [5, 3]), (3, 4, [7])]
    options: list[dict[str, Any]] = [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4},
        {"local_window_size": 2},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
    ]
    for (new, room, totals), how in itertools.product(steps, options):
        rows = len(totals)
        parts: list[Any] = [draw.sent(rows, new, heads * SIZE) for heads in (HEADS, 2, 2)]
        if "softcap" in how or "scale" in how:
            parts = [Sent(np.concatenate([part.array for part in parts], -1)), "", ""]
        parts += [draw.sent(rows, 2, room, SIZE) for _ in range(2)]
        parts += [Sent(np.int32(totals) - 1), Sent(np.int32(max(totals)))]
        how = {**how, "num_heads": HEADS, "kv_num_heads": 2, "outputs": 3}
        graphs.append(one("GroupQueryAttention", *parts, *tables * ("do_rotary" in how), **how))
        if len(how) == 3:
            added, sinks = draw.sent(rows, 1, new, max(totals)), draw.reals(HEADS)
            graphs.append(one("GroupQueryAttention", *parts, "", "", "", added, sinks, **how))
        if how.get("do_rotary") and room:
            places = Sent(draw.rng.integers(0, 20, (rows, new)))
            graphs.append(one("GroupQueryAttention", *parts, *tables, places, **how))
    assert_all_agree(numbered(graphs), tmp_path, 1e-4)


def test_rotary_embedding(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    for shape, places, turned, interleaved in itertools.product(
        [(BATCH, LENGTH, WIDTH), (BATCH, HEADS, LENGTH, SIZE)],
        [np.int64([3]), draw.rng.integers(0, 9, (BATCH, LENGTH))],
        [0, 8],
        [0, 1],
    ):
        tables = draw.reals(2, 9, (turned or SIZE) // 2)
        how = {"rotary_embedding_dim": turned, "num_heads": HEADS if turned else 0}
        operands = [draw.sent(*shape), Sent(places), *tables]
        graphs.append(one("RotaryEmbedding", *operands, interleaved=interleaved, **how))
    assert_all_agree(numbered(graphs), tmp_path)


def test_operators_on_bytes_are_within_a_step(draw: Draw, tmp_path: Path) -> None:
    def part(*shape: int, scale: float = 0.05) -> list[Any]:
        return [Sent(draw.octets(*shape)), scale, ZERO]

    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    weights = [draw.octets(3, 4, 3, 2), 0.002, ZERO]
    graphs = [
        one("QLinearConcat", 0.04, ZERO, *part(2, 3), *part(2, 5, scale=0.01), axis=-1),
        one("QLinearWhere", Sent([True, False, True]), *part(2, 3), *part(3), 0.04, ZERO),
        one("NhwcMaxPool", Sent(draw.octets(2, 6, 5, 4)), **window),
        one("QuantizeLinear", draw.sent(2, 3), 0.001, np.uint16(30000)),
    ]
    for opset, last in (11, 0), (13, 1):
        image = part(2, 4, 5, 4)
        graphs += [
            one("QLinearSoftmax", *image, 1 / 256, np.uint8(0), axis=2, opset=opset),
            one("QLinearAveragePool", *image, 0.04, ZERO, channels_last=last, **window),
            one("QLinearConv", *image, *weights, 0.1, ZERO, channels_last=last, **window),
        ]
    assert_all_agree(numbered(graphs), tmp_path, 1)


def test_products_of_integers(draw: Draw, tmp_path: Path) -> None:
    shorts = random_tensor(draw.rng, [2, 3, 3], "INT16", -999, 999)
    graphs = [one("MatMulInteger16", Sent(shorts[0]), shorts[1])]
    for columns in (), (6,):
        weights, scales, zeros = draw.octets(9, 6), draw.scales(*columns), draw.octets(*columns)
        x = Sent(draw.octets(2, 3, 9))
        graphs += [
            one("DynamicQuantizeMatMul", draw.sent(2, 3, 9), weights, scales, zeros, draw.reals(6)),
            one("DynamicQuantizeMatMul", draw.sent(2, 9), Sent(weights), scales),
            one("MatMulIntegerToFloat", x, weights, 0.02, scales, ZERO, zeros, draw.reals(6)),
        ]
    assert_all_agree(numbered(graphs), tmp_path)


def test_quantised_lstm_is_near(draw: Draw, tmp_path: Path) -> None:
    """ONNX Runtime also rounds the activations to 8 bits, and we do not."""
    graphs = []
    for gates in (), (32,):
        scales = [draw.scales(2, *gates), np.full((2, *gates), ZERO)]
        operands = [draw.octets(2, 4, 32), draw.octets(2, 8, 32), draw.reals(2, 64), *[""] * 4]
        how = {"hidden_size": 8, "direction": "bidirectional", "outputs": 3}
        graphs.append(one("DynamicQuantizeLSTM", draw.sent(5, 2, 4), *operands, *scales * 2, **how))
    assert_all_agree(numbered(graphs), tmp_path, 0.01)


def test_weights_in_blocks(draw: Draw, tmp_path: Path) -> None:
    graphs = []
    x, depth, width = draw.sent(2, 3, 40), 40, 5
    sizes = {"K": depth, "N": width, "block_size": 16}
    for bits in 2, 4, 8:
        weights, scales = draw.octets(width, 3, 2 * bits), draw.scales(width * 3)
        for zeros in "", draw.octets(width, -(-3 * bits // 8)):
            operands = [x, weights, scales, zeros, "", draw.reals(width)]
            graphs.append(one("MatMulNBits", *operands, bits=bits, **sizes))
        table = [draw.octets(7, 4 * bits), Sent([[6, 0], [-2, 3]]), draw.scales(7, 2)]
        for zeros in "", draw.octets(7, -(-2 * bits // 8)):
            graphs.append(one("GatherBlockQuantized", *table, zeros, bits=bits, block_size=16))
    weights, scales = draw.octets(width, 3, 8), draw.scales(width, 3)
    groups = np.int32(draw.rng.integers(0, 3, depth))
    graphs += [
        one("MatMulNBits", x, weights, scales, draw.reals(width, 3), bits=4, **sizes),
        one("MatMulNBits", x, weights, scales, "", groups, bits=4, **sizes),
    ]
    for kind in 0, 1:
        operands = [x, draw.octets(depth * width // 2), draw.reals(13)]
        graphs.append(one("MatMulBnb4", *operands, quant_type=kind, **sizes))
    for axis in 0, 1:
        scales = draw.scales(*[(2, 32), (32, 2)][axis])
        g = one(
            "GatherBlockQuantized",
            "table",
            Sent([5, 30]),
            scales,
            block_size=16,
            quantize_axis=axis,
        )
        nibbles = draw.octets(32 * 16).tobytes()
        g.proto.initializer.append(
            helper.make_tensor("table", TensorProto.INT4, [32, 32], nibbles, raw=True)
        )
        graphs.append(g)
    assert_all_agree(numbered(graphs), tmp_path)


def test_refusals(draw: Draw, tmp_path: Path) -> None:
    x, weights = draw.sent(1, 2, 16), draw.reals(16, 12)
    sizes = {"K": 16, "N": 2, "block_size": 16}
    for message, g in {
        "attribute 'do_rotary'": one("Attention", x, weights, num_heads=2, do_rotary=1),
        "needs the attribute 'num_heads'": one("Attention", x, weights),
        "matrix of 9 columns": one("Attention", x, weights, num_heads=1, qkv_hidden_sizes=[3] * 3),
        "are packed": one("MultiHeadAttention", x, num_heads=2),
        "activation 'Loop'": one("FusedGemm", x, weights, activation="Loop"),
        "constant of 16 UINT8": one("MatMulNBits", x, draw.octets(15), draw.scales(2), **sizes),
        "has 3 bits": one("MatMulNBits", x, draw.octets(12), draw.scales(2), bits=3, **sizes),
    }.items():
        assert message in refusal(g.save(tmp_path / "m.onnx"))
