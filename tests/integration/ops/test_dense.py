import numpy as np

from tests.integration.ops.layers import (
    ACTIVATIONS,
    FORMATS,
    SUM_TOLERANCE,
    awkward_size,
    clear_of_ties,
    random_layer,
)
from tests.support import Case, Model, Quant, check, covers, random_quant, random_tensor, refusal


def fully_connected_case(rng: np.random.Generator, name: str, rows: int, least: int = 0) -> Case:
    depth, columns = 2 * (least + awkward_size(rng, 100)), least + awkward_size(rng, 150)
    layer = random_layer(rng, FORMATS[name], [2, rows, depth], [columns, depth])
    m = layer.model
    y = m.op(
        "FULLY_CONNECTED",
        layer.x,
        layer.weights,
        layer.bias if rng.random() < 0.8 else None,
        quant=layer.output_quant,
        keep_num_dims=bool(rng.integers(2)),
        asymmetric_quantize_inputs=bool(rng.integers(2)),
        fused_activation_function=str(rng.choice(ACTIVATIONS)),
        **FORMATS[name].options,
    )
    m.output(y)
    inputs = clear_of_ties(rng, layer.x, 1) if least else None
    return Case(m, inputs, label=name, atol=SUM_TOLERANCE)


@covers("FULLY_CONNECTED", "FP32 UINT8 INT8 INT16 INT4 HYBRID")
def test_fully_connected(rng: np.random.Generator) -> None:
    check(fully_connected_case(rng, name, rows) for name in FORMATS for rows in (1, 2, 5, 7, 61))


def test_rows_in_several_blocks(rng: np.random.Generator) -> None:
    """First with a last block of too few rows for AMX, then with blocks gathered in parts."""
    sizes = (385, 150), (200, 600)
    check(fully_connected_case(rng, name, *size) for name in FORMATS for size in sizes)


def test_exact_multipliers_are_formed_as_the_reference_forms_them(rng: np.random.Generator) -> None:
    """A product of scales in float or in double shows only in a few of very many outputs."""
    cases = []
    for name in "uint8", "int8", "int8 per channel", "16x8", "16x8, narrow bias":
        for op in "FULLY_CONNECTED", "CONV_2D":
            inner = [1, 1] if op == "CONV_2D" else []
            layer = random_layer(rng, FORMATS[name], [8000, *inner, 8], [64, *inner, 8])
            options = {"stride_h": 1, "stride_w": 1} if inner else {}
            options |= FORMATS[name].options
            m, operands = layer.model, (layer.x, layer.weights, layer.bias)
            m.output(m.op(op, *operands, quant=layer.output_quant, **options))
            cases.append(Case(m, label=name))
    check(cases)


def test_weights_may_come_with_the_request(rng: np.random.Generator) -> None:
    m = Model()
    operands = (m.input(random_tensor(rng, shape)) for shape in ([3, 20], [17, 20], [17]))
    m.output(m.op("FULLY_CONNECTED", *operands))
    other = [random_tensor(rng, tensor.shape) for tensor in m.inputs]
    check([Case(m, atol=SUM_TOLERANCE), Case(m, other, atol=SUM_TOLERANCE)])


def test_multipliers_above_one(rng: np.random.Generator) -> None:
    cases = []
    for scale in 0.37, 1e-6:
        m = Model()
        x = m.input(random_tensor(rng, [5, 4], "INT8", -5, 5), Quant(1.0, 1))
        weights = m.constant(random_tensor(rng, [21, 4], "INT8", -5, 5), Quant(1.0))
        m.output(m.op("FULLY_CONNECTED", x, weights, None, quant=Quant(scale, -3)))
        cases.append(Case(m))
    check(cases)


def test_scaled_sums_beyond_int32_saturate(rng: np.random.Generator) -> None:
    m, x = Model(), random_tensor(rng, [5, 4], "INT8")
    weights = random_tensor(rng, [21, 4], "INT8", -127, 127)
    operands = m.input(x, Quant(1.0)), m.constant(weights, Quant(1.0)), None
    m.output(m.op("FULLY_CONNECTED", *operands, quant=Quant(1e-9)))
    expected = (x.astype(int) @ weights.T.astype(int) * 10**9).clip(-128, 127).astype(np.int8)
    check(Case(m, expected=[expected], steps=0))


def test_sums_are_exact_on_either_side_of_small_weights() -> None:
    """AVX2 adds pairs of products in 16 bits where no weight is beyond 64. One pair decides."""
    x, cases = np.full([7, 40], 127, np.int8), []
    for last in 64, 65, -64, -65:
        weights = np.full([21, 40], 64 * np.sign(last), np.int8)
        weights[-1, -2:] = last
        sums = x.astype(np.int32) @ weights.T.astype(np.int32)
        m = Model()
        operands = m.input(x, Quant(1.0)), m.constant(weights, Quant(1.0))
        bias = m.constant(-sums[0], Quant(1.0))
        m.output(m.op("FULLY_CONNECTED", *operands, bias, quant=Quant(1.0)))
        cases.append(Case(m, expected=[np.zeros(sums.shape, np.int8)], steps=0))
    check(cases)


def test_one_scale_for_the_whole_input(rng: np.random.Generator) -> None:
    """ONNX's DynamicQuantizeLinear, then MatMulInteger."""
    x, w = random_tensor(rng, [100, 40], low=-0.3), random_tensor(rng, [70, 40], "UINT8")
    m = Model(".json")
    weights = m.constant(w, Quant(0.01, 119))
    m.output(m.op("FULLY_CONNECTED", m.input(x), weights, quantize_per_tensor=True))
    scale = (x.max() - x.min()) / np.float32(255)
    zero = np.rint(-x.min() / scale)
    steps = (np.rint(x / scale) + zero).clip(0, 255) - zero
    y = steps.astype(np.float64) @ (w.T - 119.0) * scale * 0.01
    check(Case(m, expected=[y.astype(np.float32)], atol=SUM_TOLERANCE))


