"""The published all-MiniLM-L6-v2 through the routes, against `tokenizers` and ONNX Runtime."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer

from tests import support
from tests.support import ROOT, Array, Serve, Server
from tests.support.commands import tensord
from tests.support.server import RequestError
from tests.support.serving import served
from tests.support.text_models import MINILM, MINILM_EXPORT, snapshot, unit
from tests.support.tokenisers import PHRASES, paragraphs

TEXTS = [*paragraphs()[:12], *PHRASES, " ".join(paragraphs()[:40])]
LIMIT, POSITIONS = 256, 512


def tensors(ids: list[int]) -> dict[str, Array]:
    row = np.array([ids])
    return {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}


class Oracle:
    def __init__(self, folder: Path) -> None:
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def states(self, ids: list[int]) -> Array:
        return np.asarray(self.session.run(None, tensors(ids))[0])

    def embedding(self, text: str) -> Array:
        *body, end = self.ids(text)
        return unit(self.states([*body[: LIMIT - 1], end])[0].mean(0))


@pytest.fixture(scope="module")
def folder() -> Path:
    return snapshot(MINILM, "model.safetensors")


@pytest.fixture(scope="module")
def export() -> Path:
    return snapshot(MINILM_EXPORT, "onnx/model.onnx")


@pytest.fixture(scope="module")
def oracle(export: Path) -> Oracle:
    return Oracle(export)


@pytest.fixture(scope="module")
def server(folder: Path) -> Iterator[Server]:
    with support.serve(folder) as running:
        yield running


def test_tokens(server: Server, oracle: Oracle) -> None:
    rows = server.post("/tokenize", {"inputs": TEXTS}).checked().json()
    assert [[token["id"] for token in row] for row in rows] == list(map(oracle.ids, TEXTS))


def test_embeddings(server: Server, oracle: Oracle) -> None:
    reply = server.post("/v1/embeddings", {"input": TEXTS}).checked().json()
    ours = [item["embedding"] for item in reply["data"]]
    assert_allclose(ours, list(map(oracle.embedding, TEXTS)), atol=1e-5)
    lengths = [len(oracle.ids(text)) for text in TEXTS]
    assert reply["truncated"] == sum(length > LIMIT for length in lengths) > 0
    assert reply["usage"]["total_tokens"] == sum(min(length, LIMIT) for length in lengths)


def test_the_readme_names_it(serve: Serve, oracle: Oracle) -> None:
    text = "How do I reset my password?"
    readme = (ROOT / "README.md").read_text()
    assert f"run hf:{MINILM}\n" in readme and f"""-d '{{"input": "{text}"}}'""" in readme
    reply = serve(f"hf:{MINILM}").post("/v1/embeddings", {"input": text}).checked().json()
    assert_allclose(reply["data"][0]["embedding"], oracle.embedding(text), atol=1e-5)


def test_it_holds_little_more_than_its_file() -> None:
    folder = snapshot(MINILM, "model.safetensors")
    held = json.loads(tensord("inspect", folder, "--json").stdout)["model_bytes"]
    assert held < 1.05 * (folder / "model.safetensors").stat().st_size


@pytest.mark.parametrize("has_safetensors", [False, True])
def test_its_onnx_file_keeps_its_names(
    serve: Serve, oracle: Oracle, folder: Path, export: Path, tmp_path: Path, has_safetensors: bool
) -> None:
    if has_safetensors:
        folder = shutil.copytree(folder, tmp_path / "all-MiniLM-L6-v2")
        shutil.copytree(export / "onnx", folder / "onnx", dirs_exist_ok=True)
    else:
        folder = export
    ids = oracle.ids(TEXTS[0])
    for flags, own in [([], "all-MiniLM-L6-v2"), (["--name", "m"], "m")]:
        server = serve(folder, *flags)
        assert served(server) == {f"{own}/1", "onnx/1"}
        assert [port["name"] for port in server.metadata("onnx")["inputs"]] == list(tensors(ids))
        assert_allclose(server.infer("onnx", tensors(ids))[0], oracle.states(ids), atol=1e-4)
        (embedding,) = server.post("/embed", {"inputs": TEXTS[0]}).checked().json()
        assert_allclose(embedding, oracle.embedding(TEXTS[0]), atol=1e-5)
        with pytest.raises(RequestError, match=f"limit of {POSITIONS} tokens"):
            server.infer("onnx", tensors([2000] * (POSITIONS + 1)))
