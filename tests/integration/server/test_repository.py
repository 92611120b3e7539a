"""Layouts, versions, config.pbtxt and reloading."""

import itertools
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support import refusal
from tests.support import serving as s
from tests.support.server import Serve, Server

TRITON_CONFIG = """\
# As written for Triton.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [ { name: "x", data_type: TYPE_FP32, dims: [ 1 ] } ]
output [
  {
    name: "y"
    data_type: TYPE_FP32
    dims: [ 1, 1 ]
    label_filename: 'la' "b\\145ls\\x2etxt"
  }
]
instance_group [{ count: 2; kind: KIND_GPU }]
dynamic_batching {
  preferred_batch_size: [ 4, 8 ]
  max_queue_delay_microseconds: 100
  priority_levels: 3 default_priority_level: 2
  default_queue_policy < max_queue_size: 7 default_timeout_microseconds: 90000000 >
}
parameters: { key: "threads" value: { string_value: "4 # not a comment" } }
"""


def factor(server: Server, model: str) -> float:
    return s.values(s.ask(server, model, 1))[0]


def label(server: Server, model: str) -> str:
    return server.post(f"/v2/models/{model}/infer?top=1", s.body(1)).json()["outputs"][0]["labels"][
        0
    ]


def test_every_layout_at_once(serve: Serve, tmp_path: Path) -> None:
    files = {
        "bare.v1.bin": s.times(1),
        "flat/a.tflite": s.times(2),
        "flat/B b.TFLITE": s.times(3),
        "flat/._a.tflite": "what macOS leaves",
        "flat/notes.txt": "",
        "flat/photos/cat.jpg": "",
        "flat/boxed/anything.tflite": s.times(4),
        "triton/latest/2/model.tflite": s.times(5),
        "triton/latest/10/model.tflite": s.times(6),
        "triton/latest/10/other.tflite": "",
        "triton/latest/old/model.tflite": "",
        "triton/named/1/b.bin": s.times(7),
        "triton/named/config.pbtxt": 'default_model_filename: "b.bin"',
        "tf/00000123/model.tflite": s.times(8),
    }
    s.put(tmp_path, files)
    server = serve(*(f"{tmp_path}/{path}" for path in ["bare.v1.bin", "flat", "triton", "tf/"]))
    names = ["bare.v1", "a", "B%20b", "boxed", "latest", "named", "tf"]
    assert [factor(server, name) for name in names] == [1, 2, 3, 4, 6, 7, 8]
    versions = {"bare.v1/1", "a/1", "B b/1", "boxed/1", "latest/10", "named/1", "tf/123"}
    assert s.served(server) == versions
    assert set(s.index(server)) == versions | {"latest/2"}
    assert "did you mean 'latest'?" in s.ask(server, "lastet", 1).json()["error"]


def test_version_policies(serve: Serve, tmp_path: Path) -> None:
    policies = {
        "all": "all {}",
        "two": "latest: { num_versions: 2 }",
        "some": "specific { versions: [1, 9] versions: 2 }",
        "none": "specific { versions: 9 }",
    }
    for name, policy in policies.items():
        s.put(tmp_path / name, {f"{n}/model.tflite": s.times(n) for n in (1, 2, 3)})
        s.put(tmp_path / name, {"config.pbtxt": f"version_policy {{ {policy} }}"})
    server = serve(tmp_path)
    assert s.served(server) == {"all/1", "all/2", "all/3", "two/2", "two/3", "some/1", "some/2"}
    assert [factor(server, path) for path in ("all", "all/versions/2", "some")] == [3, 2, 2]
    assert server.metadata("two")["versions"] == ["2", "3"]
    assert "version policy" in s.ask(server, "two/versions/1", 1).json()["error"]
    assert s.ask(server, "two/versions/4", 1).status == 404
    assert server.get("/v2/models/two/versions/1/ready").status == 503
    assert "version_policy" in s.index(server)["none/"]["reason"]
    assert len(server.get("/v2/models/all/stats").json()["model_stats"]) == 3


