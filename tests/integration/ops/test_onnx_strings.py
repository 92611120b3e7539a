"""Operators on strings, against ONNX Runtime. ONNX's node cases try the plain uses."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tests.integration.ops.single import applied
from tests.support import Array, Case, check, covers, random_tensor, refusal, request_error, strings
from tests.support.dtypes import NUMPY_TYPES, numpy_type
from tests.support.onnx_agreement import assert_all_agree
from tests.support.onnx_graphs import Graph

ORACLE = "ONNX Runtime"
NUMBERS = [name for name in NUMPY_TYPES if name not in ("BYTES", "COMPLEX64", "BF16")]
SENTENCES = ["  the cat, the hat ", "", " ", "a,b,,c,", "naïve café 東京 x", "one\ttwo\n"]


def text(values: Any) -> Array:
    return np.array(values, object)


def one(op: str, x: Array, *constants: Any, outputs: int = 1, **attributes: Any) -> Graph:
    g = Graph(20)
    return g.output(*g.ops(outputs, op, g.input(x), *constants, **attributes))


def named(graphs: list[Graph]) -> dict[str, Graph]:
    return {f"{g.proto.node[0].op_type}_{i}": g for i, g in enumerate(graphs)}


@covers("NUMBER_TO_STRING", NUMBERS, oracle=ORACLE)
@covers("STRING_TO_NUMBER", "BYTES", oracle=ORACLE)
def test_casts(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    for dtype in NUMBERS:
        x, kind = random_tensor(rng, [12], dtype), np.dtype(numpy_type(dtype))
        written = ["0", "1", " 17", "+5", "100.7"]
        if kind.kind == "f":
            x[:5] = [np.nan, np.inf, -np.inf, 100, 1e-7]
            written += ["-2.5e-3", "NaN", "INF", "-inf", ".5"]
        elif kind.kind in "iu":
            written += [str(np.iinfo(kind).max), str(np.iinfo(kind).min)]
        graphs.append(one("Cast", x, to=TensorProto.STRING))
        graphs.append(one("Cast", text(written), to=helper.np_dtype_to_tensor_dtype(kind)))
    assert_all_agree(named(graphs), tmp_path)


@covers("NUMBER_TO_STRING", "BF16", oracle="NumPy")
def test_bf16_is_written() -> None:
    x = np.array([1.5, -256], numpy_type("BF16"))
    model = applied("NUMBER_TO_STRING", x, suffix=".json", dtype="BYTES")
    check(Case(model, expected=[strings(["1.5", "-256"])]))


@covers("STRING_JOIN STRING_SPLIT REGEX_FULL_MATCH REGEX_TOKENS", "BYTES", oracle=ORACLE)
def test_joining_cutting_and_matching(tmp_path: Path) -> None:
    x = text(SENTENCES)
    graphs = [one("StringConcat", x.reshape(6, 1), text(["", "é"]))]
    for delimiter, most in itertools.product(
        ["", ",", "the"], [{}, {"maxsplit": 0}, {"maxsplit": 2}]
    ):
        graphs.append(one("StringSplit", x.reshape(2, 3), outputs=2, delimiter=delimiter, **most))
    for pattern in r"\s*", r"a|a,b.*", r"(\pL+ )+x", r"one\Wtwo$", r"(?i).*HAT.", r"(.*)*y":
        graphs.append(one("RegexFullMatch", x, pattern=pattern))
    ways: list[dict[str, Any]] = [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 1},
        {"tokenexp": r"t|the|\pL\pL", "mincharnum": 2},
        {"separators": [" ", ",+"], "mincharnum": 1},
        {"separators": [" ", "a"], "mincharnum": 2},
        {"separators": [""], "mincharnum": 1},
    ]
    for how, mark in itertools.product(ways, [0, 1]):
        graphs.append(one("Tokenizer", x, domain="com.microsoft", mark=mark, pad_value="#", **how))
    assert_all_agree(named(graphs), tmp_path)


@covers("STRING_NORMALIZER", "BYTES", oracle=ORACLE)
def test_normalising(tmp_path: Path) -> None:
    graphs = []
    for action, is_sensitive, stop_words in itertools.product(
        ["NONE", "LOWER", "UPPER"], [0, 1], [{}, {"stopwords": ["the", "ÉTÉ"]}]
    ):
        how = {"case_change_action": action, "is_case_sensitive": is_sensitive, **stop_words}
        for x in ["The", "été", "Straße", "the", "Ωμέγα", "ɐȺ"], [["the", "the"]]:
            graphs.append(one("StringNormalizer", text(x), locale="C.UTF-8", **how))
    assert_all_agree(named(graphs), tmp_path)


@covers("NGRAM_COUNTS", "INT64 BYTES", oracle=ORACLE)
def test_counting_grams(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    pool = [0, 2, 1, 0, 1, 2, 2, 1, 0, 0, 1, 2, 2, 2, 1]
    vocabulary = {"ngram_counts": [0, 3, 9], "ngram_indexes": rng.permutation(8).tolist()}
    for mode, (least, most), skip in itertools.product(
        ["TF", "IDF", "TFIDF"], [(1, 3), (2, 2)], [0, 2]
    ):
        x, weights = rng.integers(0, 4, (3, 20)), rng.uniform(1, 2, 8).tolist()
        how = {"min_gram_length": least, "max_gram_length": most, "max_skip_count": skip}
        how |= {"mode": mode, "weights": weights, **vocabulary}
        words = text(x[0].astype(str).tolist())
        graphs.append(one("TfIdfVectorizer", np.int32(x), pool_int64s=pool, **how))
        graphs.append(one("TfIdfVectorizer", words, pool_strings=list(map(str, pool)), **how))
    assert_all_agree(named(graphs), tmp_path)


def test_refusals() -> None:
    def fault(op: str, given: bytes, dtype: str, **options: Any) -> str:
        return request_error(applied(op, strings([given]), suffix=".json", dtype=dtype, **options))

    for given in b"", b"1,5", b"12 apples", b"1\x002", b"9" * 2000:
        assert "expected a number" in fault("STRING_TO_NUMBER", given, "FP32")
    for given in b"9223372036854775808", b"1e30", b"NaN":
        assert "suits INT64" in fault("STRING_TO_NUMBER", given, "INT64")
    assert "UTF-8" in fault("STRING_NORMALIZER", b"\xff", "BYTES", case_change_action="LOWER")
    assert "UTF-8" in fault("REGEX_FULL_MATCH", b"\xff", "BOOL", pattern=".")
    unclosed = applied(
        "REGEX_FULL_MATCH", strings(["a"]), suffix=".json", dtype="BOOL", pattern="("
    )
    assert "is not valid" in refusal(unclosed)
