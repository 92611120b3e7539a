"""Every call, from the client that people really use for it."""

import asyncio
import json
import os
import queue
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, json_format, unknown_fields
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.utils import InferenceServerException

from tests.integration.api.conftest import TYPES
from tests.support import Array, numpy_type, rpc, strings, type_name
from tests.support import serving as s
from tests.support.commands import tensord
from tests.support.text_models import TextModels

GRPCURL = os.environ.get("GRPCURL") or shutil.which("grpcurl")
needs_grpcurl = pytest.mark.skipif(not GRPCURL, reason="needs grpcurl, as `.ci/run grpcurl` gets")


def extremes(datatype: str) -> Array:
    if datatype == "BYTES":
        return strings([[b"", b"\0\xff", "é".encode()]])
    dtype = np.dtype(numpy_type(datatype))
    if dtype.kind == "b":
        return np.array([[True, False, True]])
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([[limits.min, 1, limits.max]], dtype)


def tensor(x: Array, name: str = "x") -> Any:
    return triton.InferInput(name, x.shape, type_name(x.dtype)).set_data_from_numpy(x)


def failure(call: Any, *arguments: Any, **options: Any) -> tuple[str, str]:
    with pytest.raises((grpc.RpcError, InferenceServerException)) as caught:
        call(*arguments, **options)
    error = caught.value
    if isinstance(error, InferenceServerException):
        return error.status().removeprefix("StatusCode."), error.message()
    return error.code().name, error.details()


@pytest.mark.parametrize("datatype", TYPES.split())
def test_each_type_comes_back(served: rpc.Served, client: Any, datatype: str) -> None:
    x = extremes(datatype)
    y = client.infer(datatype, [tensor(x)]).as_numpy("y")
    assert y.dtype == x.dtype and np.array_equal(y, x)
    if datatype != "FP16":
        response = served.triton.ModelInfer(rpc.infer_request(datatype, typed=True, x=x))
        assert np.array_equal(triton.InferResult(response).as_numpy("y"), x)


def test_a_reply_has_its_id_and_timing(served: rpc.Served) -> None:
    request = rpc.row("double", 4)
    request.id = "é 7"
    response, call = served.triton.ModelInfer.with_call(request, metadata=[("x-request-id", "r")])
    assert (response.model_name, response.model_version, response.id) == ("double", "1", "é 7")
    assert rpc.floats(response) == [8]
    assert response.parameters["batch_size"].int64_param == 1
    assert response.parameters["infer_ms"].double_param > 0
    metadata = dict(call.initial_metadata())
    assert "infer;dur=" in metadata["server-timing"] and metadata["x-request-id"] == "r"


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_large_tensor(client: Any, rng: np.random.Generator, compression: str | None) -> None:
    x = rng.integers(0, 9, [2, 200_000 if compression else 5_000_000]).astype("f4")
    result = client.infer("free", [tensor(x)], compression_algorithm=compression)
    assert np.array_equal(result.as_numpy("y"), x)


def test_outputs_signatures_classes_and_sequences(client: Any) -> None:
    a, b = np.array([[5, 7]], "f4"), np.array([[1, 2]], "f4")
    wanted = [triton.InferRequestedOutput(name) for name in ("difference", "sum")]
    result = client.infer("pair", [tensor(b, "b"), tensor(a, "a")], outputs=wanted)
    assert np.array_equal([result.as_numpy("sum"), result.as_numpy("difference")], [a + b, a - b])
    n = np.array([1, 2, 3], "f4")
    result = client.infer("pair", [tensor(n, "n")], parameters={"signature": "negate"})
    assert np.array_equal(result.as_numpy("minus"), -n)

    best = [triton.InferRequestedOutput("y", class_count=2)]
    result = client.infer("classes", [tensor(np.array([[3, 1, 0, 2]], "f4"))], outputs=best)
    assert result.as_numpy("y").tolist() == [[b"3.000000:0:cat", "2.000000:3:bär".encode()]]

    one = [tensor(np.ones([1, 1], "f4"))]
    for start, total in (True, 1), (False, 3):
        for name in 7, "7":
            result = client.infer("total", one, sequence_id=name, sequence_start=start, priority=1)
            assert rpc.floats(result.get_response()) == [total]


def test_a_stream_answers_in_order_and_outlives_errors(client: Any) -> None:
    results: queue.Queue[Any] = queue.Queue()
    client.start_stream(lambda result, error: results.put(result or error))
    for i in range(600):
        x = [tensor(np.full([1, 1], i, "f4"))]
        client.async_stream_infer("absent" if i == 5 else "double", x, request_id=str(i))
    client.stop_stream()
    answers = [results.get_nowait() for _ in range(600)]
    assert "'absent' is not found" in answers.pop(5).message()
    expected = [(str(i), 2 * i) for i in range(600) if i != 5]
    assert [(a.get_response().id, a.as_numpy("y").item()) for a in answers] == expected