def test_a_config_for_triton_as_people_save_it(serve: Serve, tmp_path: Path) -> None:
    forms = {
        "m": TRITON_CONFIG,
        "windows": "\ufeff" + TRITON_CONFIG.replace("\n", "\r\n"),
        "mac": TRITON_CONFIG.replace("\n", "\r"),
        "tabs": "\n\n" + TRITON_CONFIG.replace("  ", "\t").rstrip(),
    }
    for name, text in forms.items():
        files = {"config.pbtxt": text, "labels.txt": "cat\n", "1/model.tflite": s.times(2)}
        s.put(tmp_path / name, files)
    server = serve(tmp_path)
    for name in forms:
        config = server.get(f"/v2/models/{name}/config").json()
        batching = config["dynamic_batching"]
        assert (config["max_batch_size"], batching["max_queue_delay_microseconds"]) == (8, 100)
        assert (batching["priority_levels"], batching["default_priority_level"]) == (3, 2)
        policy = batching["default_queue_policy"]
        assert (policy["max_queue_size"], policy["default_timeout_microseconds"]) == (7, 90000000)
        assert label(server, name) == "cat"
    warnings = [line.split("/m/config.pbtxt: ")[1:] for line in server.log.splitlines()]
    assert [found[0].removesuffix(" is ignored") for found in warnings if found] == [
        "line 3: platform",
        "line 21: parameters 'threads'",
        "line 7: output is ignored: 'y' has shape [-1,1] in the model, and not [-1,1,1]",
        "line 14: instance_group is ignored: it is for a GPU",
    ]


def test_bad_models_give_their_reasons_and_stop_no_others(serve: Serve, tmp_path: Path) -> None:
    def labels(name: str) -> str:
        return f'parameters {{ key: "labels" value {{ string_value: "{name}" }} }}'

    s.put(tmp_path, {"secret.txt": "secret\n"})
    configs = {
        "max_batch_size: -1": "line 1: max_batch_size should be a whole number",
        "\nname: 'x\n": "line 2: a string has no closing quote",
        "dynamic_batching {": "but the file ends",
        "dynamic_batching: 3": "should be a message",
        "name = 'x'": "found '='",
        "name: \u201cx\u201d": "plain ASCII quotes",
        "a{" * 1000: "nest more than",
        "ensemble_scheduling {}": "has no step",
        'parameters { key: "mean" value { string_value: "a" } }': "mean: expected",
        labels("../../secret.txt"): "outside",
        labels(f"{tmp_path}/secret.txt"): "outside",
        labels("link.txt"): "outside",
        labels("missing.txt"): "missing.txt",
        'default_model_filename: "../../good.tflite"': "no file named",
    }
    repository = s.put(tmp_path / "repository", {"good.tflite": s.times(2), "junk.onnx": "junk"})
    for n, text in enumerate(configs):
        s.put(repository / f"m{n}", {"config.pbtxt": text, "1/model.tflite": s.times(2)})
        (repository / f"m{n}/link.txt").symlink_to(tmp_path / "secret.txt")
    s.put(repository, {"saved/1/saved_model.pb": "", "two/1/a.tflite": "", "two/1/b.onnx": ""})
    server = serve(repository, "--model-control")
    entries = s.index(server)
    for n, reason in enumerate(configs.values()):
        assert reason in entries[f"m{n}/1"]["reason"]
    assert "SavedModel" in entries["saved/1"]["reason"]
    assert "several" in entries["two/1"]["reason"]
    assert entries["junk/1"]["reason"] in s.ask(server, "junk", 1).json()["error"]
    assert (s.served(server), factor(server, "good")) == ({"good/1"}, 2)

    s.put(tmp_path, {"outside/1/model.tflite": s.times(3)})
    for name in "..", "..%2Foutside", "%2E%2E%2Foutside", f"{tmp_path}/outside":
        assert server.post(f"/v2/repository/models/{name}/load").status == 404


def test_with_nothing_to_serve_it_says_why(tmp_path: Path) -> None:
    assert "found no model" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "missing.tflite")
    s.put(tmp_path, {"cats.tflite": s.times(2)})
    assert f"did you mean {tmp_path}/cats.tflite?" in refusal(tmp_path / "cat.tflite")


