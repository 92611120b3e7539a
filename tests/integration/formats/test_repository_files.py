"""Repositories and configurations as other tools leave them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support import Serve, Server
from tests.support import serving as s

GRAPH = {
    "tensord_graph": 1,
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 1]}],
    "nodes": [{"op": "ADD", "inputs": ["x", "x"], "outputs": ["y"]}],
    "outputs": ["y"],
}
DOUBLER = json.dumps(GRAPH)
OTHER_JSON = {
    "config.json": '{"model_type": "bert", "note": "tensord_graph: [", "eps": NaN}',
    "modules.json": '[{"idx": 0}]',
    "vocab.json": json.dumps({"nodes": 1, "outputs": 2, '"': 3, "\\": 4, "{": 5, "'": 6}),
    "tokenizer.json": json.dumps({"version": "1.0", "vocab": ["word"] * 100_000}),
    "request.json": '{"inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}',
    "model.json": '\ufeff{"format": "tfjs",\r\n"modelTopology": {"nodes": [], "outputs": []}}',
    "lines.json": '{"a": 1}\n{"a": 2}\n',
    "unfinished.json": '{"architectures": ["Bert',
    "nothing.json": "{}",
}


def factor(server: Server, model: str) -> float:
    return s.values(s.ask(server, model, 1))[0]


def save_with_external_data(folder: Path, scale: float) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1]) for name in "xy")
    weight = numpy_helper.from_array(np.float32([scale]), "w")
    graph = helper.make_graph([helper.make_node("Mul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    folder.mkdir(parents=True)
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="w", size_threshold=0
    )


def test_an_onnx_model_in_a_folder_of_its_own(serve: Serve, tmp_path: Path) -> None:
    folders = "a/1/model.onnx", "b/model.onnx", "c/1/other.onnx"
    for scale, folder in enumerate(folders, 2):
        save_with_external_data(tmp_path / folder, scale)
    s.put(
        tmp_path,
        {"a/1/config.json": "{}", "c/config.pbtxt": 'default_model_filename: "other.onnx"'},
    )
    server = serve(tmp_path, "--watch")
    assert [factor(server, name) for name in "abc"] == [2, 3, 4]
    (tmp_path / folders[0] / "w").write_bytes(np.float32([7]).tobytes())
    s.until(lambda: factor(server, "a") == 7)


def test_other_json_is_passed_over_in_every_layout(serve: Serve, tmp_path: Path) -> None:
    models: dict[str, str | bytes] = {
        "flat.tflite": s.times(2),
        "sorted.json": json.dumps(GRAPH | {"description": "x" * 200_000}, sort_keys=True),
        "boxed/model.tflite": s.times(2),
        "named/any.tflite": s.times(2),
        "versions/1/model.tflite": s.times(2),
        "graph/1/any.json": DOUBLER.replace("tensord_graph", "Tensord_Graph"),
    }
    s.put(tmp_path, models)
    for folder in {Path(name).parent for name in models} | {Path("versions"), Path("no_model")}:
        s.put(tmp_path / folder, OTHER_JSON)
    server = serve(tmp_path)
    names = {"flat", "sorted", "boxed", "named", "versions", "graph"}
    assert set(s.index(server)) == {f"{name}/1" for name in names}
    assert {factor(server, name) for name in names} == {2}


def test_a_broken_graph_file_gets_its_error(serve: Serve, tmp_path: Path) -> None:
    version_last = json.dumps(GRAPH, sort_keys=True)
    broken: dict[str, tuple[str | bytes, str]] = {
        "comma": (DOUBLER[:-1] + ",}", "JSON is broken"),
        "quotes": (DOUBLER.replace('"', "'"), "JSON is broken"),
        "bare": (DOUBLER.replace('"', ""), "JSON is broken"),
        "half": (version_last[:60], "JSON is broken"),
        "empty": ("", "empty"),
        "comment": ("// it's mine\n" + DOUBLER, "comment"),
        "fence": (f"```json\n{DOUBLER}\n```", "Markdown"),
        "wide": (DOUBLER.encode("utf-16"), "UTF-16"),
        "unknown": (json.dumps({"author": "me"} | GRAPH), "author"),
        "misspelt": (DOUBLER.replace("tensord_graph", "tensor_graph"), "lacks"),
    }
    s.put(tmp_path, {"good.json": DOUBLER, "other/1/config.json": "{}"})
    for n, (content, _) in enumerate(broken.values()):
        s.put(tmp_path, {f"flat{n}.json": content, f"boxed{n}/1/graph.json": content})
    entries = s.index(serve(tmp_path, wait_for="/v2/models/good/ready"))
    for n, (fault, (_, reason)) in enumerate(broken.items()):
        assert reason in entries[f"flat{n}/1"]["reason"], fault
        assert reason in entries[f"boxed{n}/1"]["reason"], fault
    assert "config.json is not a graph file" in entries["other/1"]["reason"]


def parameter(key: str, value: str) -> str:
    return f"parameters {{ key: {json.dumps(key)} value {{ string_value: {json.dumps(value)} }} }}"


def test_parameters_for_another_back_end_are_ignored(serve: Serve, tmp_path: Path) -> None:
    configs = [
        "parameters {}",
        'parameters { key: "threads" }',
        'parameters [{ key: "labels" value {} }]',
        'parameters { key: "n" value { int64_value: 0x10 } }',
        *(parameter(key, "") for key in ("labels", "mean", "std", "")),
        *(parameter("labels", text) for text in ("cat,dog", '["a.b"]', "1", "x" * 5000)),
        parameter("labels", "/opt/labels.txt") + ' backend: "python"',
        'platform: "onnxruntime_onnx" ' + parameter("mean", "imagenet"),
    ]
    for n, config in enumerate(configs):
        s.put(tmp_path / f"m{n}", {"config.pbtxt": config, "1/model.json": DOUBLER})
    server = serve(tmp_path)
    for n in range(len(configs)):
        assert factor(server, f"m{n}") == 2
        assert f"/m{n}/config.pbtxt: line 1: parameters '" in server.log


def test_stored_parameters_that_share_a_name_with_ours_still_load(
    serve: Serve, tmp_path: Path
) -> None:
    stored = {
        "resize": ("true", "letterbox"),
        "crop": ("center", "WIDTHxHEIGHT"),
        "image_size": ("224xauto", "WIDTHxHEIGHT"),
        "run_timeout": ("never", "not a time"),
        "max_batch_tokens": ("auto", "not a whole number"),
    }
    for key, (value, _) in stored.items():
        s.put(tmp_path / key, {"config.pbtxt": parameter(key, value), "1/model.json": DOUBLER})
    server = serve(tmp_path)
    for key, (_, advice) in stored.items():
        assert factor(server, key) == 2
        (warning,) = (line for line in server.log.splitlines() if f"parameters '{key}'" in line)
        assert advice in warning
        assert "is ignored" in warning


def test_our_own_parameters_count_beside_a_back_end(serve: Serve, tmp_path: Path) -> None:
    for name, ours in ("m", parameter("labels", "a,b")), ("slip", parameter("mean", "[0.5; 0.4]")):
        config = f'backend: "onnxruntime" {ours}'
        s.put(tmp_path / name, {"config.pbtxt": config, "a,b": "cat\n", "1/model.json": DOUBLER})
    server = serve(tmp_path, wait_for="/v2/models/m/ready")
    (output,) = server.post("/v2/models/m/infer?top=1", s.body(1)).json()["outputs"]
    assert output["labels"] == ["cat"]
    assert "mean: expected" in s.index(server)["slip/1"]["reason"]


@pytest.mark.parametrize(
    ("text", "number"),
    [("0x1F", 31), ("0X1f", 31), ("017", 15), ("019", 19), (str(2**64 - 1), 2**64 - 1)],
)
def test_numbers_as_protobuf_writes_them(
    serve: Serve, tmp_path: Path, text: str, number: int
) -> None:
    template = """max_batch_size: N version_policy { latest { num_versions: N } }
        sequence_batching { max_sequence_idle_microseconds: N }
        dynamic_batching { priority_levels: N default_priority_level: N default_queue_policy {
            max_queue_size: N default_timeout_microseconds: 0xffffffffffffffff } }"""
    config = template.replace("N", text)
    s.put(tmp_path / "m", {"config.pbtxt": config, "1/model.json": DOUBLER})
    for n, bad in enumerate([2**64, "0x1" + "0" * 16, "0x", "-1", "1.5", "0x1g"]):
        s.put(tmp_path / f"bad{n}", {"config.pbtxt": f"max_batch_size: {bad}", "1/a.json": DOUBLER})
    server = serve(tmp_path, wait_for="/v2/models/m/ready")
    shown = server.get("/v2/models/m/config").json()
    assert shown["max_batch_size"] == min(number, 2**31 - 1)
    assert shown["dynamic_batching"]["priority_levels"] == number
    assert factor(server, "m") == 2
    reasons = [entry["reason"] for name, entry in s.index(server).items() if name != "m/1"]
    assert len(reasons) == 6 and all("should be a whole number" in reason for reason in reasons)
