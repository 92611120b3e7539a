"""Triton's own Python client, unmodified."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support import Array, Serve, Server, random_tensor
from tests.support.serving import running_total


@pytest.fixture
def client(server: Server) -> Iterator[Any]:
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=8) as connected:
        yield connected


def given(value: Array, binary: bool = True, name: str = "x") -> list[Any]:
    tensor = triton.InferInput(name, value.shape, np_to_triton_dtype(value.dtype))
    return [tensor.set_data_from_numpy(value, binary_data=binary)]


def test_health_and_metadata(client: Any) -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("FP32") and client.is_model_ready("FP32", "1")
    assert not client.is_model_ready("FP32", "2") and not client.is_model_ready("nothing")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("BYTES", "1")
    assert (metadata["name"], metadata["versions"]) == ("BYTES", ["1"])
    assert metadata["inputs"] == [{"name": "x", "datatype": "BYTES", "shape": [-1, 3]}]
    with pytest.raises(InferenceServerException, match="nothing"):
        client.get_model_metadata("nothing")


@pytest.mark.parametrize(
    ("model", "batches", "expected"),
    [
        ("BYTES", True, ("TYPE_STRING", [3], "FORMAT_NONE")),
        ("free", False, ("TYPE_FP32", [2, -1], "FORMAT_NONE")),
        ("rgb", True, ("TYPE_UINT8", [12, 16, 3], "FORMAT_NHWC")),
        ("planar", True, ("TYPE_FP32", [3, 12, 16], "FORMAT_NCHW")),
    ],
)
def test_configuration(client: Any, model: str, batches: bool, expected: Any) -> None:
    config = client.get_model_config(model)
    (port,) = config["input"]
    assert (port["data_type"], port["dims"], port["format"]) == expected
    assert (config["max_batch_size"] > 0) == batches


@pytest.mark.parametrize("datatype", ["BOOL", "UINT8", "INT16", "UINT64", "INT64", "FP32", "FP64"])
def test_json_and_binary_agree(client: Any, rng: np.random.Generator, datatype: str) -> None:
    x = random_tensor(rng, [70, 3], datatype)
    for binary in (False, True):
        outputs = [triton.InferRequestedOutput("y", binary_data=binary)]
        result = client.infer(datatype, given(x, binary), outputs=outputs, request_id="r1")
        np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)
        assert result.get_response()["id"] == "r1"


def test_strings_and_halves(client: Any) -> None:
    for model, x in [
        ("BYTES", np.array([[b"", b"\xff\0", b"c"]], object)),
        ("FP16", np.eye(3, dtype="f2")),
    ]:
        np.testing.assert_array_equal(client.infer(model, given(x)).as_numpy("y"), x, strict=True)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client: Any, rng: np.random.Generator, algorithm: str) -> None:
    options = {f"{side}_compression_algorithm": algorithm for side in ("request", "response")}
    x = random_tensor(rng, [2, 40000], "FP32")
    np.testing.assert_array_equal(client.infer("free", given(x), **options).as_numpy("y"), x)
    with pytest.raises(InferenceServerException, match="expected"):
        client.infer("FP32", given(x), **options)


def test_classification(client: Any) -> None:
    outputs = [triton.InferRequestedOutput("y", class_count=2)]
    scores = np.array([[3.3, 9, 1, 2]], "f4")
    result = client.infer("classes", given(scores), outputs=outputs)
    assert result.as_numpy("y").tolist() == [[b"9.000000:1", b"3.300000:0:cat"]]
    result = client.infer("quantised", given(scores.astype("i1")), outputs=outputs)
    assert result.as_numpy("y").tolist() == [[b"9:1", b"3:0"]]
    result = client.infer("free", given(scores.reshape(2, 2)), outputs=outputs)
    assert result.as_numpy("y").tolist() == [b"9.000000:1", b"3.300000:0"]


def test_requests_in_one_batch_keep_their_own_form(serve: Serve, repository: Path) -> None:
    server = serve(repository / "pair/1/model.tflite", "--max-batch", 8, "--max-delay-us", 20000000)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=8) as client:
        pending = []
        for i in range(8):
            inputs = given(np.full((1, 2), i, "f4"), i < 4, "a") + given(
                np.ones((1, 2), "f4"), name="b"
            )
            wanted = triton.InferRequestedOutput(
                ["sum", "difference"][i % 2], binary_data=i % 4 < 2
            )
            pending.append(client.async_infer("model", inputs, outputs=[wanted], request_id=str(i)))
        for i, result in enumerate(request.get_result() for request in pending):
            reply = result.get_response()
            (output,) = reply["outputs"]
            assert (reply["id"], reply["parameters"]["batch_size"]) == (str(i), 8)
            assert ("data" in output) == (i % 4 >= 2)
            assert result.as_numpy(output["name"]).tolist() == [[i - 1 if i % 2 else i + 1] * 2]


def test_sequences_keep_their_own_state(serve: Serve, tmp_path: Path) -> None:
    (tmp_path / "total.tflite").write_bytes(running_total())
    with triton.InferenceServerClient(f"127.0.0.1:{serve(tmp_path).port}") as client:
        assert "sequence_batching" in client.get_model_config("total")

        def step(value: float, sequence: int | str, **flags: bool) -> Any:
            x = given(np.array([[value]], "f4"))
            result = client.infer("total", x, sequence_id=sequence, **flags)
            return result.as_numpy(result.get_response()["outputs"][0]["name"]).item()

        ids = [2**63 + 1, 2**63 + 2, "text"]  # As doubles, the first two would be equal.
        assert [step(i, id, sequence_start=True) for i, id in enumerate(ids)] == [0, 1, 2]
        assert [step(10, id, sequence_end=True) for id in ids] == [10, 12, 14]
        with pytest.raises(InferenceServerException, match="sequence"):
            step(1, "text")


def test_a_timeout_ends_the_wait(serve: Serve, repository: Path) -> None:
    server = serve(repository / "FP32", "--max-delay-us", 200_000)
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    with client, pytest.raises(InferenceServerException, match="timeout expired"):
        client.infer("FP32", given(np.zeros((1, 3), "f4")), timeout=1)


def test_statistics_count_rows_and_requests(client: Any) -> None:
    x = np.zeros((5, 3), "u4")
    client.infer("UINT32", given(x), priority=1, timeout=60_000_000, parameters={"mine": "ignored"})
    (model,) = client.get_inference_statistics("UINT32", "1")["model_stats"]
    assert (model["version"], model["inference_count"], model["execution_count"]) == ("1", 5, 1)
    assert model["inference_stats"]["success"]["count"] == 1
    assert [batch["batch_size"] for batch in model["batch_stats"]] == [5]
    assert model in client.get_inference_statistics()["model_stats"]


def test_repository_calls(client: Any) -> None:
    def state() -> Any:
        return next(e["state"] for e in client.get_model_repository_index() if e["name"] == "INT32")

    client.unload_model("INT32")
    assert state() != "READY" and not client.is_model_ready("INT32")
    client.load_model("INT32")
    assert state() == "READY"
    client.load_model("INT32", config='{"parameters": {"a": {"string_value": "b"}}}')
    assert client.get_model_config("INT32")["parameters"] == {"a": {"string_value": "b"}}
    with pytest.raises(InferenceServerException, match="cannot upload 'file:1/m'"):
        client.load_model("INT32", config="{}", files={"file:1/m": b"m"})


def test_mobilenet_finds_the_hotdog(serve: Serve, real_models: Path) -> None:
    name, photo = "mobilenet_v2_224_uint8", real_models / "photos/hot_dog.jpg"
    server = serve(
        real_models / f"{name}.tflite", "--labels", real_models / "labels/imagenet_labels.txt"
    )
    pixels = np.asarray(Image.open(photo).resize((224, 224)))[None]
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        metadata = client.get_model_metadata(name)
        x, y = metadata["inputs"][0]["name"], metadata["outputs"][0]["name"]

        def answer(value: Array, binary: bool, classes: int = 0) -> Any:
            outputs = [triton.InferRequestedOutput(y, binary, classes)]
            return client.infer(name, given(value, binary, x), outputs=outputs).as_numpy(y)

        np.testing.assert_array_equal(answer(pixels, False), answer(pixels, True), strict=True)
        assert b"hotdog" in answer(pixels, True, 1)[0, 0]
        assert b"hotdog" in answer(np.array([photo.read_bytes()], object), True, 1)[0, 0]
