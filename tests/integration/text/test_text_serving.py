"""Which folders are text models, under which names, and the commands on them."""

import json
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from tests.support import Array, Serve, Server
from tests.support.commands import tensord
from tests.support.encoders import MOST_TOKENS, WIDTH, WORDS, Encoder, ids_of, write_json
from tests.support.server import RequestError
from tests.support.serving import put, raw, read_reply, served, times, until
from tests.support.text_models import EMBEDDER_LIMIT, TextModels, save_embedder, unit

IDS = np.array([ids_of("a b")])


def assert_close(values: object, expected: object) -> None:
    assert_allclose(np.array(values), np.array(expected), rtol=1e-4, atol=1e-4)


def embed(server: Server, model: str | None = None) -> Array:
    return np.array(server.post("/embed", {"inputs": "a b", "model": model}).checked().json()[0])


def embedding(encoder: Encoder) -> Array:
    return unit(encoder(ids_of("a b")).mean(0))


def save_export(rng: np.random.Generator, path: Path) -> Array:
    """Adds a row for each id to one for each position. Gives its output for IDS."""
    words, places = (rng.normal(size=(n, WIDTH)).astype("f4") for n in (len(WORDS), MOST_TOKENS))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 15]>
        export (int64[b, n] input_ids) => (float[b, n, w] last_hidden_state)
        <int64[1] zero = {0}> {
            length = Shape<start = 1>(input_ids)
            used = Slice(places, zero, length)
            rows = Gather(words, input_ids)
            last_hidden_state = Add(rows, used)
        }""")
    for name, values in {"words": words, "places": places}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return np.asarray(words[IDS] + places[: IDS.size])


def test_a_snapshot_is_named_after_its_repository(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    snapshot = tmp_path / "models--owner--tiny-v2/snapshots/0123abcd"
    encoder = save_embedder(rng, snapshot)
    server = serve(f"{snapshot}/")
    assert served(server) == {"tiny-v2/1"}
    assert_close(embed(server), embedding(encoder))
    assert served(serve(snapshot, "--name", "m")) == {"m/1"}
    assert json.loads(tensord("inspect", snapshot, "--json").stdout)["name"] == "tiny-v2"


def test_versions_reload_and_a_broken_one_changes_nothing(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    first = save_embedder(rng, tmp_path / "m/1")
    budget = 'parameters { key: "max_batch_tokens" value { string_value: "77" } }'
    server = serve(put(tmp_path, {"m/config.pbtxt": budget, "other.tflite": times(2)}))
    assert_close(embed(server), embedding(first))
    assert server.get("/info").json()["max_batch_tokens"] == 77

    second = save_embedder(rng, tmp_path / "m/2")
    server.process.send_signal(signal.SIGHUP)
    until(lambda: served(server) == {"m/2", "other/1"})
    assert_close(embed(server), embedding(second))

    write_json(tmp_path / "m/2/1_Pooling/config.json", {"pooling_mode": "cls"})
    server.process.send_signal(signal.SIGHUP)
    until(lambda: np.allclose(embed(server), unit(second(ids_of("a b"))[0]), atol=1e-4))

    put(tmp_path, {"m/2/model.safetensors": b"cut"})
    server.process.send_signal(signal.SIGHUP)
    until(lambda: "keeps serving" in server.log)
    assert_close(embed(server), unit(second(ids_of("a b"))[0]))


@pytest.mark.parametrize("has_safetensors", [True, False])
def test_onnx_files_keep_their_own_names_and_tensors(
    serve: Serve, rng: np.random.Generator, tmp_path: Path, has_safetensors: bool
) -> None:
    folder = tmp_path / "tiny"
    encoder = save_embedder(rng, folder)
    whole, small = (save_export(rng, folder / f"onnx/{n}.onnx") for n in ("model", "small"))
    if not has_safetensors:
        (folder / "model.safetensors").unlink()
    expected = embedding(encoder) if has_safetensors else unit(whole[0].mean(0))

    server = serve(folder)
    assert served(server) == {"tiny/1", "onnx/1"} and "loaded onnx" not in server.log
    with raw(server) as client:  # One that has shut its side looks as if it had gone.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        client.sendall(b"GET /v2/models/onnx/ready HTTP/1.1\r\nHost: x\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        assert read_reply(client).status == 200
    assert_close(server.infer("onnx", [IDS])[0], whole)
    assert_close(embed(server), expected)
    with pytest.raises(RequestError, match=f"413.*limit of {MOST_TOKENS} tokens"):
        server.infer("onnx", [np.ones((1, MOST_TOKENS + 1), "i8")])

    named = serve(folder, "--name", "m")
    assert named.metadata("m")["inputs"][0]["name"] == "text"
    assert_close(embed(named), expected)
    assert_close(named.infer("onnx", [IDS])[0], whole)
    assert_close(serve(folder, "--name", "onnx").infer("onnx", [IDS])[0], whole)
    assert_close(embed(serve(folder, "--onnx-file", "small")), unit(small[0].mean(0)))


def test_an_onnx_file_at_the_top_stays_what_is_served(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    for folder in ("plain", "versioned/3"):
        save_embedder(rng, tmp_path / folder)
    plain, versioned = (
        save_export(rng, tmp_path / f / "model.onnx") for f in ("plain", "versioned/3")
    )
    server = serve(tmp_path)
    for name, expected in {"plain": plain, "versioned": versioned}.items():
        assert_close(server.infer(name, [IDS])[0], expected)
        assert_close(embed(server, name), unit(expected[0].mean(0)))
    assert_close(serve(tmp_path / "plain").infer("model", [IDS])[0], plain)


def test_files_are_served_where_their_folder_cannot_take_text(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    folder = tmp_path / "tiny"
    save_embedder(rng, folder)
    expected = save_export(rng, folder / "model.onnx")
    (folder / "tokenizer.json").write_text("{}")
    for arguments, name in [
        ([tmp_path], "tiny"),
        ([folder], "model"),
        ([folder, "--name", "m"], "model"),
    ]:
        server = serve(*arguments)
        assert served(server) == {f"{name}/1"} and "tensors only" in server.log
        assert_close(server.infer(name, [IDS])[0], expected)


def test_inspect_run_and_bench(rng: np.random.Generator, tmp_path: Path) -> None:
    models = TextModels(rng, tmp_path)
    embeds, ranks, labels = (tmp_path / name for name in ("embeds", "ranks", "labels"))
    assert f"{WIDTH} dimensions, mean pooling, normalised" in tensord("inspect", embeds).stdout
    facts = json.loads(tensord("inspect", embeds, "--json").stdout)["text"]
    assert (facts["max_tokens"], facts["prompts"]) == (EMBEDDER_LIMIT, {"query": "p : "})

    lines = put(tmp_path, {"lines.txt": "\ufeffa b\r\n\r\nc\r\n"}) / "lines.txt"
    replies = tensord("run", embeds, "d", lines, "--prompt-name", "query").stdout.splitlines()
    values = [value for reply in replies for value in json.loads(reply)["outputs"][0]["data"]]
    assert_close(values, np.ravel([models.embedding(f"p : {text}") for text in ("d", "a b", "c")]))
    score = tensord("run", ranks, "--query", "a", "b c").stdout.splitlines()[1].split()[0]
    assert_close(float(score), expit(models.relevance("a", "b c")))
    assert "--query" in tensord("run", ranks, "b", code=1).stderr
    best = tensord("run", labels, "-", stdin="a b\n").stdout.splitlines()[1].split()
    scores = softmax(models.logits("a b"))
    assert_close([float(best[0]), int(best[-1])], [scores.max(), scores.argmax()])

    timed = json.loads(
        tensord("bench", embeds, lines, "--runs", 2, "--warm-up", 0, "--json").stdout
    )
    assert (timed["rows"], timed["tokens"]) == (2, 7)
    assert "tokens" in tensord("bench", ranks, "--rows", 3, "--runs", 2, "--warm-up", 0).stdout
    shutil.rmtree(embeds / "1_Pooling")
    assert "1_Pooling" in tensord("inspect", embeds, code=1).stderr


def test_example_writes_what_the_server_takes(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    server = serve(TextModels(rng, tmp_path / "models").folder)
    for name, path in {
        "embeds": "/v1/embeddings",
        "ranks": "/v2/rerank",
        "tags": "/predict",
    }.items():
        printed = tensord("example", f"models/{name}", "--rows", 2, cwd=tmp_path).stdout
        assert f"{path}\n" in printed
        assert (
            server.post(path, (tmp_path / f"{name}-example/request.json").read_bytes()).status
            == 200
        )
