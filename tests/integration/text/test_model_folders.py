"""Folders that are damaged, odd or ask for what is not implemented."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import refusal
from tests.support.encoders import (
    Encoder,
    ids_of,
    safetensors_bytes,
    safetensors_parts,
    write_json,
    write_modules,
    write_safetensors,
)
from tests.tools.text_driver import TextModel, load_error, text_model

WORD_TABLE = "embeddings.word_embeddings.weight"


@pytest.fixture
def bert(rng: np.random.Generator, tmp_path: Path) -> Encoder:
    encoder = Encoder(rng, "bert")
    encoder.save(tmp_path)
    return encoder


def assert_answers(model: TextModel, encoder: Encoder) -> None:
    assert_allclose(model.one(text="a b")["values"], encoder(ids_of("a b")).mean(0), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("bert", "position_embedding_type", "relative_key"),
        ("roberta", "position_embedding_type", "rotary"),
        ("bert", "is_decoder", True),
        ("bert", "pruned_heads", {"0": [1]}),
        ("bert", "quantization_config", {"bits": 4}),
        ("bert", "hidden_act", "mish"),
        ("distilbert", "activation", "mish"),
        ("mpnet", "relative_attention_num_buckets", 64),
        ("modernbert", "rope_scaling", {"rope_type": "yarn"}),
        ("modernbert", "classifier_pooling", "max"),
        ("modernbert", "layer_types", ["full_attention", "chunked_attention"]),
        ("nomic_bert", "rotary_scaling_factor", 2),
        ("nomic_bert", "moe_every_n_layers", 2),
        ("nomic_bert", "prenorm", True),
        ("nomic_bert", "head_dim", 4),
    ],
)
def test_options_are_refused_by_name(
    rng: np.random.Generator, tmp_path: Path, kind: str, key: str, value: object
) -> None:
    encoder = Encoder(rng, kind)
    encoder.config[key] = value
    assert load_error(encoder.save(tmp_path)).startswith(f"unsupported: config.json: {key} ")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gpt2"}, "optimum-cli export onnx"),
        ({"model_type": None}, "no model_type"),
        ({"hidden_size": "24"}, "hidden_size is not a number"),
        ({"hidden_size": 2**24}, "has shape [26,24]; config.json calls for [26,16777216]"),
        ({"num_attention_heads": 5}, "does not divide into 5 heads"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_hidden_layers": 4}, "lack 'encoder.layer.3.attention.self.query.weight'"),
        ({"layer_norm_eps": -1}, "layer_norm_eps is -1"),
        ({"architectures": ["BertForTokenClassification"]}, "lack 'classifier.weight'"),
        ({"architectures": ["ForTokenClassification"], "id2label": {"1": "a"}}, "id2label"),
    ],
)
def test_wrong_configs(bert: Encoder, tmp_path: Path, change: dict[str, Any], cause: str) -> None:
    write_json(tmp_path / "config.json", {**bert.config, **change})
    assert cause in load_error(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "F16"}, "which is not F16"),
        ({"dtype": "I32"}, "is I32; tensord supports F32, F16 and BF16"),
        ({"dtype": 4}, "lacks a valid"),
        ({"shape": [-26, -24]}, "lacks a valid"),
        ({"shape": [26.5, 24]}, "lacks a valid"),
        ({"shape": [1] * 9}, "lacks a valid"),
        ({"shape": [2**30, 2**30, 16]}, WORD_TABLE),
        ({"data_offsets": [2496, 0]}, "lacks a valid"),
        ({"data_offsets": [0, 2**64]}, "lacks a valid"),
        ({"data_offsets": [2**40, 2**40 + 2496]}, "cut short"),
        ({"data_offsets": [4, 2500]}, "overlap"),
    ],
)
def test_wrong_headers(bert: Encoder, tmp_path: Path, change: dict[str, Any], cause: str) -> None:
    header, data = safetensors_parts(bert.weights)
    header[WORD_TABLE].update(change)
    (tmp_path / "model.safetensors").write_bytes(safetensors_bytes(header, data))
    assert cause in load_error(tmp_path)


@pytest.mark.usefixtures("bert")
@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", lambda data: data[:-1], "cut short"),
        ("model.safetensors", lambda data: data[:100], "cut short within its header"),
        ("model.safetensors", lambda _: b"", "not a safetensors file"),
        ("model.safetensors", lambda data: b"\xff" * 4 + data[4:], "the limit is"),
        ("model.safetensors", lambda data: data.replace(b":", b";", 1), "not a JSON object"),
        ("model.safetensors", lambda data: data.replace(b"layer.1", b"layer.0"), "twice"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "lfs pull"),
        ("config.json", lambda data: b"\n\n" + data[:-1], "not valid JSON, at line 3"),
        ("config.json", lambda data: data.decode().encode("utf-16"), "UTF-16"),
        ("config.json", lambda _: b"[]", "expected a JSON object"),
    ],
)
def test_damaged_files(
    tmp_path: Path, name: str, damage: Callable[[bytes], bytes], cause: str
) -> None:
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    message = load_error(tmp_path)
    assert name in message
    assert cause in message


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("../model.safetensors", "same folder"),
        ("pytorch_model.bin", "same folder"),
        ("gone.safetensors", "No such file"),
    ],
)
def test_wrong_shards(bert: Encoder, tmp_path: Path, file: str, cause: str) -> None:
    folder = bert.save(tmp_path / "shards", shards=2)
    write_json(folder / "model.safetensors.index.json", {"weight_map": {WORD_TABLE: file}})
    assert cause in load_error(folder)


@pytest.mark.usefixtures("bert")
def test_missing_files(tmp_path: Path) -> None:
    assert "give the folder" in refusal(tmp_path / "model.safetensors")
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"})
    assert "needs a tokenizer.json" in load_error(tmp_path)
    (tmp_path / "vocab.txt").unlink()
    assert "no tokenizer.json and no vocab.txt" in load_error(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert "no model.safetensors" in load_error(tmp_path)


@pytest.mark.usefixtures("bert")
def test_a_pickle_is_never_opened(tmp_path: Path) -> None:
    pickle = (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    os.utime(pickle, (1, 2))  # Reading it would move a time of access that is this old.
    message = load_error(tmp_path)
    assert "only in pytorch_model.bin, a pickle" in message
    assert "save_pretrained()" in message
    assert pickle.stat().st_atime == 1


@pytest.mark.usefixtures("bert")
@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        ([("LSTM", {})], "sentence_transformers.models.LSTM"),
        ([("Normalize", {})], "sentence_transformers.models.Normalize"),
        ([("Pooling", {})], "1_Pooling/config.json"),
        ([("Pooling", {"pooling_mode": "median"})], '"median"'),
        ([("Pooling", {"pooling_mode": "cls"}), ("Dense", {})], "no 2_Dense/config.json"),
        ([("../../Pooling", {})], "leaves the model's folder"),
    ],
)
def test_wrong_modules(
    tmp_path: Path, modules: list[tuple[str, dict[str, Any]]], cause: str
) -> None:
    write_modules(tmp_path, *modules)
    assert cause in load_error(tmp_path)


def test_odd_but_sound_files(bert: Encoder, tmp_path: Path) -> None:
    text = json.dumps({**bert.config, "position_embedding_type": None}, indent=2)
    (tmp_path / "config.json").write_text("\ufeff" + text + "\n\n", newline="\r\n")
    older = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in bert.weights.items()
    }
    write_safetensors(tmp_path / "model.safetensors", {"empty": np.zeros((0, 3), "f2"), **older})
    with text_model(tmp_path) as model:
        assert_answers(model, bert)


def test_snapshot_of_links(bert: Encoder, tmp_path: Path) -> None:
    snapshot, blobs = tmp_path / "models--a--b/snapshots/0123", tmp_path / "models--a--b/blobs"
    write_modules(bert.save(snapshot, shards=2), ("Pooling", {"pooling_mode": "mean"}))
    blobs.mkdir()
    for i, file in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        file.symlink_to(os.path.relpath(file.rename(blobs / str(i)), file.parent))
    with text_model(snapshot) as model:
        assert_answers(model, bert)


def test_files_may_change_once_loaded(bert: Encoder, tmp_path: Path) -> None:
    with text_model(tmp_path) as model:
        for file in tmp_path.iterdir():
            os.truncate(file, 0)
        assert_answers(model, bert)