@pytest.mark.concurrency
def test_watching_follows_the_disk_and_keeps_what_works(serve: Serve, tmp_path: Path) -> None:
    server = serve(tmp_path, "--watch", "--watch-interval", "10ms")
    s.put(tmp_path, {"m/1/model.tflite": s.times(2)})
    s.until(lambda: s.served(server) == {"m/1"})

    with (tmp_path / "m/1/model.tflite").open("r+b") as file:
        file.truncate(40)
    s.until(lambda: s.index(server)["m/1"].get("reason"))
    assert factor(server, "m") == 2
    s.put(tmp_path, {"m/1/model.tflite": s.times(3)})
    s.until(lambda: factor(server, "m") == 3)
    assert not s.index(server)["m/1"].get("reason")

    s.put(tmp_path, {"m/2/model.tflite": s.times(4)[:40]})
    shutil.rmtree(tmp_path / "m/1")
    s.until(lambda: "m/2" in s.index(server))
    assert (s.served(server), factor(server, "m")) == ({"m/1"}, 3)
    s.put(tmp_path, {"m/2/model.tflite": s.times(4)})
    s.until(lambda: s.served(server) == {"m/2"})

    s.put(tmp_path, {"m/config.pbtxt": "max_batch_size {"})
    s.until(lambda: "config.pbtxt" in s.index(server)["m/2"].get("reason", ""))
    assert factor(server, "m") == 4
    shutil.rmtree(tmp_path / "m")
    s.until(lambda: s.index(server) == {})


def test_a_kubernetes_volume_is_served_and_updated(serve: Serve, tmp_path: Path) -> None:
    config = 'output { name: "y" label_filename: "labels.txt" }'

    def publish(stamp: str, content: bytes, labels: str) -> None:
        files = {"config.pbtxt": config, "labels.txt": labels, "model.tflite": content}
        s.put(tmp_path / stamp, files)
        (tmp_path / "..data_tmp").symlink_to(stamp)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..2026_01", s.times(2), "old")
    for name in "config.pbtxt", "labels.txt", "model.tflite":
        (tmp_path / name).symlink_to(f"..data/{name}")
    server = serve(tmp_path, "--name", "m")
    assert (factor(server, "m"), label(server, "m")) == (2, "old")
    publish("..2026_02", s.times(3), "new")
    server.process.send_signal(signal.SIGHUP)
    s.until(lambda: factor(server, "m") == 3)
    assert label(server, "m") == "new"


@pytest.mark.concurrency
def test_loading_and_unloading(serve: Serve, tmp_path: Path) -> None:
    s.put(tmp_path, {"a.tflite": s.times(2)})
    assert "--model-control" in serve(tmp_path).post("/v2/repository/models/a/load").json()["error"]
    server = serve(tmp_path, "--model-control", "--max-delay-us", 200_000)

    def order(name: str, action: str) -> int:
        return server.post(f"/v2/repository/models/{name}/{action}").status

    s.put(tmp_path, {"b.tflite": s.times(3), "c.tflite": "junk"})
    assert (order("b", "load"), s.served(server)) == (200, {"a/1", "b/1"})
    assert (order("c", "load"), order("d", "load"), order("d", "unload")) == (400, 404, 404)

    accepted = s.send(server, "a", 1)
    s.until_waiting(server, 1)
    assert (order("a", "unload"), s.ask(server, "a", 1).status) == (200, 404)
    assert s.values(accepted.reply()) == [2]

    s.put(tmp_path, {"c.tflite": s.times(4)})
    server.process.send_signal(signal.SIGHUP)
    s.until(lambda: s.served(server) == {"b/1", "c/1"})
    assert s.index(server)["a/1"]["reason"] == "unloaded"
    assert (order("a", "load"), s.served(server)) == (200, {"a/1", "b/1", "c/1"})