def test_a_stream_can_ask_to_end_at_an_error(served: rpc.Served) -> None:
    requests = [rpc.row("double", 1), rpc.row("absent", 1), rpc.row("double", 2)]
    replies = served.triton.ModelStreamInfer(
        iter(requests), metadata=[("triton_grpc_error", "true")]
    )
    assert rpc.floats(next(replies).infer_response) == [2]
    assert failure(next, replies)[0] == "NOT_FOUND"


def test_asyncio(served: rpc.Served) -> None:
    async def steps() -> Any:
        for i in range(4):
            flags = {"sequence_id": 99, "sequence_start": i == 0, "sequence_end": i == 3}
            yield {"model_name": "total", "inputs": [tensor(np.full([1, 1], i, "f4"))], **flags}

    async def ask() -> None:
        async with triton_aio.InferenceServerClient(served.address, channel_args=rpc.OPTIONS) as c:
            calls = [c.infer("double", [tensor(np.full([1, 1], i, "f4"))]) for i in range(300)]
            results = await asyncio.gather(*calls)
            assert [r.as_numpy("y").item() for r in results] == list(range(0, 600, 2))
            totals = [rpc.floats(r.get_response()) async for r, _ in c.stream_infer(steps())]
            assert totals == [[0], [1], [4], [11]]

    asyncio.run(ask())


def test_documents_are_those_of_http(served: rpc.Served, client: Any) -> None:
    def over_http(path: str, kind: Any) -> Any:
        document = served.http.get(path).checked().json()
        return json_format.ParseDict(document, kind(), ignore_unknown_fields=True)

    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("pair")
    assert not client.is_model_ready("absent") and not client.is_model_ready("pair", "2")
    assert client.get_server_metadata() == over_http("/v2", service_pb2.ServerMetadataResponse)
    client.infer("FP32", [tensor(extremes("FP32"))])
    for name in "FP32", "BYTES", "planar", "total", "free":
        path = f"/v2/models/{name}"
        assert client.get_model_metadata(name) == over_http(path, service_pb2.ModelMetadataResponse)
        config = client.get_model_config(name, "1").config
        assert config.input and config == over_http(f"{path}/config", model_config_pb2.ModelConfig)
    for name, path in ("FP32", "/v2/models/FP32/stats"), ("", "/v2/models/stats"):
        statistics = client.get_inference_statistics(name)
        assert statistics == over_http(path, service_pb2.ModelStatisticsResponse)
        assert any(model.batch_stats for model in statistics.model_stats)


def test_loading_and_settings(served: rpc.Served, client: Any) -> None:
    def states() -> dict[str, str]:
        return {model.name: model.state for model in client.get_model_repository_index().models}

    client.unload_model("rgba")
    assert states()["rgba"] == "UNAVAILABLE" and not client.is_model_ready("rgba")
    ready = served.triton.RepositoryIndex(service_pb2.RepositoryIndexRequest(ready=True)).models
    assert {model.name for model in ready} == states().keys() - {"rgba"}
    client.load_model("rgba")
    assert states()["rgba"] == "READY"
    assert failure(client.load_model, "absent")[0] == "NOT_FOUND"
    upload = {"config": "{}", "files": {"file:1/model.onnx": b"\xff"}}
    assert failure(client.load_model, "rgba", **upload)[0] == "INVALID_ARGUMENT"

    assert client.get_trace_settings().settings["trace_level"].value == ["OFF"]
    assert client.get_log_settings().settings["log_info"].bool_param
    assert not client.get_cuda_shared_memory_status().regions
    client.unregister_cuda_shared_memory()
    assert {
        failure(client.update_trace_settings, settings={"trace_rate": "1"})[0],
        failure(client.update_log_settings, {"log_info": False})[0],
        failure(client.register_cuda_shared_memory, "a", b"AAAA", 0, 1)[0],
    } == {"UNIMPLEMENTED"}


