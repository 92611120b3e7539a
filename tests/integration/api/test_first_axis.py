"""What the protocols make of a first axis: any size, the limit on rows, and no batch axis."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests import support
from tests.support import Serve, Server
from tests.support import serving as s
from tests.support.onnx_graphs import Graph

Array = np.ndarray[Any, Any]
Feed = dict[str, Array]
MANY = 70_000  # More than the default limit on rows.


def numbers(*shape: int) -> Array:
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def negating(*shapes: list[int]) -> bytes:
    """Inputs v1, v3 and so on, each negated by itself. A size of -1 is free."""
    g = Graph()
    for shape in shapes:
        free = [axis for axis, size in enumerate(shape) if size < 0]
        g.output(g.op("Neg", g.input(numbers(*map(abs, shape)), free)))
    return g.serialised()


def running_sum() -> bytes:
    g = Graph()
    return g.output(g.op("CumSum", g.input(numbers(1, 2), free=[0, 1]), 0)).serialised()


def gain() -> bytes:
    g = Graph()
    return g.output(g.op("Mul", g.input(numbers(1, 2)), g.input(np.array(1, "f4")))).serialised()


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    files = {
        "samples.onnx": negating([-1]),
        "points.onnx": negating([-1, 2]),
        "towers.onnx": negating([-1, 2], [-1, 2]),
        "fixed.onnx": negating([1, 2]),
        "pixels.onnx": negating([-1, 1, 1, 3]),
        "sums.onnx": running_sum(),
        "gain.onnx": gain(),
    }
    folder = s.put(tmp_path_factory.mktemp("first_axis"), files)
    for name in "points", "fixed":
        s.put(folder / f"unbatched_{name}", {"1/model.onnx": files[f"{name}.onnx"]})
        s.put(folder / f"unbatched_{name}", {"config.pbtxt": "max_batch_size: 0"})
    return folder


@pytest.fixture(scope="module")
def server(models: Path) -> Iterator[Server]:
    with support.serve(models) as running:
        yield running


def request(feed: Feed, **parameters: Any) -> dict[str, Any]:
    inputs = [
        {"name": name, "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in feed.items()
    ]
    return {"inputs": inputs, "parameters": parameters}


def arrays(reply: Any) -> list[Array]:
    return [np.reshape(output["data"], output["shape"]) for output in reply["outputs"]]


def as_json(server: Server, model: str, feed: Feed, **parameters: Any) -> list[Array]:
    reply = server.post(f"/v2/models/{model}/infer", request(feed, **parameters))
    return arrays(reply.checked().json())


def as_form(server: Server, model: str, feed: Feed) -> list[Array]:
    body = io.BytesIO()
    for name, x in feed.items():
        body.write(f'--cut\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode())
        np.save(body, x)
        body.write(b"\r\n")
    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    reply = server.post(f"/v2/models/{model}/infer", body.getvalue() + b"--cut--\r\n", headers)
    return arrays(reply.checked().json())


def as_columns(server: Server, model: str, feed: Feed) -> list[Array]:
    body = {"inputs": {name: x.tolist() for name, x in feed.items()}}
    outputs = server.post(f"/v1/models/{model}:predict", body).checked().json()["outputs"]
    values = outputs.values() if len(feed) > 1 else [outputs]
    return [
        np.reshape(y, (len(y), *x.shape[1:])) for x, y in zip(feed.values(), values, strict=True)
    ]


def stream(server: Server, model: str, feed: Feed) -> list[Any]:
    reply = server.post(f"/v2/models/{model}/infer_stream", request(feed)).checked()
    return sorted(map(json.loads, reply.body.splitlines()[:-1]), key=lambda event: event["row"])


WAYS: list[Callable[[Server, str, Feed], list[Array]]] = [
    as_json,
    Server.infer,
    as_form,
    as_columns,
]


@pytest.mark.parametrize("send", WAYS)
def test_first_axes_may_differ_be_empty_or_be_long(server: Server, send: Any) -> None:
    cases = [
        ("towers", {"v1": numbers(a, 2), "v3": numbers(b, 2)}) for a, b in [(2, 5), (0, 3), (0, 0)]
    ]
    cases += [("points", {"v1": numbers(rows, 2)}) for rows in (0, MANY)]
    for model, feed in [*cases, ("samples", {"v1": numbers(160_000)})]:
        for x, y in zip(feed.values(), send(server, model, feed), strict=True):
            assert np.array_equal(y, -x), model


@pytest.mark.parametrize("rows", [0, MANY])
def test_instances_and_raw_bodies_may_be_empty_or_long(server: Server, rows: int) -> None:
    x = numbers(rows, 2)
    reply = server.post("/v1/models/points:predict", {"instances": [{"v1": r} for r in x.tolist()]})
    assert reply.checked().json()["predictions"] == (-x).tolist()
    raw = {"Inference-Header-Content-Length": "0"}
    reply = server.post("/v2/models/points/infer", x.tobytes(), raw).checked()
    assert reply.body[int(reply.headers["Inference-Header-Content-Length"]) :] == (-x).tobytes()


def test_a_stream_cuts_only_independent_rows_that_all_inputs_share(server: Server) -> None:
    for first, second, items in (3, 3, 3), (2, 5, 1), (0, 0, 1):
        feed = {"v1": numbers(first, 2), "v3": numbers(second, 2)}
        events = stream(server, "towers", feed)
        assert len(events) == items
        for x, *parts in zip(feed.values(), *map(arrays, events), strict=True):
            assert np.array_equal(np.concatenate(parts), -x)
    (whole,) = stream(server, "sums", {"v1": numbers(3, 2)})
    assert np.array_equal(arrays(whole)[0], numbers(3, 2).cumsum(0))
    assert len(stream(server, "unbatched_points", {"v1": numbers(3, 2)})) == 1


def test_the_default_limit_bounds_runs_images_and_items(server: Server) -> None:
    many = request({"v1": numbers(MANY, 2)})
    images = {"name": "v1", "datatype": "BYTES", "shape": [MANY], "data": [""] * MANY}
    for path, body in [
        ("fixed/infer", many),
        ("points/infer_stream", many),
        ("points/infer_stream", b"{}\n" * MANY),
        ("pixels/infer", {"inputs": [images]}),
    ]:
        reply = server.post(f"/v2/models/{path}", body)
        assert (reply.status, "--max-rows" in reply.json()["error"]) == (413, True), path


def test_a_limit_that_was_set_bounds_a_free_axis_too(serve: Serve, models: Path) -> None:
    server = serve(models / "points.onnx", "--max-rows", 3)
    path = "/v2/models/points/infer"
    assert [server.post(path, request({"v1": numbers(n, 2)})).status for n in (3, 4)] == [200, 413]


def test_rows_that_are_not_independent_are_still_ranked_and_sent_raw(server: Server) -> None:
    (best,) = as_json(server, "sums", {"v1": numbers(3, 2)}, top=1)
    assert best.tolist() == [[1], [4], [9]]
    assert as_json(server, "sums", {"v1": numbers(1, 2)}, top=1)[0].tolist() == [1]
    raw = {"Inference-Header-Content-Length": "0"}
    reply = server.post("/v2/models/sums/infer", numbers(5).tobytes(), raw).checked()
    assert reply.body.endswith(numbers(5).tobytes())


def test_a_max_batch_size_of_0_means_no_batch_axis(server: Server) -> None:
    for model, dims in ("unbatched_points", [-1, 2]), ("unbatched_fixed", [1, 2]):
        config = server.get(f"/v2/models/{model}/config").json()
        assert (config["max_batch_size"], "dynamic_batching" in config) == (0, False)
        assert config["input"][0]["dims"] == config["output"][0]["dims"] == dims
        assert server.metadata(model)["inputs"][0]["shape"] == dims

    def classes(model: str, rows: int) -> Any:
        return as_json(server, model, {"v1": -numbers(rows, 2)}, classification=1)[0].tolist()

    by_row = [["1.000000:1"], ["3.000000:1"]]
    assert classes("points", 2) == classes("unbatched_fixed", 2) == by_row
    assert classes("unbatched_points", 2) == ["3.000000:3"]
    assert classes("unbatched_fixed", 1) == ["1.000000:1"]


@pytest.mark.parametrize("send", [as_json, Server.infer, as_form])
def test_a_scalar_may_come_as_a_list_of_one(server: Server, send: Any) -> None:
    for factor in np.array(3, "f4"), np.array([3], "f4"):
        assert send(server, "gain", {"v1": numbers(1, 2), "v2": factor})[0].tolist() == [[0, 3]]
    with pytest.raises(support.RequestError, match=r"has shape \[2\]"):
        send(server, "gain", {"v1": numbers(1, 2), "v2": numbers(2)})
