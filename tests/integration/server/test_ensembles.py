"""Ensembles: their answers, their refusals, and what happens to them as their members change."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.support import rpc, text_models
from tests.support import serving as s
from tests.support.commands import tensord
from tests.support.configs import chain, ensemble, node, onnx_model, port, step, tensor
from tests.support.server import Serve

ROW = ["n", 1]
SUBTRACT = onnx_model([node("Sub", "a b", "y")], [port("a", ROW), port("b", ROW)], [port("y", ROW)])
DIAMOND = ensemble(
    step("subtract", {"a": "left", "b": "right"}, {"y": "y"}),
    step("six", {"x": "x"}, {"y": "left"}),
    step("two", {"x": "x"}, {"y": "right"}),
    ports=tensor("input", "x") + tensor("output", "y") + tensor("output", "right"),
)


def repository(folder: Path, **configs: str) -> Path:
    members = {
        "two/1/model.tflite": s.times(2),
        "three.tflite": s.times(3),
        "subtract.onnx": SUBTRACT,
    }
    return s.put(folder, members | {f"{name}/config.pbtxt": text for name, text in configs.items()})


def test_nested_steps_on_one_worker_over_both_transports(tmp_path: Path) -> None:
    repository(tmp_path, diamond=DIAMOND, six=chain("two", "three"))
    with rpc.serve(tmp_path, "--workers", 1) as served:
        server = served.http
        reply = s.ask(server, "diamond", 1, 5).checked().json()
        assert [y["data"] for y in reply["outputs"]] == [[4, 20], [2, 10]]
        timing = reply["parameters"]
        assert [timing[f"step_{i}_model"] for i in range(3)] == ["subtract", "six", "two"]
        assert 0 < timing["step_1_infer_ms"] <= timing["infer_ms"]

        pruned = server.post("/v2/models/diamond/infer?output=right", s.body(1))
        assert s.values(pruned) == [2] and "step_1_model" not in pruned.json()["parameters"]
        counts = [
            s.metric(server, "nv_inference_exec_count", f'model="{m}"')
            for m in ("diamond", "three")
        ]
        assert counts == [2, 1]
        assert s.metric(server, "nv_inference_request_success", 'model="two"') == 3

        response = served.triton.ModelInfer(rpc.row("six", 7), timeout=30)
        assert rpc.floats(response) == [42]
        assert response.parameters["step_1_model"].string_param == "three"
        config = server.get("/v2/models/six/config").json()
        assert config["platform"] == "ensemble"
        first = {
            "model_name": "two",
            "model_version": -1,
            "input_map": {"x": "x"},
            "output_map": {"y": "t1"},
        }
        assert config["ensemble_scheduling"]["step"][0] == first
        s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)
    drawing = tensord("inspect", tmp_path / "diamond", "--dot").stdout
    assert 'label="1: six"' in drawing and drawing.count("->") == 7


def test_a_text_model_and_a_graph_file_as_members(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    text_models.save_embedder(rng, tmp_path / "embedder/1")
    ports = tensor("input", "words", kind="STRING") + tensor("output", "y", [-1])
    steps = (
        step("embedder", {"text": "words"}, {"embedding": "e"}),
        step("negate", {"x": "e"}, {"y": "y"}),
    )
    graph = {
        "tensord_graph": 1,
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}],
        "nodes": [{"op": "NEG", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    s.put(
        tmp_path,
        {"negate.json": json.dumps(graph), "all/config.pbtxt": ensemble(*steps, ports=ports)},
    )
    server = serve(tmp_path)
    texts = np.array([b"a b", b"c d e"], object)
    (alone,) = server.infer("embedder", {"text": texts})
    np.testing.assert_array_equal(server.infer("all", [texts[:, None]])[0], -alone)


def test_faults_are_refused_by_name(serve: Serve, tmp_path: Path) -> None:
    two = step("two", {"x": "x"}, {"y": "y"})
    faults = {
        "there is no such model": chain("absent"),
        "are part of a circle": chain("bad2"),
        "part of a circle": chain("bad1"),
        "steps form a circle": ensemble(
            step("subtract", {"a": "x", "b": "t"}, {"y": "y"}), step("two", {"x": "y"}, {"y": "t"})
        ),
        "'y' has two sources": ensemble(two, two),
        "step 0 ('two'): the model has no tensor 'q'": ensemble(
            step("two", {"q": "x"}, {"y": "y"})
        ),
        "input 'b' is not in its input_map": ensemble(step("subtract", {"a": "x"}, {"y": "y"})),
        "'t' is neither an input": ensemble(step("two", {"x": "t"}, {"y": "y"})),
        "'t' is never used": ensemble(two, step("two", {"x": "x"}, {"y": "t"})),
        "'x' is INT32 [-1,1]": ensemble(
            two, ports=tensor("input", "x", kind="INT32") + tensor("output", "y")
        ),
        "'y' is FP32 [-1,3]": ensemble(
            two, ports=tensor("input", "x") + tensor("output", "y", [3])
        ),
    }
    server = serve(
        repository(tmp_path, **{f"bad{n}": text for n, text in enumerate(faults.values())})
    )
    entries = s.index(server)
    for n, reason in enumerate(faults):
        assert reason in entries[f"bad{n}/1"]["reason"]


def test_steps_wait_side_by_side_and_timeouts_and_hangups_reach_them(
    serve: Serve, tmp_path: Path
) -> None:
    server = serve(
        repository(tmp_path, diamond=DIAMOND, six=chain("three")), *s.HOLD, "--workers", 1
    )
    late = s.ask(server, "six", 1, timeout=200_000)
    assert late.status == 503 and "step 0 ('three'): Request timeout" in late.json()["error"]
    body = s.body(1)
    with s.raw(server, s.head("diamond/infer", len(body)) + body):
        for member in "two", "three":
            s.until(
                lambda m=member: (
                    s.metric(server, "nv_inference_pending_request_count", f'model="{m}"') == 1
                )
            )
    s.until(
        lambda: s.metric(server, "nv_inference_request_failure", 'model="two"', "CANCELED") == 1
    )
    s.until(lambda: s.metric(server, "tensord_in_flight_bytes") == 0)


def test_reloading_a_member_loses_no_request(serve: Serve, tmp_path: Path) -> None:
    repository(tmp_path, six=chain("two", "three"), outer=chain("six"))
    server = serve(tmp_path, "--model-control", "--load-model", "outer")
    assert s.served(server) == {"outer/1", "six/1", "two/1", "three/1"}
    done = threading.Event()

    def ask_on() -> set[float]:
        answers = set(s.values(s.ask(server, "outer", 1)))
        while not done.is_set():
            answers.update(s.values(s.ask(server, "outer", 1)))
        return answers

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask_on) for _ in range(3)]
        try:
            for factor in range(3, 9):
                s.put(tmp_path, {"two/1/model.tflite": s.times(factor)})
                server.post("/v2/repository/models/two/load").checked()
                assert s.values(s.ask(server, "outer", 1)) == [3 * factor]
        finally:
            done.set()
        assert all(client.result() <= set(range(6, 27, 3)) for client in clients)
    server.post("/v2/repository/models/three/unload").checked()
    assert "'three' is not served" in s.index(server)["outer/1"]["reason"]
    server.post("/v2/repository/models/three/load").checked()
    assert s.values(s.ask(server, "outer", 1)) == [24]


def test_a_sequence_ends_on_the_members_that_it_began_with(serve: Serve, tmp_path: Path) -> None:
    def total(operator: str) -> bytes:
        return onnx_model(
            [node(operator, "before x", "y")],
            [port("x", ROW), port("before", ROW)],
            [port("y", ROW)],
        )

    state = 'sequence_batching { state { input_name: "before" output_name: "y" dims: [1] } }'
    repository(tmp_path, total=state, all=chain("two", "total"))
    server = serve(s.put(tmp_path, {"total/1/model.onnx": total("Add")}))
    assert s.values(s.ask(server, "all", 1, sequence_id=1, sequence_start=True)) == [2]
    s.put(tmp_path, {"total/1/model.onnx": total("Sub")})
    server.process.send_signal(signal.SIGHUP)
    s.until(lambda: s.values(s.ask(server, "all", 1, sequence_id=2, sequence_start=True)) == [-2])
    assert s.values(s.ask(server, "all", 3, sequence_id=1, sequence_end=True)) == [8]


def test_reshaped_and_optional_inputs_and_streams(serve: Serve, tmp_path: Path) -> None:
    scale = onnx_model(
        [node("Mul", "x gain", "y")],
        [port("x", ROW), port("gain", [1])],
        [port("y", ROW)],
        gain=np.float32([2]),
    )
    gain = tensor("input", "gain", [1], "optional: true")
    ports = tensor("input", "x", [1, 1, 1], "reshape { shape: [1, 1] }") + gain
    ports += tensor("output", "y", [1], "reshape { shape: [1, 1] }")
    steps = step("scale", {"x": "x", "gain": "gain"}, {"y": "y"})
    whole = ensemble(steps, ports=ports).replace("max_batch_size: 8", "max_batch_size: 0")
    repository(tmp_path, scale=gain, whole=whole, six=chain("two", "three"))
    (tmp_path / "six/1").mkdir()
    server = serve(s.put(tmp_path, {"scale/1/model.onnx": scale}))
    x = np.float32([[[3]]])
    assert server.infer("whole", {"x": x})[0].tolist() == [6]
    assert server.infer("whole", {"x": x, "gain": np.float32([5])})[0].tolist() == [15]
    *rows, _ = server.post("/v2/models/six/infer_stream", s.body(1, 2, 3)).body.splitlines()
    assert sorted(json.loads(row)["outputs"][0]["data"] for row in rows) == [[6], [12], [18]]


def test_a_member_that_no_longer_fits_leaves_the_ensemble_as_it_was(
    serve: Serve, tmp_path: Path
) -> None:
    server = serve(repository(tmp_path, six=chain("two", "three")), "--model-control")
    s.put(tmp_path, {"two/1/model.tflite": s.times(5, width=4)})
    server.post("/v2/repository/models/two/load").checked()
    assert "step 0 ('two')" in s.index(server)["six/1"]["reason"]
    assert s.values(s.ask(server, "six", 1)) == [6]


def test_a_client_that_leaves_stops_the_step_that_runs(tmp_path: Path) -> None:
    s.put(tmp_path, {"spin.tflite": s.spinner()})
    with rpc.serve(tmp_path, "--workers", 1, "--model-control", *s.ENDLESS) as served:
        server = served.http
        (output,) = server.metadata("spin")["outputs"]
        ports = tensor("input", "x") + tensor("output", "y", kind=output["datatype"])
        repository(
            tmp_path, all=ensemble(step("spin", {"x": "x"}, {output["name"]: "y"}), ports=ports)
        )
        server.post("/v2/repository/models/all/load").checked()
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            served.triton.ModelInfer(rpc.row("all", s.FOREVER), timeout=0.3)
        assert s.values(s.ask(server, "all", 3)) == [0]
        assert s.metric(server, "nv_inference_request_failure", 'model="spin"', "CANCELED") == 1
