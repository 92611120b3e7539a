"""What config.pbtxt says of tensors, state, warm-up and the cache, and choosing what is loaded."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import decoding, refusal, rpc
from tests.support import serving as s
from tests.support.configs import node, onnx_model, port, tensor
from tests.support.onnx_graphs import session
from tests.support.server import RequestError, Serve, Server

ROW = ["n", 1]
BOTH = onnx_model(
    [node("Neg", "x", "y"), node("Abs", "x", "z")],
    [port("x", ROW)],
    [port("y", ROW), port("z", ROW)],
)
TOTAL = onnx_model(
    [node("Add", "x before", "after"), node("Identity", "after", "y")],
    [port("x", ROW), port("before", ROW)],
    [port("y", ROW), port("after", ROW)],
)


def model(folder: Path, content: bytes, config: str, name: str = "m") -> Path:
    return s.put(folder, {f"{name}/1/model.onnx": content, f"{name}/config.pbtxt": config})


def config_of(server: Server, name: str = "m") -> Any:
    return server.get(f"/v2/models/{name}/config").checked().json()


def outputs(server: Server, name: str, query: str = "", **parameters: Any) -> dict[str, Any]:
    reply = server.post(f"/v2/models/{name}/infer{query}", s.body(2, **parameters)).checked()
    return {y["name"]: y["data"] for y in reply.json()["outputs"]}


def test_reshape_serves_both_shapes(serve: Serve, tmp_path: Path) -> None:
    negate = onnx_model([node("Neg", "x", "y")], [port("x", [1, 2, 3])], [port("y", [1, 2, 3])])
    whole = tensor("input", "x", [2, 3], "reshape { shape: [1, 2, 3] }")
    model(tmp_path, negate, whole + tensor("output", "y", [6], "reshape { shape: [1, 2, 3] }"))
    flat = onnx_model([node("Neg", "x", "y")], [port("x", ["n"])], [port("y", ["n"])])
    empty = "".join(
        tensor(*p, [1], "reshape { shape: [] }") for p in [("input", "x"), ("output", "y")]
    )
    server = serve(model(tmp_path, flat, "max_batch_size: 4 " + empty, "rows"))
    x = np.arange(6, dtype="f4").reshape(2, 3)
    assert server.infer("m", [x])[0].tolist() == (-x).ravel().tolist()
    assert server.infer("m", [x[None]])[0].tolist() == (-x)[None].tolist()
    assert server.infer("rows", [x.reshape(6, 1)])[0].tolist() == (-x).reshape(6, 1).tolist()
    with pytest.raises(RequestError, match=r"expected \[2,3\]"):
        server.infer("m", [x.T.copy()])
    assert server.metadata("m")["inputs"][0]["shape"] == [2, 3]
    shown = config_of(server)
    assert (shown["max_batch_size"], shown["output"][0]["dims"]) == (0, [6])
    assert config_of(server, "rows")["input"][0]["reshape"] == {"shape": []}


def test_outputs_are_listed_and_nothing_that_worked_is_refused(
    serve: Serve, tmp_path: Path
) -> None:
    model(tmp_path, BOTH, "max_batch_size: 4 " + tensor("output", "y"), "listed")
    model(tmp_path, BOTH, 'output { name: "y" label_filename: "names" }', "labelled")
    wrong = tensor("input", "x", [5, 5]) + tensor("input", "x", kind="INT8") + tensor("output", "w")
    wrong += 'input { name: "x" dims: "wide" } instance_group: 3 model_warmup: 1 response_cache: 2'
    model(tmp_path, BOTH, wrong + " sequence_batching { state: 1 control_input {} }", "wrong")
    server = serve(s.put(tmp_path, {"labelled/names": "one\n"}))
    assert outputs(server, "listed") == {"y": [-2]}
    assert outputs(server, "listed", "?output=z") == {"z": [2]}
    assert [y["name"] for y in server.metadata("listed")["outputs"]] == ["y"]
    assert outputs(server, "labelled") == outputs(server, "wrong") == {"y": [-2], "z": [2]}
    assert "input is ignored: 'x' has shape [-1,1] in the model, and not [5,5]" in server.log
    assert config_of(server, "wrong")["input"][0]["dims"] == [1]


def test_optional_initializers_over_both_transports(tmp_path: Path) -> None:
    affine = onnx_model(
        [node("Mul", "x gain", "t"), node("Add", "t bias", "y")],
        [port("x", [1, 1]), port("gain", [1]), port("bias", [1])],
        [port("y", [1, 1])],
        gain=np.float32([2]),
        bias=np.float32([10]),
    )
    optional = "".join(tensor("input", name, [1], "optional: true") for name in ("gain", "bias"))
    x, five = np.float32([[3]]), np.float32([5])
    with rpc.serve(model(tmp_path, affine, optional)) as served:
        for more in {}, {"gain": five}, {"bias": five}, {"gain": five, "bias": five}:
            (expected,) = session(affine).run(None, {"x": x, **more})
            assert served.http.infer("m", {"x": x, **more})[0] == expected
            reply = served.triton.ModelInfer(rpc.infer_request("m", x=x, **more), timeout=30)
            assert reply.raw_output_contents == [expected.tobytes()]
        assert s.values(s.ask(served.http, "m", 1, 2)) == [12, 14]
        assert [x["optional"] for x in config_of(served.http)["input"]] == [False, True, True]


def test_state_moves_only_with_a_success(serve: Serve, tmp_path: Path) -> None:
    state = """max_batch_size: 4 sequence_batching { state {
        input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: [1]
        initial_state { dims: [1] data_file: "ten" } } }"""
    s.put(tmp_path, {"m/initial_state/ten": np.float32(10).tobytes()})
    server = serve(model(tmp_path, TOTAL, state))
    assert outputs(server, "m", sequence_id=1, sequence_start=True) == {"y": [12]}
    assert outputs(server, "m", sequence_id="1", sequence_start=True) == {"y": [12]}
    assert s.ask(server, "m", 1, 1, sequence_id=1).status == 400
    assert outputs(server, "m", "?output=after", sequence_id=1) == {"after": [14]}
    assert outputs(server, "m", sequence_id=1, sequence_end=True) == {"y": [16]}
    assert s.ask(server, "m", 1, sequence_id=1).status == 400
    assert outputs(server, "m", sequence_id="1", sequence_start=True) == {"y": [12]}
    assert "needs a 'sequence_id'" in s.ask(server, "m", 1).json()["error"]
    one = np.float32([[1]])
    assert server.infer("m", {"x": one, "before": one}) == [2, 2]
    assert [x["name"] for x in server.metadata("m")["inputs"]] == ["x"]
    assert config_of(server)["sequence_batching"]["state"][0]["dims"] == [1]


def test_control_inputs(serve: Serve, tmp_path: Path) -> None:
    types = {"start": "int32", "end": "float32", "ready": "bool", "id": "int32"}
    echo = onnx_model(
        [*(node("Cast", name, f"{name}_f", to=1) for name in types),
         node("Concat", "x start_f end_f ready_f id_f", "y", axis=1)],
        [port("x", ROW), *(port(name, ROW, dtype) for name, dtype in types.items())],
        [port("y", ["n", 5])],
    )  # fmt: skip
    controls = """max_batch_size: 4 sequence_batching { control_input [
        { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [-1, 5] } },
        { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0.5, 1.5] } },
        { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
        { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 } } ] }"""
    server = serve(model(tmp_path, echo, controls))
    assert outputs(server, "m", sequence_id=7, sequence_start=True)["y"] == [2, 5, 0.5, 1, 7]
    assert outputs(server, "m", sequence_id=7, sequence_end=True)["y"] == [2, -1, 1.5, 1, 7]
    assert s.ask(server, "m", 1, sequence_id=2**31, sequence_start=True).status == 400


def test_a_decoder_with_its_cache_on_the_server_gives_onnx_runtimes_tokens(
    serve: Serve, tmp_path: Path
) -> None:
    rng, width, words = np.random.default_rng(1), 16, 50
    decoder = onnx_model(
        [
            node("Gather", "table input_ids", "h"),
            *(node("MatMul", f"h w{part}", part) for part in "qkv"),
            node("Concat", "past_k k", "keys", axis=1),
            node("Concat", "past_v v", "values", axis=1),
            node("Transpose", "keys", "columns", perm=[0, 2, 1]),
            node("MatMul", "q columns", "scores"),
            node("Softmax", "scores", "shares"),
            node("MatMul", "shares values", "mixed"),
            node("Sin", "mixed", "bent"),
            node("Gather", "bent last", "final", axis=1),
            node("MatMul", "final head", "logits"),
        ],
        [
            port("input_ids", [1, "new"], "int64"),
            *(port(f"past_{p}", [1, "past", width]) for p in "kv"),
        ],
        [
            port("logits", [1, words]),
            *(port(name, [1, "all", width]) for name in ("keys", "values")),
        ],
        table=rng.normal(size=[words, width]).astype("f4"),
        head=rng.normal(size=[width, words]).astype("f4"),
        last=np.int64(-1),
        **{
            f"w{p}": rng.normal(0, scale, [width, width]).astype("f4")
            for p, scale in zip("qkv", [0.1, 0.1, 3], strict=True)
        },
    )
    states = "".join(
        f'state {{ input_name: "past_{name[0]}" output_name: "{name}" data_type: TYPE_FP32 '
        f"dims: [-1, {width}] initial_state {{ dims: [0, {width}] zero_data: true }} }}"
        for name in ("keys", "values")
    )
    server = serve(model(tmp_path, decoder, f"max_batch_size: 1 sequence_batching {{ {states} }}"))
    for prompt in [3, 1, 4], [9]:
        expected = decoding.by_onnx_runtime(session(decoder), prompt, 40)
        assert len(set(expected)) > 5
        assert decoding.by_server(server, "m", prompt, 40) == expected


def test_warmup_and_what_the_config_route_returns(serve: Serve, tmp_path: Path) -> None:
    config = """max_batch_size: 8192 instance_group [{ count: 1 }, { count: 2 kind: KIND_CPU }]
        parameters { key: "a\\"b" value { string_value: "7" } }
        dynamic_batching { preferred_batch_size: [4, 0x8] priority_levels: 2
            priority_queue_policy { key: 1 value { timeout_action: DELAY max_queue_size: 3 } } }
        model_warmup { name: "noise" batch_size: 3 count: 2
            inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 random_data: true } } }
        model_warmup { name: "file" batch_size: 2
            inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 input_data_file: "row" } } }
        model_warmup { name: "bad" inputs { key: "x" value { dims: 2 zero_data: true } } }"""
    server = serve(s.put(model(tmp_path, BOTH, config), {"m/warmup/row": bytes(4)}))
    assert "warm-up 'noise' 2 times" in server.log and "warm-up 'file' 1 time" in server.log
    assert "model_warmup is ignored: input 'x' has shape [1,2]" in server.log
    shown = config_of(server)
    assert (shown["max_batch_size"], shown["instance_group"][0]["count"]) == (8192, 3)
    assert shown["parameters"] == {'a"b': {"string_value": "7"}}
    assert shown["dynamic_batching"]["preferred_batch_size"] == [4, 8]
    policy = {"timeout_action": "DELAY", "max_queue_size": 3}
    assert shown["dynamic_batching"]["priority_queue_policy"] == {"1": policy}
    assert s.ask(server, "m", *range(5000)).json()["parameters"]["batch_size"] == 5000


def test_the_cache_answers_repeats_and_forgets_the_oldest(serve: Serve, tmp_path: Path) -> None:
    server = serve(
        model(tmp_path, BOTH, "response_cache { enable: true }"), "--response-cache", "30K"
    )

    def hits_after(*values: int) -> float:
        for value in values:
            assert s.values(s.ask(server, "m", *[value] * 1000)) == [-value] * 1000
        return s.metric(server, "nv_cache_num_hits_per_model")

    # Each entry has 12,000 bytes of tensors, so two fit.
    assert [hits_after(1, 2), hits_after(1), hits_after(3), hits_after(1), hits_after(2)] == [
        0,
        1,
        1,
        2,
        2,
    ]
    (statistics,) = server.get("/v2/models/m/stats").json()["model_stats"]
    assert (
        statistics["inference_stats"]["cache_miss"]["count"],
        statistics["inference_count"],
    ) == (4, 4000)
    assert config_of(server)["response_cache"] == {"enable": True}


def test_load_model_and_a_load_with_a_config(serve: Serve, tmp_path: Path) -> None:
    for name in "abc":
        model(tmp_path, BOTH, "", name)
    assert "no model 'd'" in refusal(tmp_path, "--load-model", "a,d")
    server = serve(tmp_path, "--model-control", "--load-model", "a", "--load-model", "b")
    assert s.served(server) == {"a/1", "b/1"}

    def load(config: Any) -> int:
        text = config if isinstance(config, str) else json.dumps(config)
        body = json.dumps({"parameters": {"config": text}})
        return server.post("/v2/repository/models/c/load", body.encode()).status

    listed = [{"name": "z", "data_type": "TYPE_FP32", "dims": ["1"]}]
    assert (
        load({"maxBatchSize": 3, "output": listed, "parameters": {"myKey": {"string_value": "v"}}})
        == 200
    )
    shown = config_of(server, "c")
    assert (shown["max_batch_size"], shown["parameters"]) == (3, {"myKey": {"string_value": "v"}})
    assert (load("{"), load({"max_batch_size": -1})) == (400, 400)
    assert outputs(server, "c") == {"z": [2]}
    assert load(shown) == 200 and config_of(server, "c") == shown
    server.post("/v2/repository/models/c/load").checked()
    assert outputs(server, "c") == {"y": [-2], "z": [2]}
