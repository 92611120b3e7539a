"""The Open Inference Protocol, byte for byte."""

import gzip
import json
import shutil
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import Serve, Server

LENGTH = "Inference-Header-Content-Length"


def tensor(data: Any, datatype: str = "FP32", name: str = "x", **changes: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": np.shape(data), "data": data} | changes


def infer(server: Server, model: str, *inputs: Any, query: str = "", **members: Any) -> Any:
    body = {"inputs": inputs, **members}
    return server.post(f"/v2/models/{model}/infer{query}", body).checked().json()


@pytest.mark.parametrize(
    ("datatype", "text"),
    [
        ("BOOL", "true,false,true"),
        ("INT8", "-128,0,127"),
        ("UINT16", "0,1,65535"),
        ("INT32", "-2147483648,0,2147483647"),
        ("INT64", "-9223372036854775808,9007199254740993,9223372036854775807"),
        ("UINT64", "0,1000000000000000,18446744073709551615"),
        ("FP16", "0.5,65504.0,-2.0"),
        ("FP32", "0.1,-0.0,3.4028235e38"),
        ("FP32", "NaN,Infinity,-Infinity"),
        ("FP64", "0.1,5e-324,0.30000000000000004"),
        ("BYTES", r'"","a\"\u0000\n😀",{"b64":"/wA="}'),
    ],
)
def test_values_return_as_they_were_written(server: Server, datatype: str, text: str) -> None:
    members = f'"data":[{text}],"shape":[1,3],"datatype":"{datatype}","name":"x"'
    reply = server.post(f"/v2/models/{datatype}/infer", f'{{"inputs":[{{{members}}}]}}'.encode())
    assert f'"datatype":"{datatype}","shape":[1,3],"data":[{text}]' in reply.body.decode()


@pytest.mark.parametrize(("datatype", "least"), [("UINT8", 0), ("INT8", -128)])
def test_every_byte_is_written_as_its_number(server: Server, datatype: str, least: int) -> None:
    values = [least + i % 256 for i in range(258)]
    reply = infer(server, datatype, tensor(np.reshape(values, [-1, 3]).tolist(), datatype))
    assert reply["outputs"][0]["data"] == values


def test_a_reply_has_identity_and_timing(server: Server) -> None:
    body = {"id": 'é"\0', "inputs": [tensor([[1, 2, 3], [4, 5, 6]])], "unknown": {"data": [[]]}}
    reply = server.post("/v2/models/FP32/versions/1/infer", body)
    answer = reply.json()
    timing = answer.pop("parameters")
    output = {"name": "y", "datatype": "FP32", "shape": [2, 3], "data": [1, 2, 3, 4, 5, 6]}
    assert answer == {"model_name": "FP32", "model_version": "1", "id": 'é"\0', "outputs": [output]}
    pairs = (metric.split(";dur=") for metric in reply.headers["Server-Timing"].split(", "))
    header = {name: float(ms) for name, ms in pairs}
    total = header.pop("total")
    assert list(header) == ["decode", "queue", "infer", "encode"]
    assert 0 < sum(header.values()) <= total + 0.001
    assert timing == {"batch_size": 2} | {f"{name}_ms": header[name] for name in list(header)[:3]}


def test_bodies_as_editors_save_them(server: Server) -> None:
    text = json.dumps({"inputs": [tensor([[1, 2, 3]], "fp32")], "outputs": None}, indent="\t")
    body = ("\n" + text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig")
    assert server.post("/v2/models/FP32/infer", body).json()["outputs"][0]["data"] == [1, 2, 3]
    assert "UTF-8" in server.post("/v2/models/FP32/infer", text.encode("utf-16")).json()["error"]


def test_names_outputs_and_signatures(server: Server) -> None:
    inputs = tensor([[1, 2]], name="b:0"), tensor([[10, 20]], name="a")

    def answer(*given: Any, **options: Any) -> list[tuple[str, Any]]:
        return [(o["name"], o["data"]) for o in infer(server, "pair", *given, **options)["outputs"]]

    assert answer(*inputs) == [("sum", [11, 22]), ("difference", [9, 18])]
    chosen = [{"name": "sub:0"}, {"name": "sum"}]
    assert answer(*inputs, outputs=chosen) == [("sub:0", [9, 18]), ("sum", [11, 22])]
    assert answer(*inputs, query="?output=difference") == [("difference", [9, 18])]
    n = tensor([1, 2, 3], name="n")
    assert answer(n, parameters={"signature": "negate"}) == [("minus", [-1, -2, -3])]
    assert answer(n, query="?signature=negate") == [("minus", [-1, -2, -3])]
    assert [s["name"] for s in server.metadata("pair")["signatures"]] == [
        "serving_default",
        "negate",
    ]


GOOD = tensor([[1, 2, 3]], "UINT8")
A, B = tensor([[1, 2]], name="a"), tensor([[1, 2]], name="b")


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("UINT8", "", "expected a JSON object"),
        ("UINT8", "{}{}", "infer_stream takes several"),
        ("UINT8", '{"inputs": [}', "not valid JSON"),
        ("UINT8", {}, 'expected "inputs"'),
        ("UINT8", {"inputs": {}}, "must be a list"),
        ("UINT8", [], "input 'x' (UINT8 [-1,3]) is missing"),
        ("UINT8", [GOOD, GOOD], "given twice"),
        ("UINT8", [GOOD | {"name": "z"}], "no input 'z'; expected 'x'"),
        ("UINT8", [GOOD | {"datatype": "FP32"}], "has datatype FP32; expected UINT8"),
        ("UINT8", [GOOD | {"datatype": "byte"}], "is byte; expected UINT8"),
        ("UINT8", [GOOD | {"shape": [3]}], "has shape [3]; expected [-1,3]"),
        ("UINT8", [GOOD | {"shape": [-1, 3]}], "real size in place of any -1"),
        ("UINT8", [GOOD | {"shape": [2**40, 3]}], "has more than"),
        ("UINT8", [GOOD | {"shape": [2, 3]}], "has 3 elements; expected 6"),
        ("UINT8", [GOOD | {"shape": [0, 3], "data": []}], "no rows"),
        ("UINT8", [GOOD | {"data": [[1], [2], [3]]}], "nested as [3,1]"),
        ("UINT8", [GOOD | {"data": [[1, 2], [3]]}], "must be regular"),
        (
            "UINT8",
            [GOOD | {"data": [1, 300, 3]}],
            "element 1: expected a whole number from 0 to 255",
        ),
        ("UINT8", [GOOD | {"data": None}], "found neither"),
        ("UINT8", {"inputs": [GOOD], "id": 1.5}, "expected a string"),
        ("UINT8", {"inputs": [GOOD], "outputs": [{"name": "x"}]}, "expected one of 'y'"),
        ("UINT8", {"inputs": [GOOD], "parameters": {"priority": -1}}, "'priority' is '-1'"),
        ("UINT8", {"inputs": [GOOD], "parameters": {"signature": "s"}}, "no signature 's'"),
        ("pair", [A, tensor([[1, 2], [3, 4]], name="b")], "has 2 rows; expected 1"),
        ("BOOL", {"inputs": [tensor([[1, 0, 1]], "BOOL")], "parameters": {"top": 1}}, "no classes"),
    ],
)
def test_mistakes_are_explained(server: Server, model: str, body: Any, message: str) -> None:
    body = {"inputs": body} if isinstance(body, list) else body
    reply = server.post(f"/v2/models/{model}/infer", body)
    assert reply.status == 400
    assert message in reply.json()["error"]