def test_wrong_requests_are_told_why(served: rpc.Served) -> None:
    def check(request: Any, code: str, text: str) -> None:
        found = failure(served.triton.ModelInfer, request)
        assert found[0] == code and text in found[1], found

    x = np.ones([1, 3], "f4")
    check(rpc.infer_request("100% é", x=x), "NOT_FOUND", "'100% é' is not found")
    check(rpc.infer_request("FP32/config", x=x), "NOT_FOUND", "is not found")
    check(rpc.infer_request("FP32\0", x=x), "INVALID_ARGUMENT", "a name must be text")
    check(rpc.infer_request("FP32", z=x), "INVALID_ARGUMENT", "no input 'z'")
    check(rpc.infer_request("FP32"), "INVALID_ARGUMENT", "is missing")
    for typed, change, text in (
        (False, lambda r: r.raw_input_contents.append(b""), "more entries"),
        (False, lambda r: r.inputs[0].shape.append(2), "have 3 bytes; expected 6"),
        (False, lambda r: r.inputs[0].shape.append(-1), "expected the real size"),
        (False, lambda r: r.inputs[0].shape.extend([1] * 20), "more than 8 axes"),
        (False, lambda r: setattr(r.inputs[0], "datatype", "INT9"), "'INT9'"),
        (False, lambda r: setattr(r, "model_version", "one"), "'one'"),
        (True, lambda r: r.raw_input_contents.append(b"abc"), "cannot be mixed"),
        (True, lambda r: r.inputs[0].contents.int_contents.append(1), "more values"),
        (True, lambda r: r.inputs[0].contents.int_contents.pop(), "have 2 values"),
        (True, lambda r: r.inputs[0].contents.int_contents.insert(0, 128), "128, which INT8"),
    ):
        request = rpc.infer_request("INT8", typed=typed, x=x.astype("i1"))
        change(request)
        check(request, "INVALID_ARGUMENT", text)


def tf_call(served: rpc.Served, method: str, reply: Any, request: Any) -> Any:
    call = served.channel.unary_unary(f"/tensorflow.serving.{method}")
    return reply.FromString(call(request.SerializeToString()))


def predict(served: rpc.Served, request: Any) -> Any:
    reply = rpc.tf_messages("predict_pb2").PredictResponse
    return tf_call(served, "PredictionService/Predict", reply, request)


def test_tf_serving_predicts_in_each_type(served: rpc.Served) -> None:
    for datatype in TYPES.split():
        request = rpc.predict_request(datatype, x=extremes(datatype))
        assert predict(served, request).outputs["y"] == request.inputs["x"]

    x = np.arange(20_000, dtype="f4").reshape(2, -1)
    request = rpc.predict_request("free", x=x)
    request.inputs["x"].ClearField("float_val")
    request.inputs["x"].tensor_content = x.tobytes()
    assert predict(served, request).outputs["y"].float_val == x.ravel().tolist()

    request = rpc.predict_request("pair", a=x[:1, 3:5], b=x[:1, :2])
    del request.inputs["a"].float_val[1:]  # The last value fills the rest,
    del request.inputs["b"].float_val[:]  # and none means zeros.
    request.output_filter.append("sum")
    request.model_spec.version.value = 1
    response = predict(served, request)
    assert {name: y.float_val for name, y in response.outputs.items()} == {"sum": [3, 3]}
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("pair", 1, "serving_default")
    request.model_spec.version.value = 0
    assert failure(predict, served, request)[0] == "NOT_FOUND"

    request = rpc.predict_request("free", x=x[:, :1])
    request.inputs["x"].tensor_shape.dim[1].size = 10**9
    assert failure(predict, served, request)[0] == "RESOURCE_EXHAUSTED"


def test_tf_serving_describes(served: rpc.Served) -> None:
    messages = rpc.tf_messages("get_model_metadata_pb2")
    request = messages.GetModelMetadataRequest(
        model_spec={"name": "pair"}, metadata_field=["signature_def"]
    )
    method = "PredictionService/GetModelMetadata"
    response = tf_call(served, method, messages.GetModelMetadataResponse, request)
    signatures = messages.SignatureDefMap()
    assert response.model_spec.version.value == 1
    assert response.metadata["signature_def"].Unpack(signatures)
    document = served.http.get("/v1/models/pair/metadata").json()["metadata"]["signature_def"]
    assert signatures == json_format.ParseDict(document, messages.SignatureDefMap())
    assert signatures.signature_def["negate"].inputs["n"].tensor_shape.dim

    messages = rpc.tf_messages("get_model_status_pb2")
    request = messages.GetModelStatusRequest(model_spec={"name": "pair"})
    method = "ModelService/GetModelStatus"
    (status,) = tf_call(
        served, method, messages.GetModelStatusResponse, request
    ).model_version_status
    assert (status.version, status.state, status.status.error_code) == (1, status.AVAILABLE, 0)


