"""Inputs whose file declares no shape at all, in every form of request."""

import io
from collections.abc import Iterator

import numpy as np
import pytest

from tests import support
from tests.support import Server, random_tensor
from tests.support.onnx_agreement import fault_in
from tests.support.onnx_graphs import Graph


def shapeless(g: Graph) -> str:
    name = g.input(np.float32([0]))
    g.proto.input[-1].type.tensor_type.ClearField("shape")
    return name


def graphs() -> dict[str, Graph]:
    made = {name: Graph() for name in ("negated", "related", "convolved")}
    g = made["negated"]
    g.output(g.op("Neg", shapeless(g)))
    g = made["related"]
    x = shapeless(g)
    g.output(g.op("Softmax", x, axis=0), g.op("Shape", x), g.op("Transpose", x))
    g = made["convolved"]
    g.output(g.op("Conv", shapeless(g), np.ones((2, 3, 3, 3), "f4")))
    return made


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("any-rank")
    for name, g in graphs().items():
        g.save(folder / f"{name}.onnx")
    with support.serve(folder) as running:
        yield running


def test_each_request_chooses_the_rank(server: Server, rng: np.random.Generator) -> None:
    shapes = {
        "negated": [[], [0], [1], [3], [2, 3], [1, 2, 1, 2, 1, 2, 1, 2]],
        "related": [[3], [4, 2], [2, 3, 4]],
        "convolved": [[2, 3, 5, 4]],
    }
    for name, g in graphs().items():
        for shape in shapes[name]:
            feed = {"v1": random_tensor(rng, shape)}
            assert fault_in(server, name, feed, g.expected(feed)) is None
    with pytest.raises(support.RequestError) as caught:
        server.infer("convolved", [np.zeros((3, 5), "f4")])
    assert caught.value.status == 400


def test_metadata(server: Server) -> None:
    described = server.metadata("convolved")
    assert described["inputs"][0]["shape"] == [-1]
    assert described["outputs"][0]["shape"] == [-1, 2, -1, -1]
    assert server.get("/v2/models/negated/config").json()["max_batch_size"] == 0
    signatures = server.get("/v1/models/negated/metadata").json()["metadata"]["signature_def"]
    for ports in "inputs", "outputs":
        (port,) = signatures["signature_def"]["serving_default"][ports].values()
        assert port["tensor_shape"] == {"dim": [], "unknown_rank": True}


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_json_and_arrays_keep_their_shape(server: Server, shape: tuple[int, ...]) -> None:
    x = np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)
    entry = {"name": "v1", "datatype": "FP32", "shape": shape, "data": x.ravel().tolist()}
    file = io.BytesIO()
    np.save(file, x)
    for body, headers in (
        ({"inputs": [entry]}, {}),
        (file.getvalue(), {"Content-Type": "application/x-npy"}),
    ):
        (y,) = server.post("/v2/models/negated/infer", body, headers).checked().json()["outputs"]
        assert (y["shape"], y["data"]) == (list(shape), (-x).ravel().tolist())
    for asked, answered in [("inputs", "outputs"), ("instances", "predictions")][: 1 + bool(shape)]:
        reply = server.post("/v1/models/negated:predict", {asked: x.tolist()}).checked()
        assert reply.json()[answered] == (-x).tolist()


def test_a_raw_body_is_a_vector(server: Server) -> None:
    x, length = np.float32([1, 2, 3]), "Inference-Header-Content-Length"
    reply = server.post("/v2/models/negated/infer", x.tobytes(), {length: "0"}).checked()
    assert b'"shape":[3]' in reply.body
    assert reply.body.endswith((-x).tobytes())