def test_one_scale_divides_values_near_a_tie() -> None:
    """The spec divides by the scale. Its reciprocal rounds some of these the other way."""
    top = np.float32(3.3)
    scale = top / np.float32(255)
    x = np.append((np.arange(255, dtype=np.float32) + 0.5) * scale, top)[:, None]
    steps = np.rint(x / scale)
    assert (steps != np.rint(x * (1 / scale))).any()
    m = Model(".json")
    weights = m.constant(np.ones([1, 1], np.int8), Quant(1.0))
    m.output(m.op("FULLY_CONNECTED", m.input(x), weights, quantize_per_tensor=True))
    check(Case(m, expected=[steps * scale], atol=1e-6))


def test_input_must_be_whole_rows(rng: np.random.Generator) -> None:
    m = Model()
    m.output(
        m.op("FULLY_CONNECTED", m.input(random_tensor(rng, [2, 5])), random_tensor(rng, [3, 4]))
    )
    assert "rows of 4 values" in refusal(m)


def matmul_case(rng: np.random.Generator, a_type: str, b_type: str, is_constant: bool) -> Case:
    rows, depth, columns = awkward_size(rng, 20), awkward_size(rng, 40), awkward_size(rng, 80)
    adj_x, adj_y = (bool(flag) for flag in rng.integers(0, 2, 2))
    batches = [([], []), ([3], []), ([2, 3], [2, 3]), ([2, 1], [3]), ([], [2])]
    if a_type != b_type:  # LiteRT takes the wrong rows' scales along a second batch axis.
        batches = [pair for pair in batches if len(pair[0]) < 2]
    a_batch, b_batch = batches[rng.integers(len(batches))]
    a_shape = [*a_batch, *([depth, rows] if adj_x else [rows, depth])]
    b_shape = [*b_batch, *([columns, depth] if adj_y else [depth, columns])]
    m = Model()
    a = m.input(random_tensor(rng, a_shape, a_type), random_quant(rng, a_type, 1))
    b = (m.constant if is_constant else m.input)(
        random_tensor(rng, b_shape, b_type),
        random_quant(rng, b_type, 1, symmetric=a_type != b_type),
    )
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": bool(rng.integers(2))}
    m.output(m.op("BATCH_MATMUL", a, b, quant=random_quant(rng, a_type, 6), **options))
    return Case(m, atol=SUM_TOLERANCE)


@covers("BATCH_MATMUL", "FP32 INT8 INT16 HYBRID")
def test_batch_matmul(rng: np.random.Generator) -> None:
    types = ("FP32", "FP32"), ("INT8", "INT8"), ("INT16", "INT16"), ("FP32", "INT8")
    check(matmul_case(rng, *pair, bool(turn % 2)) for pair in types for turn in range(12))


@covers("BATCH_MATMUL", "FP32 UINT8 INT32 INT64", oracle="NumPy")
def test_batch_matmul_follows_numpy(rng: np.random.Generator) -> None:
    cases = []
    shapes = (
        ([5], [5]),
        ([5], [2, 5, 3]),
        ([2, 4, 5], [5]),
        ([2, 1, 4, 5], [3, 5, 6]),
        ([4, 0], [0, 3]),
    )
    for dtype in "FP32", "UINT8", "INT32", "INT64":
        for index, (a_shape, b_shape) in enumerate(shapes):
            a, b = random_tensor(rng, a_shape, dtype), random_tensor(rng, b_shape, dtype)
            m, result = Model(".json"), np.dtype(np.int32) if dtype == "UINT8" else a.dtype
            operands = m.input(a), m.constant(b) if index % 2 else m.input(b)
            m.output(m.op("BATCH_MATMUL", *operands, dtype=result))
            cases.append(Case(m, expected=[np.asarray(a.astype(result) @ b.astype(result))]))
    check(cases)


@covers("ATTENTION", "FP32", oracle="NumPy")
def test_attention(rng: np.random.Generator) -> None:
    cases = []
    for index in range(12):
        queries, keys, size, v_size = (awkward_size(rng, most) for most in (60, 80, 40, 40))
        shared = 2 if index % 3 == 0 else 4
        q = random_tensor(rng, [2, queries, 4, size])
        k, v = (random_tensor(rng, [2, keys, shared, n]) for n in (size, v_size))
        mask_shape = [None, [2, 1, 1, keys], [queries, keys], [2, 4, queries, keys]][index % 4]
        mask = np.float32(0) if mask_shape is None else random_tensor(rng, mask_shape, low=-9)
        scores = 0.3 * np.einsum("bqhs,bkhs->bhqk", q, k.repeat(4 // shared, 2), dtype=float) + mask
        shares = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
        y = np.einsum("bhqk,bkhs->bqhs", shares, v.repeat(4 // shared, 2)).astype(np.float32)
        if shared == 4:
            q, k, v, y = (t.reshape(2, t.shape[1], -1) for t in (q, k, v, y))
        m = Model(".json")
        operands = [m.input(t) for t in (q, k, v, *([] if mask_shape is None else [mask]))]
        m.output(m.op("ATTENTION", *operands, heads=4, scale=0.3))
        cases.append(Case(m, expected=[y]))
    check(cases)
