"""TensorFlow Serving's REST API."""

from typing import Any

import pytest

from tests.support import Server

ROWS = [{"a": [1, 2], "b": [10, 20]}, {"b": [1, 1], "a": [3, 4]}]
ANSWERS = [{"sum": [11, 22], "difference": [-9, -18]}, {"sum": [4, 5], "difference": [2, 3]}]
STRINGS = [["a", {"b64": "/w=="}, ""]]


def columns(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("INT64", {"instances": [[1, 2, 2**62 + 1]]}, {"predictions": [[1, 2, 2**62 + 1]]}),
        ("FP32/versions/1", {"instances": [{"x": [1, 2, 3.5]}]}, {"predictions": [[1, 2, 3.5]]}),
        ("FP32", {"inputs": [[1, 2, 3], [4, 5, 6]]}, {"outputs": [[1, 2, 3], [4, 5, 6]]}),
        ("free", {"inputs": {"x": [[], []]}}, {"outputs": [[], []]}),
        ("BYTES", {"instances": STRINGS}, {"predictions": STRINGS}),
        ("blob", {"instances": ["abcd"]}, {"predictions": [{"b64": "YWJjZA=="}]}),
        ("pair", {"instances": ROWS}, {"predictions": ANSWERS}),
        ("pair", {"inputs": columns(ROWS)}, {"outputs": columns(ANSWERS)}),
        (
            "pair",
            {"instances": [1, 2, 3], "signature_name": "negate"},
            {"predictions": [-1, -2, -3]},
        ),
    ],
)
def test_predict(server: Server, model: str, body: Any, expected: Any) -> None:
    reply = server.post(f"/v1/models/{model}:predict", body)
    assert reply.json() == expected
    assert "infer;dur=" in reply.headers["Server-Timing"]


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("FP32", {}, "found neither"),
        ("FP32", {"instances": [[1, 2, 3]], "inputs": [[1, 2, 3]]}, "found both"),
        ("FP32", {"instances": []}, "at least one row"),
        ("FP32", {"instances": [1, 2, 3]}, "has shape [3]; expected [-1,3]"),
        ("FP32", {"instances": [[1, 2, 3], [1, 2]]}, "must be regular"),
        ("INT8", {"instances": [[1, 2, 3.5]]}, "expected a whole number"),
        ("pair", {"instances": [[1, 2]]}, "expected each by name: 'a', 'b'"),
        ("pair", {"instances": [ROWS[0], {"a": [1, 2]}]}, "input 'b' is missing"),
        ("pair", {"instances": [ROWS[0], [1, 2]]}, "expected an object"),
        ("pair", {"instances": [ROWS[0] | {"c": 1}]}, "no input 'c'"),
    ],
)
def test_mistakes_are_explained(server: Server, model: str, body: Any, message: str) -> None:
    reply = server.post(f"/v1/models/{model}:predict", body)
    assert reply.status == 400
    assert message in reply.json()["error"]


def test_status_and_metadata(server: Server) -> None:
    ok = {"error_code": "OK", "error_message": ""}
    status = server.get("/v1/models/pair").json()["model_version_status"]
    assert status == [{"version": "1", "state": "AVAILABLE", "status": ok}]
    described = server.get("/v1/models/pair/metadata").json()
    assert described["model_spec"] == {"name": "pair", "signature_name": "", "version": "1"}
    signatures = described["metadata"]["signature_def"]["signature_def"]
    assert list(signatures) == ["serving_default", "negate"]
    dims = [{"size": "-1", "name": ""}, {"size": "2", "name": ""}]
    assert signatures["serving_default"]["inputs"]["a"] == {
        "dtype": "DT_FLOAT",
        "tensor_shape": {"dim": dims, "unknown_rank": False},
        "name": "a:0",
    }


def test_other_verbs_are_unknown_routes(server: Server) -> None:
    for verb in "classify", "regress":
        reply = server.post(f"/v1/models/FP32:{verb}", {})
        assert (reply.status, "no route" in reply.json()["error"]) == (404, True)