def test_health(served: rpc.Served, client: Any) -> None:
    health, ask = health_pb2_grpc.HealthStub(served.channel), health_pb2.HealthCheckRequest
    answers = health_pb2.HealthCheckResponse
    for name in "", "inference.GRPCInferenceService", "double":
        assert health.Check(ask(service=name)).status == answers.SERVING
    assert failure(health.Check, ask(service="absent"))[0] == "NOT_FOUND"
    assert next(health.Watch(ask(service="absent"))).status == answers.SERVICE_UNKNOWN
    watch = health.Watch(ask(service="grey"), timeout=30)
    assert next(watch).status == answers.SERVING
    client.unload_model("grey")
    assert next(watch).status == answers.NOT_SERVING
    client.load_model("grey")
    assert next(watch).status == answers.SERVING
    watch.cancel()


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_agrees_with_the_real_definitions(served: rpc.Served, version: str) -> None:
    def fields_of(data: bytes) -> list[Any]:
        return list(unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)))

    def ask(number: int, text: str) -> list[bytes]:
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        question = bytes([number << 3 | 2, len(text)]) + text.encode()
        (reply,) = served.channel.stream_stream(path)(iter([question]))
        return [field.data for field in fields_of(fields_of(reply)[-1].data)]

    def compare(ours: Any, real: Any) -> None:
        for field in ours.fields:
            other = real.fields_by_name[field.name]
            facts = [
                (f.number, f.type, f.is_repeated, not f.containing_oneof) for f in (field, other)
            ]
            assert facts[0] == facts[1], field.full_name
            for value in field.enum_type.values if field.enum_type else []:
                assert other.enum_type.values_by_name[value.name].number == value.number
            if field.message_type:
                compare(field.message_type, other.message_type)

    rpc.tf_messages("predict_pb2")
    services = [fields_of(entry)[0].data.decode() for entry in ask(7, "")]
    assert len(services) == 6
    compared = 0
    for name in services:
        pool = descriptor_pool.DescriptorPool()
        for file in reversed(ask(4, name)):
            pool.Add(descriptor_pb2.FileDescriptorProto.FromString(file))
        for method in pool.FindServiceByName(name).methods if "reflection" not in name else []:
            for message in method.input_type, method.output_type:
                compare(message, descriptor_pool.Default().FindMessageTypeByName(message.full_name))
            compared += 1
    real = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    assert compared == len(real.methods) + 3 + 2
    assert ask(4, "no.Such")[0] == grpc.StatusCode.NOT_FOUND.value[0]


def test_a_text_model_takes_bytes(rng: np.random.Generator, tmp_path: Path) -> None:
    models, texts = TextModels(rng, tmp_path), ["a b c", "d"]
    with rpc.serve(tmp_path) as served:
        x = strings([text.encode() for text in texts])
        response = served.triton.ModelInfer(rpc.infer_request("embeds", text=x))
        found = triton.InferResult(response).as_numpy(response.outputs[0].name)
        np.testing.assert_allclose(found, [models.embedding(text) for text in texts], atol=1e-5)
        assert response.parameters["tokens"].int64_param == 8
        request = rpc.infer_request("ranks", typed=True, text=x[:1], text_pair=x[1:])
        (logit,) = np.frombuffer(served.triton.ModelInfer(request).raw_output_contents[0], "f4")
        (expected,) = served.http.infer("ranks", {"text": x[:1], "text_pair": x[1:]})[0].ravel()
        assert logit == expected


@needs_grpcurl
def test_grpcurl_needs_no_files(served: rpc.Served, small_models: Path, tmp_path: Path) -> None:
    def grpcurl(*words: str, data: Any = None) -> str:
        flags = ["-plaintext", *(["-d", json.dumps(data)] if data else []), served.address]
        return subprocess.check_output([str(GRPCURL), *flags, *words], text=True, timeout=30)

    assert "tensorflow.serving.PredictionService" in grpcurl("list").split()
    assert "rpc ModelStreamInfer ( stream" in grpcurl("describe")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    spec = {"model_spec": {"name": "double", "version": 1}}
    assert "DT_FLOAT" in grpcurl("tensorflow.serving.PredictionService/GetModelMetadata", data=spec)

    model = small_models / "double.tflite"
    printed = tensord("example", model, "--grpc", served.address, cwd=tmp_path).stdout
    (line,) = [line for line in printed.splitlines() if line.startswith("grpcurl ")]
    line = line.replace("grpcurl", str(GRPCURL), 1)
    reply = subprocess.check_output(line, shell=True, cwd=tmp_path, timeout=30)
    (x,) = json.loads((tmp_path / "double-example/request.json").read_text())["inputs"][0]["data"]
    response = json_format.Parse(reply, service_pb2.ModelInferResponse())
    assert rpc.floats(response) == [2 * np.float32(x)]


@pytest.mark.skipif(not shutil.which("h2load"), reason="needs `scripts/install-packages check`")
def test_h2load_gets_only_answers(served: rpc.Served, tmp_path: Path) -> None:
    def answered() -> float:
        return s.metric(served.http, "nv_inference_request_success", 'model="double"')

    (tmp_path / "message").write_bytes(rpc.framed(rpc.row("double", 1)))
    before, url = answered(), f"http://{served.address}{rpc.TRITON}ModelInfer"
    flags = ["-n4000", "-c4", "-m8", "-Hcontent-type: application/grpc", "-d", tmp_path / "message"]
    report = subprocess.check_output(["h2load", *flags, url], text=True, timeout=60)
    assert re.search(r"\b4000 succeeded", report) and answered() == before + 4000
