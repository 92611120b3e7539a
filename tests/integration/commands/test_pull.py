"""hf: names and `tensord pull`, against a mock hub. huggingface_hub is the cache's oracle."""

import contextlib
import json
import os
import pty
import resource
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support import BINARY, ROOT
from tests.support.hub import Answer, Fault, Hub, checksum, running_hub
from tests.support.server import Serve

MODEL, NAME = "acme/encoder", "hf:acme/encoder"
TOKEN = "hf_SecretOfThisTest"
WEIGHTS = np.random.default_rng(0).bytes(1_200_000)
DIGITS = (ROOT / "server/demo/digits.tflite").read_bytes()


def as_json(value: object) -> bytes:
    return json.dumps(value).encode()


def modules(**types: str) -> bytes:
    return as_json([{"path": p, "type": f"sentence_transformers.{t}"} for t, p in types.items()])


PLAIN = {
    "config.json": as_json({"model_type": "bert"}),
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "model.safetensors": WEIGHTS,
}
NEEDED = PLAIN | {
    "special_tokens_map.json": b"",
    "preprocessor_config.json": b"{ }",
    "modules.json": modules(Transformer="", Pooling="1_Pool", Dense="2 Dénse", Normalize="3_Norm"),
    "sentence_bert_config.json": b'{"max_seq_length": 9}',
    "config_sentence_transformers.json": b'{"prompts": {}}',
    "1_Pool/config.json": b'{"pooling_mode": "mean"}',
    "2 Dénse/config.json": b'{"bias": true}',
    "2 Dénse/model.safetensors": WEIGHTS[:2000],
}
SPARE = {
    name: name.encode()
    for name in (
        "README.md",
        "vocab.txt",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "other/config.json",
        "2 Dénse/pytorch_model.bin",
    )
}


def without(files: dict[str, bytes], *names: str) -> dict[str, bytes]:
    return {name: data for name, data in files.items() if name not in names}


NO_WEIGHTS = without(PLAIN, "model.safetensors")
UNKNOWN = {"config.json": as_json({"model_type": "llama"})}


def sharded(*shards: str) -> dict[str, bytes]:
    index = {"weight_map": {f"layer{i}": shard for i, shard in enumerate(shards)}}
    return NO_WEIGHTS | {"model.safetensors.index.json": as_json(index)}


