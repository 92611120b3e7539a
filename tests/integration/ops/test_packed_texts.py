"""The operators for the tokens of many texts in one matrix."""

import numpy as np

from tests.support import Case, Model, check, covers, random_tensor, refusal, request_error
from tests.support.encoders import attention, distances


@covers("PACKED_ATTENTION", "FP32", oracle="NumPy")
def test_packed_attention(rng: np.random.Generator) -> None:
    cases = []
    for index in range(16):
        has_queries, rotates, has_bias, has_window = (index >> bit & 1 for bit in range(4))
        heads, size, window = 3, 2 * int(rng.integers(1, 20)), int(rng.integers(12))
        lengths = [1, *rng.integers(1, 70, 3).tolist()]
        texts = np.repeat(np.array([7, -2, 7, 0], "i4"), lengths)
        qkv = random_tensor(rng, [len(texts), 3 * heads * size])
        table = random_tensor(rng, [heads, 11])
        parts = []
        for part in np.split(qkv.astype(float), np.cumsum(lengths)[:-1]):
            apart = distances(len(part))
            bias = table[:, np.clip(apart, -5, 5) + 5] * has_bias
            bias = np.where(has_window & (np.abs(apart) > window), -np.inf, bias)
            parts.append(attention(part, heads, bias, base=50 * rotates))
        places = np.concatenate([np.arange(length) for length in lengths])
        angles = places[:, None] * 50.0 ** (-np.arange(0, size, 2) / size)
        queries = rng.integers(len(texts), size=40, dtype="i4")
        m = Model(".json")
        operands = [
            m.input(qkv),
            m.input(texts),
            m.input(queries) if has_queries else None,
            m.input(np.hstack([np.cos(angles), np.sin(angles)]).astype("f4")) if rotates else None,
            table if has_bias else None,
        ]
        options = {"window": window} if has_window else {}
        m.output(m.op("PACKED_ATTENTION", *operands, heads=heads, **options))
        expected = np.concatenate(parts).astype("f4")
        cases.append(Case(m, expected=[expected[queries] if has_queries else expected]))
    check(cases)


def test_queries_out_of_range_give_nan() -> None:
    m = Model(".json")
    qkv, queries = np.array([[1, 2, 3]], "f4"), np.array([-1, 0, 1], "i4")
    m.output(m.op("PACKED_ATTENTION", m.input(qkv), np.zeros(1, "i4"), m.input(queries)))
    check([Case(m, expected=[np.array([[np.nan], [3], [np.nan]], "f4")])])


def test_packed_attention_needs_a_text_for_each_token() -> None:
    m = Model(".json")
    m.output(m.op("PACKED_ATTENTION", m.input(np.zeros((4, 6), "f4")), np.zeros(3, "i4")))
    assert "expected [4]" in refusal(m)


@covers("TOKEN_POSITIONS", "INT32", oracle="NumPy")
def test_token_positions() -> None:
    texts, ids = np.array([4, 4, 4, 0, 4, 4], "i4"), np.array([9, 2, 9, 2, 9, 9])
    m = Model(".json")
    given = m.input(texts)
    m.output(m.op("TOKEN_POSITIONS", given, limit=3))
    m.output(m.op("TOKEN_POSITIONS", given, m.input(ids), padding_id=2))
    check([Case(m, expected=list(np.array([[0, 1, 2, 0, 0, 1], [3, 2, 4, 2, 3, 4]], "i4")))])
    assert "6 tokens; the model's limit is 3" in request_error(m, [np.zeros(6, "i4"), ids])


@covers("UNPAD_TOKENS", "INT64", oracle="NumPy")
def test_unpad_tokens(rng: np.random.Generator) -> None:
    lengths = np.array([2, 5, 1, 4])
    is_kept, x = np.arange(5) < lengths[:, None], rng.integers(-(2**40), 2**40, (4, 5))
    m = Model(".json")
    inputs = m.input(is_kept.astype("i8")), m.input(x)
    m.output(*m.node("UNPAD_TOKENS", *inputs, outputs=["INT32"] * 4 + ["INT64"]))
    places = np.where(is_kept, is_kept.cumsum().reshape(4, 5) - 1, 12)
    indices = [is_kept.nonzero()[0], lengths.cumsum() - lengths, np.arange(12), places]
    check([Case(m, expected=[*(each.astype("i4") for each in indices), x[is_kept]])])