@pytest.mark.concurrency
@pytest.mark.parametrize("successor", ["1", "2"])
def test_a_sequence_ends_on_the_model_that_it_began_with(
    serve: Serve, tmp_path: Path, successor: str
) -> None:
    s.put(tmp_path, {"m/1/model.tflite": s.running_total(), "other.tflite": s.running_total()})
    server = serve(tmp_path, "--model-control")

    def step(name: int, **options: int) -> list[float]:
        return s.values(s.ask(server, "m", 1, sequence_id=name, **options))

    def stream(content: bytes) -> list[float]:
        lines = server.post("/v2/models/m/infer_stream", content).checked().body.splitlines()
        return [json.loads(line)["outputs"][0]["data"][0] for line in lines[:-1]]

    def replace(initial: float) -> None:
        s.put(tmp_path, {f"m/{successor}/model.tflite": s.running_total(initial)})
        server.post("/v2/repository/models/m/load").checked()

    assert step(1, sequence_start=True) == step(9, sequence_start=True) == [1]
    replace(100)
    assert (step(1), step(2, sequence_start=True)) == ([3], [201])
    replace(1000)
    assert (step(1, padding=100_000), step(2)) == ([7], [403])
    assert step(3, sequence_start=True) == [2001]
    assert stream(s.body(1, 1, sequence_id=1)) == [15, 31]
    assert stream(b"\n".join([s.body(1, sequence_id=1)] * 3)) == [63, 127, 255]
    assert s.ask(server, "other", 1, sequence_id=1).status == 400
    assert step(1, sequence_end=True) == [511]
    assert s.ask(server, "m", 1, sequence_id=1).status == 400
    assert s.ask(server, "m/versions/1", 1, sequence_id=9).status == (
        200 if successor == "1" else 404
    )

    server.post("/v2/repository/models/m/unload").checked()
    replace(0)
    assert [s.ask(server, "m", 1, sequence_id=name).status for name in (2, 3, 9)] == [400] * 3
    step(4, sequence_start=True)
    replace(0)  # The server must stop cleanly with a sequence left open on a replaced model.


@pytest.mark.concurrency
def test_the_index_shows_what_is_loading(serve: Serve, tmp_path: Path) -> None:
    server = serve(s.put(tmp_path, {"a/1/model.tflite": s.times(2)}))
    slow = s.dense([np.ones([256, 256], "f4")] * 8)
    seen: set[tuple[str, str]] = set()
    versions = itertools.count(2)

    def has_seen_a_load() -> bool:
        version = str(next(versions))
        s.put(tmp_path, {f"a/{version}/model.tflite": s.times(3), "z.tflite": slow})
        server.process.send_signal(signal.SIGHUP)

        def is_over() -> bool:
            entries = server.post("/v2/repository/index").json()
            states = {e["version"]: e["state"] for e in entries if e["name"] == "a"}
            assert len(states) == sum(e["name"] == "a" for e in entries)
            assert list(states.values()).count("READY") == 1
            seen.update(("index", state) for state in states.values())
            status = server.get("/v1/models/a").json()["model_version_status"]
            seen.update(("status", entry["state"]) for entry in status)
            return states.get(version) == "READY"

        s.until(is_over)
        return {("index", "LOADING"), ("status", "LOADING")} <= seen

    s.until(has_seen_a_load)
    assert {entry["state"] for entry in s.index(server).values()} == {"READY", "UNAVAILABLE"}


def test_only_a_version_that_failed_has_an_error_code(serve: Serve, tmp_path: Path) -> None:
    files = {"m/1/model.tflite": s.times(1), "m/2/model.tflite": s.times(2)}
    server = serve(s.put(tmp_path, files | {"m/3/model.tflite": b"junk"}), "--model-control")

    def statuses() -> dict[str, tuple[str, str]]:
        versions = server.get("/v1/models/m").json()["model_version_status"]
        return {v["version"]: (v["state"], v["status"]["error_code"]) for v in versions}

    assert statuses() == {"1": ("END", "OK"), "2": ("AVAILABLE", "OK"), "3": ("END", "UNKNOWN")}
    server.post("/v2/repository/models/m/unload").checked()
    assert statuses()["2"] == ("END", "OK")