def binary(datatype: str, size: int, name: str = "x", shape: Any = (1, 3)) -> dict[str, Any]:
    return tensor(None, datatype, name, shape=shape, parameters={"binary_data_size": size})


def send(server: Server, model: str, head: Any, tail: bytes, length: Any = None) -> Any:
    text = json.dumps(head).encode() if head else b""
    headers = {LENGTH: str(len(text) if length is None else length)}
    return server.post(f"/v2/models/{model}/infer", text + tail, headers)


def test_binary_and_json_tensors_mix(server: Server) -> None:
    head = {
        "inputs": [binary("FP32", 8, "b", [1, 2]), A],
        "parameters": {"binary_data_output": True},
        "outputs": [{"name": "sum", "parameters": {"binary_data": False}}, {"name": "difference"}],
    }
    reply = send(server, "pair", head, struct.pack("<2f", 10, 30))
    split = int(reply.headers[LENGTH])
    total, difference = json.loads(reply.body[:split])["outputs"]
    assert total["data"] == [11, 32]
    assert "data" not in difference and difference["parameters"] == {"binary_data_size": 8}
    assert reply.body[split:] == struct.pack("<2f", -9, -28)


@pytest.mark.parametrize(
    ("model", "size", "tail", "length", "message"),
    [
        ("INT8", 4, b"abcd", None, "is 4; expected 3"),
        ("INT8", 3, b"ab", None, "but 2 are left"),
        ("INT8", 3, b"abcd", None, "1 more bytes"),
        ("INT8", 3, b"abc", -1, LENGTH),
        ("INT8", 3, b"abc", 9999, LENGTH),
        ("BOOL", 3, b"\0\1\2", None, "element 2 is 2"),
        ("BYTES", 9, bytes(4) + b"\xff" * 5, None, "ends in element 1 of 3"),
        ("BYTES", 13, bytes(13), None, "1 bytes after its 3 elements"),
    ],
)
def test_bad_framing(
    server: Server, model: str, size: int, tail: bytes, length: Any, message: str
) -> None:
    reply = send(server, model, {"inputs": [binary(model, size)]}, tail, length)
    assert (reply.status, message in reply.json()["error"]) == (400, True), reply.body