def adder(first: str = "", second: str = "") -> bytes:
    """Adds an initialiser of 1 and a Constant of 2, each kept in the file named, if one is."""
    tensors = [numpy_helper.from_array(np.float32([n]), f"n{n}") for n in (1, 2)]
    for tensor, location in zip(tensors, (first, second), strict=True):
        if location:
            onnx.external_data_helper.set_external_data(tensor, location)
            tensor.ClearField("raw_data")
    nodes = [
        helper.make_node("Constant", [], ["two"], value=tensors[1]),
        helper.make_node("Sum", ["x", "n1", "two"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph(nodes, "adder", [x], [y], tensors[:1])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def contents(folder: Path) -> dict[str, bytes]:
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def refuse(status: int, **headers: str) -> Fault:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: Answer(status, f"Refused {TOKEN}".encode(), named)


def change(**fields: Any) -> Fault:
    return lambda answer: replace(answer, **fields)


def rewrite(old: str, new: str) -> Fault:
    return lambda answer: replace(answer, body=answer.body.replace(old.encode(), new.encode()))


@dataclass
class User:
    hub: Hub
    home: Path

    @property
    def cache(self) -> Path:
        return self.home / "hub"

    @property
    def folder(self) -> Path:
        return self.cache / "models--acme--encoder"

    @property
    def partial(self) -> Path:
        return self.folder / f"blobs/{checksum(WEIGHTS)}.incomplete"

    @contextlib.contextmanager
    def start(
        self, *words: str, env: dict[str, str] | None = None, **options: Any
    ) -> Iterator["subprocess.Popen[str]"]:
        variables = os.environ | self.hub.variables(self.home) | (env or {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        with subprocess.Popen([BINARY, *words], env=variables, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *words: str, code: int = 0, **env: str) -> tuple[str, str]:
        with self.start(*words, env=env) as process:
            out, err = process.communicate(timeout=60)
        assert process.returncode == code and "Sanitizer" not in err, err
        assert TOKEN not in out + err
        return out, err

    def pull(self, *words: str, **env: str) -> Path:
        return Path(self.run("pull", *(words or [NAME]), **env)[0].strip())

    def failure(self, *words: str, **env: str) -> str:
        out, err = self.run("pull", *(words or [NAME]), code=1, **env)
        assert not out
        self.assert_no_harm()
        return err

    def assert_no_harm(self) -> None:
        assert not [*self.folder.glob("snapshots/*"), *self.folder.glob("refs/*")]
        for blob in self.folder.glob("blobs/*"):
            assert blob.suffix == ".incomplete" or checksum(blob.read_bytes()) == blob.name

    def library_fetch(self, cache: Path, names: list[str], revision: str = "main") -> Path:
        options = {"cache_dir": cache, "endpoint": self.hub.url, "token": False}
        return Path(
            huggingface_hub.snapshot_download(
                MODEL, revision=revision, allow_patterns=names, **options
            )
        )

    def await_partial(self, size: int) -> None:
        wait_until(lambda: self.partial.exists() and self.partial.stat().st_size == size)


@pytest.fixture
def hub(monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    monkeypatch.setenv("no_proxy", "*")
    with running_hub() as hub:
        hub.add(MODEL, PLAIN)
        yield hub


@pytest.fixture
def user(hub: Hub, tmp_path: Path) -> User:
    return User(hub, tmp_path / "home")


# What is fetched.


@pytest.mark.parametrize(
    ("needed", "spare", "flags"),
    [
        (NEEDED, SPARE, []),
        (
            without(PLAIN, "tokenizer.json") | {"vocab.txt": b"a", "added_tokens.json": b"[]"},
            {},
            [],
        ),
        (
            without(NEEDED, "sentence_bert_config.json")
            | {"sentence_roberta_config.json": b"{\n}"},
            {"added_tokens.json": b"[]"},
            [],
        ),
        (NO_WEIGHTS | UNKNOWN | {"onnx/model.onnx": adder()}, {"model.safetensors": b"s"}, []),
        (
            sharded("a.safetensors", "b.safetensors", "a.safetensors")
            | {"a.safetensors": b"a", "b.safetensors": b"b"},
            {"c.safetensors": b"c"},
            [],
        ),
        (NO_WEIGHTS | {"model.onnx": adder()}, SPARE, []),
        (
            NO_WEIGHTS | {"onnx/model.onnx": adder("./w", "d/k"), "onnx/w": b"1", "onnx/d/k": b"2"},
            {"w": b"3", "onnx/model.onnx_data": b"4", "onnx/model_int8.onnx": b"5"},
            [],
        ),
        *(
            (NO_WEIGHTS | {"onnx/q8.onnx": adder()}, SPARE | {"model.safetensors": b"s"}, [flag])
            for flag in ("--onnx-file=onnx/q8.onnx", "--onnx-file=q8.onnx", "--onnx-file=q8")
        ),
        ({"deep/er/net.tflite": DIGITS}, {"README.md": b"r", "net.pt": b"p"}, []),
    ],
)
def test_fetches_only_what_is_needed(
    user: User, needed: dict[str, bytes], spare: dict[str, bytes], flags: list[str]
) -> None:
    commit = user.hub.add(MODEL, spare | needed)
    snapshot = user.pull(NAME, *flags)
    assert snapshot == user.folder / "snapshots" / commit
    assert contents(snapshot) == needed
    assert sorted(user.hub.downloads()) == sorted(name for name in needed if needed[name])
    user.hub.requests.clear()
    assert user.run("pull", NAME, *flags, HF_HUB_OFFLINE="1") == (f"{snapshot}\n", "")
    assert not user.hub.requests


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        (NO_WEIGHTS | {"pytorch_model.bin": b"p"}, [], "only in a pickle"),
        (PLAIN | UNKNOWN, [], 'config.json: model_type is "llama"'),
        (without(NEEDED | SPARE, "2 Dénse/model.safetensors"), [], "2 Dénse are only in a pickle"),
        (without(NEEDED, "1_Pool/config.json"), [], "needs 1_Pool/config.json"),
        (sharded("pytorch_model.bin") | SPARE, [], "not a safetensors file"),
        (sharded("../../x.safetensors") | {"../../x.safetensors": b"x"}, [], "not a safetensors"),
        (sharded("gone.safetensors"), [], "needs gone.safetensors"),
        (PLAIN | {"modules.json": modules(Pooling="../..")}, [], "outside the model"),
        (PLAIN | {"modules.json": b"[{"}, [], "modules.json is not JSON"),
        ({"m.onnx": adder("../w"), "../w": b"w"}, [], "keeps data in ../w"),
        ({"a.onnx": b"a", "b.onnx": b"b"}, [], "--onnx-file: a.onnx, b.onnx"),
        (PLAIN | SPARE, ["--onnx-file=pytorch_model.bin"], "it has onnx/model.onnx"),
        *(
            ({path: DIGITS}, [], "no .onnx or .tflite")
            for path in ("../../../../m.tflite", "/m.tflite", "a/./m.tflite", "\x1b[2J.tflite")
        ),
    ],
)
def test_refuses_before_fetching_weights(
    user: User, files: dict[str, bytes], flags: list[str], message: str
) -> None:
    user.hub.add(MODEL, files)
    assert message in user.failure(NAME, *flags)
    assert all(name.endswith((".json", ".onnx")) for name in user.hub.downloads())


@pytest.mark.parametrize(
    "name", ["hf:", "hf:a", "hf:a/b/c", "hf:../b", "hf:a--b/c", "hf:a/b?c", "hf:a/b@", "a/b@../c"]
)
def test_refuses_a_malformed_name(user: User, name: str) -> None:
    assert "expected hf:OWNER/NAME" in user.failure(name)
    assert not user.hub.requests and not user.home.exists()


def test_pulls_several_models_and_revisions(user: User) -> None:
    old, request = user.hub.refs[MODEL]["main"], user.hub.add(MODEL, NEEDED, "refs/pr/1")
    out, _ = user.run("pull", f"{NAME}@refs/pr/1", f"{MODEL}@{old}")
    assert out.splitlines() == [f"{user.folder}/snapshots/{commit}" for commit in (request, old)]
    assert contents(user.folder / "refs") == {"refs/pr/1": request.encode()}
    assert user.hub.downloads().count("model.safetensors") == 1


# The cache.


def test_the_cache_is_the_one_that_the_library_makes(user: User, tmp_path: Path) -> None:
    def layout(cache: Path) -> dict[Path, object]:
        return {
            path.relative_to(cache): os.readlink(path)
            if path.is_symlink()
            else (path.stat().st_mode, path.is_file() and path.read_bytes())
            for path in cache.rglob("*")
            if path.suffix != ".lock"
        }

    user.hub.add(MODEL, NEEDED | SPARE)
    snapshot = user.pull()
    user.library_fetch(tmp_path / "theirs", list(NEEDED))
    assert layout(user.cache) == layout(tmp_path / "theirs")
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings
    found = huggingface_hub.snapshot_download(MODEL, cache_dir=user.cache, local_files_only=True)
    assert Path(found) == snapshot


def test_the_library_understands_which_files_are_absent(user: User) -> None:
    user.pull()
    found = huggingface_hub.try_to_load_from_cache(MODEL, "modules.json", user.cache)
    assert found is huggingface_hub._CACHED_NO_EXIST


def test_uses_what_the_library_fetched(user: User) -> None:
    user.hub.add(MODEL, NEEDED | SPARE)
    snapshot = user.library_fetch(user.cache, ["*"])
    user.hub.requests.clear()
    assert user.run("pull", NAME, HF_HUB_OFFLINE="yes") == (f"{snapshot}\n", "")
    assert user.pull() == snapshot
    assert not user.hub.downloads()


def test_completes_a_snapshot_that_would_load_but_answer_wrongly(user: User) -> None:
    files = without(NEEDED, "model.safetensors") | {"model.onnx": adder()}
    user.hub.add(MODEL, files)
    snapshot = user.library_fetch(user.cache, [*NO_WEIGHTS, "model.onnx"])
    user.hub.add(MODEL, PLAIN)  # The cached commit is completed, not the newest.
    user.hub.requests.clear()

    def start() -> str:
        with user.start("inspect", NAME) as process:
            return process.communicate(timeout=60)[1]

    user.hub.fail("/revision/", change(cut=0, until=user.hub.closing))
    assert "using the cached copy, which lacks" in start()
    assert len(user.hub.requests) == 1
    assert "cached copy" not in start()
    assert contents(snapshot) == files
    user.hub.requests.clear()
    start()
    assert not user.hub.requests


@pytest.mark.parametrize("kind", ["vit", "clip"])
def test_completes_a_vision_model_that_lacks_its_preprocessor(user: User, kind: str) -> None:
    files = {"config.json": as_json({"model_type": kind}), "model.safetensors": WEIGHTS}
    files |= without(PLAIN, *files) if kind == "clip" else {}
    needed = files | {"preprocessor_config.json": b"{}"}
    user.hub.add(MODEL, needed | SPARE)
    snapshot = user.library_fetch(user.cache, list(files))
    assert "lacks preprocessor_config.json" in user.run("pull", NAME, HF_HUB_OFFLINE="1")[1]
    assert user.pull() == snapshot
    assert contents(snapshot) == needed


def test_a_timm_model_is_judged_before_its_weights_are_fetched(user: User) -> None:
    def files(architecture: str) -> dict[str, bytes]:
        config = {"architecture": architecture, "pretrained_cfg": {}}
        return {"config.json": as_json(config), "model.safetensors": WEIGHTS}

    user.hub.add(MODEL, files("seresnet50"))
    assert 'architecture is "seresnet50"' in user.run("pull", NAME, code=1)[1]
    assert user.hub.downloads() == ["config.json"]
    user.hub.add(MODEL, files("resnet50") | SPARE)
    assert contents(user.pull()) == files("resnet50")


@pytest.mark.parametrize("lost", ["model.safetensors", "1_Pool/config.json", "config.json"])
def test_a_lost_blob_is_noticed_and_fetched_again(user: User, lost: str) -> None:
    user.hub.add(MODEL, NEEDED)
    (user.pull() / lost).resolve().unlink()
    assert "is not whole" in user.run("pull", NAME, code=1, HF_HUB_OFFLINE="1")[1]
    assert contents(user.pull()) == NEEDED


def test_a_damaged_blob_is_replaced(user: User) -> None:
    (user.pull() / "model.safetensors").write_bytes(WEIGHTS[::-1])
    assert contents(user.pull()) == PLAIN


def test_a_failed_refresh_keeps_the_old_revision(user: User) -> None:
    old = user.pull()
    new = user.hub.add(MODEL, PLAIN | {"model.safetensors": b"newer"})
    user.hub.fail("model.safetensors", refuse(403))
    user.run("pull", NAME, code=1)
    assert user.pull(HF_HUB_OFFLINE="1") == old and list(old.parent.iterdir()) == [old]
    assert user.pull().name == user.pull(HF_HUB_OFFLINE="1").name == new


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_finds_the_cache(user: User, variables: dict[str, str], cache: str) -> None:
    env = {"HOME": str(user.home), "HF_HOME": "", "XDG_CACHE_HOME": ""} | variables
    assert user.pull(**env).parents[2] == user.home / cache


def test_offline_never_asks(user: User) -> None:
    assert "HF_HUB_OFFLINE is set: it is not in" in user.failure(HF_HUB_OFFLINE="True")
    assert not user.hub.requests


# Other commands.


def test_serves_under_each_name_and_then_without_the_hub(user: User, serve: Serve) -> None:
    data = {"onnx/w": np.float32(1).tobytes(), "onnx/k": np.float32(2).tobytes()}
    user.hub.add("acme/adder", {"onnx/model.onnx": adder("w", "k")} | data)
    user.hub.add("acme/reader.v2", {"net.tflite": DIGITS})
    for is_cached in (False, True):
        user.hub.requests.clear()
        server = serve("hf:acme/adder", "hf:acme/reader.v2", env=user.hub.variables(user.home))
        assert set(server.settled_index(2)) == {"adder", "reader.v2"}
        assert server.infer("adder", [np.float32([4])])[0].tolist() == [7]
        assert bool(user.hub.requests) != is_cached
        assert "libcurl" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_serves_a_default_path_under_a_given_name(user: User, serve: Serve) -> None:
    user.hub.add(MODEL, {"net.tflite": DIGITS})
    env = user.hub.variables(user.home) | {"TENSORD_DEFAULT_PATH": NAME}
    server = serve("--name=mine", "--log-format=json", env=env)
    assert set(server.settled_index(1)) == {"mine"}
    assert any("fetching" in str(json.loads(line)) for line in server.log.splitlines())


def test_commands_take_a_name(user: User) -> None:
    user.hub.add(MODEL, {"a.onnx": adder(), "b.onnx": b"other"})
    assert user.run("inspect", NAME, TENSORD_ONNX_FILE="a.onnx")[0].startswith("encoder (onnx)")
    assert "no such model (404)" in user.run("serve", "hf:acme/none", "--port=0", code=1)[1]


# Faults.


@pytest.mark.parametrize(
    ("route", "fault", "token", "message"),
    [
        ("/revision/", refuse(401), "", "private (401): check the name, or set HF_TOKEN"),
        ("/revision/", refuse(401), TOKEN, "refused the token"),
        ("/resolve/", refuse(401, X_Error_Code="GatedRepo"), "", "gated (401): accept its terms"),
        ("/resolve/", refuse(403, X_Error_Code="GatedRepo"), TOKEN, "gated (403)"),
        ("/revision/", refuse(403, X_Error_Message=TOKEN), TOKEN, "lack the right"),
        ("/revision/", refuse(404), "", "no such model or revision (404)"),
        ("model.safetensors", refuse(404), "", "model.safetensors: the hub has no such file"),
        ("/revision/", change(body=b"<html>"), "", "not JSON"),
        ("/revision/", change(body=as_json({"sha": "../" * 13 + "a"})), "", "no valid commit"),
        ("/tree/", change(body=b"[null, 3, {}]"), "", "no config.json"),
        ("/tree/", rewrite(checksum(WEIGHTS), "../" * 21 + "a"), "", "no valid size and checksum"),
        ("/tree/", rewrite("1200000", "-1"), "", "no valid size and checksum"),
        ("/tree/", rewrite("1200000", "9e15"), "", "MB free"),
        ("/tree/", rewrite("1200000", "1000"), "", "more than the 1000 bytes"),
        ("/resolve/", refuse(302, Location="other://127.0.0.1/"), "", "unsafe protocol"),
    ],
)
def test_explains(user: User, route: str, fault: Fault, token: str, message: str) -> None:
    user.hub.fail(route, fault)
    assert message in user.failure(HF_TOKEN=token)
    assert contents(user.pull()) == PLAIN


def test_explains_a_bad_revision(user: User) -> None:
    assert "no branch, tag or commit 'v9'" in user.failure(f"{NAME}@v9")
    user.hub.refs[MODEL]["a" * 40] = user.hub.refs[MODEL]["main"]
    assert "no valid commit" in user.failure(f"{NAME}@{'a' * 40}")


def test_explains_a_hub_that_is_down(user: User) -> None:
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot fetch from {host}" in user.failure(HF_ENDPOINT=f"http://me:{TOKEN}@{host}")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_checks_both_kinds_of_checksum(user: User, name: str) -> None:
    user.hub.fail(f"/{name}", *[change(body=PLAIN[name][::-1])] * 2)
    assert f"{name}: what arrived does not have the checksum" in user.failure()
    assert not list(user.folder.glob("blobs/*.incomplete"))


def test_tries_five_times(user: User) -> None:
    busy = [refuse(status, Retry_After="0") for status in (429, 500, 502, 503, 504)]
    user.hub.fail("/revision/", *busy)
    assert "answered 504" in user.failure()
    user.hub.fail("model.safetensors", *busy[:4])
    user.hub.fail("/tree/", change(cut=9))
    assert contents(user.pull()) == PLAIN


def test_resumes_for_as_long_as_it_gains(user: User) -> None:
    user.hub.fail("model.safetensors", *[change(cut=1000, headers={"Retry-After": "0"})] * 7)
    assert contents(user.pull()) == PLAIN
    ranges = [r.headers["range"] for r in user.hub.requests if "range" in r.headers]
    assert ranges == [f"bytes={1000 * n}-" for n in range(1, 8)]


def test_gives_up_a_stalled_connection(user: User) -> None:
    user.hub.fail("model.safetensors", change(cut=500, until=user.hub.closing))
    out, err = user.run("pull", NAME, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert "sent nothing for 1 s" in err and contents(Path(out.strip())) == PLAIN


@pytest.mark.parametrize(
    ("left", "faults", "requests"),
    [
        (WEIGHTS[:99], [change(status=200, body=WEIGHTS, headers={})], 1),
        (WEIGHTS[:99], [change(body=WEIGHTS)], 2),
        (b"rubbish", [], 2),
        (WEIGHTS + b"more", [], 1),
        (WEIGHTS, [], 0),
    ],
    ids=["range ignored", "wrong range", "damaged", "too long", "whole"],
)
def test_any_partial_file_ends_well(
    user: User, left: bytes, faults: list[Fault], requests: int
) -> None:
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(left)
    user.hub.fail("model.safetensors", *faults)
    assert contents(user.pull()) == PLAIN
    assert user.hub.downloads().count("model.safetensors") == requests


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_resumes_after_a_signal(user: User, number: int) -> None:
    user.hub.fail("model.safetensors", change(cut=700_000, until=user.hub.closing))
    with user.start(
        "pull", NAME, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        user.await_partial(700_000)
        process.send_signal(number)
        process.communicate(timeout=5)  # The pipes close only if the child has gone too.
    assert process.returncode == -number
    user.assert_no_harm()
    out, err = user.run("pull", NAME)
    assert "resuming model.safetensors at 700 kB" in err and contents(Path(out.strip())) == PLAIN


def test_a_write_that_fails_leaves_a_part_to_resume(user: User) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    with user.start("pull", NAME, preexec_fn=limit) as process:
        assert f"cannot write {user.partial}" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and user.partial.read_bytes() == WEIGHTS[:50_000]
    user.assert_no_harm()
    assert contents(user.pull()) == PLAIN


def test_explains_a_cache_that_cannot_be_made(user: User) -> None:
    user.home.touch()
    assert "HF_HOME sets where the cache is" in user.failure()


@pytest.mark.parametrize("rival", ["tensord", "library"])
def test_two_at_once_fetch_each_file_once(user: User, rival: str) -> None:
    release = threading.Event()
    user.hub.fail("model.safetensors", *[change(cut=9, until=release)] * 2)
    if rival == "library":  # It asks for the headers first.
        user.hub.faults["model.safetensors"][0] = change()
    tasks = {"tensord": user.pull, "library": lambda: user.library_fetch(user.cache, ["*"])}
    first = threading.Thread(target=tasks[rival])
    first.start()
    count = 1 + (rival == "library")
    wait_until(lambda: user.hub.downloads().count("model.safetensors") == count)
    with user.start("pull", NAME) as second:
        assert any("waiting for another download of model" in line for line in second.stderr)
        release.set()
        assert contents(Path(second.stdout.read().strip())) == PLAIN
    first.join()
    assert user.hub.downloads().count("model.safetensors") == count


def test_shows_a_bar_only_on_a_terminal(user: User) -> None:
    screen, terminal = pty.openpty()
    with user.start("pull", NAME, stderr=terminal) as process:
        assert process.wait(60) == 0
    os.close(terminal)
    with open(screen, "rb", buffering=0) as stream:
        assert b"of 1.20 MB, " in stream.read(4096)
    assert user.run("pull", NAME, HF_HUB_CACHE=str(user.home / "other"))[1].splitlines() == [
        f"{NAME}: fetching its files",
        f"{NAME}: fetching model.safetensors (1.20 MB)",
    ]


# The token.


def tokens(hub: Hub) -> set[str | None]:
    return {request.headers.get("authorization") for request in hub.requests}


@pytest.mark.parametrize(
    ("variable", "saved", "sent"),
    [("", None, None), (f" {TOKEN}\n", "hf_old", TOKEN), ("", f"\ufeff{TOKEN}\r\n", TOKEN)],
)
def test_sends_the_token(user: User, variable: str, saved: str | None, sent: str | None) -> None:
    if saved:
        user.home.mkdir()
        (user.home / "token").write_text(saved)
    user.pull(HF_TOKEN=variable)
    assert tokens(user.hub) == {sent and f"Bearer {sent}"}


def test_a_token_cannot_add_a_header(user: User) -> None:
    assert "not one word" in user.failure(HF_TOKEN=f"{TOKEN}\r\nX-More: 1")
    assert not user.hub.requests


def test_the_token_follows_a_redirect_only_within_the_hub(user: User) -> None:
    path = f"/acme/moved/resolve/{user.hub.add('acme/moved', PLAIN)}"
    with running_hub() as storage:
        storage.add("acme/moved", PLAIN)
        user.hub.fail("/config.json", refuse(307, Location=f"{path}/config.json"))
        user.hub.fail("safetensors", refuse(302, Location=f"{storage.url}{path}/model.safetensors"))
        assert contents(user.pull(HF_TOKEN=TOKEN)) == PLAIN
        assert tokens(user.hub) == {f"Bearer {TOKEN}"} and tokens(storage) == {None}


def test_the_token_does_not_follow_to_another_name_for_the_host(user: User) -> None:
    there = user.hub.url.replace("127.0.0.1", "localhost")
    user.hub.fail("/revision/", refuse(302, Location=f"{there}/api/models/{MODEL}/revision/main"))
    user.pull(HF_TOKEN=TOKEN)
    assert [i for i, r in enumerate(user.hub.requests) if "authorization" not in r.headers] == [1]


def test_gives_up_a_circle_of_redirects(user: User) -> None:
    user.hub.fail("/revision/", *[refuse(302, Location="main")] * 20)
    assert "too many times" in user.failure()


def test_https_is_verified_and_never_left(user: User, tmp_path: Path) -> None:
    pem = tmp_path / "hub.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with running_hub(tls) as secure:
        secure.add(MODEL, PLAIN)
        env = {"HF_ENDPOINT": f"{secure.url}/", "HF_TOKEN": TOKEN, "CURL_CA_BUNDLE": ""}
        assert "authorities to trust" in user.failure(**env)
        assert not secure.requests
        env["SSL_CERT_FILE"] = str(pem)
        secure.fail("/resolve/", refuse(302, Location=f"{user.hub.url}/"))
        assert "unsafe protocol" in user.failure(**env)
        assert contents(user.pull(**env)) == PLAIN and not user.hub.requests