@pytest.mark.parametrize(("model", "shape"), [("FP32", [4000, 3]), ("free", [2, 6000])])
def test_a_raw_body_fills_the_free_axis(server: Server, model: str, shape: list[int]) -> None:
    data = np.arange(12000, dtype="f4").tobytes()
    reply = send(server, model, None, data).checked()
    split = int(reply.headers[LENGTH])
    assert json.loads(reply.body[:split])["outputs"][0]["shape"] == shape
    assert reply.body[split:] == data
    assert "expected a multiple of" in send(server, model, None, data[4:]).json()["error"]


def test_floats_are_quantised_and_outputs_dequantised(server: Server) -> None:
    assert server.metadata("quantised")["inputs"][0]["parameters"] == {
        "scale": 0.5,
        "zero_point": -3,
    }
    real = np.array([[1.25, 1.75, -1000, 1000]] * 300, "f4")
    stored = np.clip(np.round(real / 0.5) - 3, -128, 127).astype("i1")
    np.testing.assert_array_equal(server.infer("quantised", [real])[0], stored, strict=True)
    (back,) = server.infer("quantised", [stored], dequantize=True)
    np.testing.assert_array_equal(back, (stored.astype("f4") + 3) / 2, strict=True)


def test_top_gives_real_scores_with_labels(server: Server) -> None:
    scores = tensor([[0.5, float("nan"), 2, 0.5], [1, 4, 2, 3]])
    (output,) = infer(server, "classes", scores, query="?top=3")["outputs"]
    assert output["shape"] == [2, 3]
    assert output["data"] == [2, 0.5, 0.5, 4, 3, 2]
    assert output["indices"] == [2, 0, 3, 1, 3, 2]
    assert output["labels"] == ['"dog": <b>', "cat", "bär", "", "bär", '"dog": <b>']
    (output,) = infer(server, "quantised", tensor([[1, 9, -3, 0]], "INT8"), query="?top=9")[
        "outputs"
    ]
    assert (output["data"], output["indices"]) == ([6, 2, 1.5, 0], [1, 0, 3, 2])


@pytest.mark.parametrize("k", [1, 2, 7, 64, 600])
def test_ranking_is_a_stable_sort(server: Server, rng: np.random.Generator, k: int) -> None:
    scores = rng.integers(0, 256, (1, 12, 16, 3))
    (output,) = infer(server, "rgb", tensor(scores.tolist(), "UINT8"), query=f"?top={k}")["outputs"]
    assert output["indices"] == np.argsort(-scores.ravel(), kind="stable")[:k].tolist()


def test_label_files_as_people_save_them(serve: Serve, repository: Path, tmp_path: Path) -> None:
    files = {
        "windows": b"\xef\xbb\xbfa\r\nb\r\nc\r\nd\r\n\r\n",
        "old_mac": b"a\rb\rc\rd",
        "spaced": b"\n a \n\nb\t\n\nc\n\nd\n",
        "short": b"a\nb\nc\n",
    }
    for name, text in files.items():
        (tmp_path / name).mkdir()
        for entry in ("1", "config.pbtxt"):
            source = repository / "classes" / entry
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name / entry)
        (tmp_path / name / "labels.txt").write_bytes(text)
    server = serve(tmp_path)
    for name in files:
        (output,) = infer(server, name, tensor([[4, 3, 2, 1]]), query="?top=4")["outputs"]
        assert output["labels"] == ["a", "b", "c", "" if name == "short" else "d"]
        assert ("3 labels" in output.get("warning", "")) == (name == "short")


def test_compression_follows_the_headers(server: Server) -> None:
    path, text = "/v2/models/UINT8/infer", json.dumps({"inputs": [GOOD]}).encode()
    joined = gzip.compress(text[:9]) + gzip.compress(text[9:])
    for accepted, chosen in [
        ("br, gzip", "gzip"),
        ("gzip;q=0.2, deflate", "deflate"),
        ("br", None),
    ]:
        reply = server.post(path, joined, {"Content-Encoding": "GZIP", "Accept-Encoding": accepted})
        assert reply.headers["Content-Encoding"] == chosen
        body = zlib.decompress(reply.body, 31 if chosen == "gzip" else 15) if chosen else reply.body
        assert json.loads(body)["outputs"][0]["data"] == [1, 2, 3]
    for body in (text, joined[:-3], b""):
        reply = server.post(path, body, {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"})
        assert (reply.status, "not the gzip" in reply.json()["error"]) == (400, True)
    assert server.post(path, text, {"Content-Encoding": "br"}).status == 501


def test_a_long_query_is_refused_rather_than_cut(server: Server) -> None:
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 3, 2]}]}
    path = "/v2/models/FP32/infer?" + "unknown=1&" * 15 + "top=1"
    assert server.post(path, body).json()["outputs"][0]["data"] == [3]
    assert "16 parameters" in server.post(path + "&id=x", body).json()["error"]
