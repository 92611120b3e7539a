"""Each architecture and head against its definition, and what packing must not change."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import Array
from tests.support.commands import tensord
from tests.support.encoders import (
    ACTIVATIONS,
    CONFIGS,
    MOST_TOKENS,
    WIDTH,
    WORDS,
    Encoder,
    ids_of,
    write_json,
    write_modules,
)
from tests.tools.text_driver import Json, text_model


def assert_close(result: Json, expected: Array) -> None:
    assert_allclose(result["values"], expected.ravel(), rtol=1e-4, atol=1e-4)


def random_ids(rng: np.random.Generator, *lengths: int) -> list[list[int]]:
    return [rng.integers(len(WORDS), size=length).tolist() for length in lengths]


def check_encoder(rng: np.random.Generator, encoder: Encoder, folder: Path, **env: str) -> None:
    texts = random_ids(rng, 1, 2, 7, 24, 25, 61, MOST_TOKENS, 33, 8)
    output = "logits" if encoder.head in ("sequence", "token") else "tokens"
    jobs: list[Json] = [{"ids": ids} for ids in texts]
    with text_model(folder, **env) as model:
        assert model.info.get("max_tokens") == MOST_TOKENS, model.info
        together = model.run(jobs, output=output)
        for ids, result in zip(texts, together, strict=True):
            assert_close(result, encoder(ids))
        assert model.run(jobs[::-1], output=output) == together[::-1]
        assert [model.one(**job, output=output) for job in jobs] == together
        pair = model.one(text="a b", pair="c", output=output)
        assert_close(pair, encoder(ids_of("a b [SEP] c"), [0, 0, 0, 0, 1, 1]))


@pytest.mark.parametrize("head", ["", "masked", "sequence", "token"])
@pytest.mark.parametrize("kind", CONFIGS)
def test_architectures(rng: np.random.Generator, tmp_path: Path, kind: str, head: str) -> None:
    encoder = Encoder(rng, kind, head)
    check_encoder(rng, encoder, encoder.save(tmp_path))


@pytest.mark.parametrize("kind", CONFIGS)
def test_signatures_share_their_layers(rng: np.random.Generator, tmp_path: Path, kind: str) -> None:
    facts = json.loads(tensord("inspect", Encoder(rng, kind).save(tmp_path), "--json").stdout)
    assert facts["optimised_operators"]["FULLY_CONNECTED"] <= facts["operators"]["FULLY_CONNECTED"]


@pytest.mark.parametrize("kind", ["mpnet", "modernbert"])
@pytest.mark.parametrize("env", [{"TENSORD_CPU": "c"}, {"TENSORD_DISABLE_PASSES": "all"}])
def test_plain_engine(
    rng: np.random.Generator, tmp_path: Path, kind: str, env: dict[str, str]
) -> None:
    encoder = Encoder(rng, kind, "sequence")
    check_encoder(rng, encoder, encoder.save(tmp_path), **env)


@pytest.mark.parametrize(("dtype", "shards"), [("F16", 1), ("BF16", 1), ("F32", 3)])
def test_stored_forms(rng: np.random.Generator, tmp_path: Path, dtype: str, shards: int) -> None:
    for kind in ("bert", "mpnet", "modernbert"):
        encoder = Encoder(rng, kind, dtype=dtype)
        check_encoder(rng, encoder, encoder.save(tmp_path / kind, shards))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("bert", {"hidden_act": name}) for name in ACTIVATIONS),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("modernbert", {"mlp_bias": True, "attention_bias": True, "norm_bias": True}),
        ("modernbert", {"global_attn_every_n_layers": 2, "local_attention": 61}),
    ],
)
def test_options(
    rng: np.random.Generator, tmp_path: Path, kind: str, options: dict[str, Any]
) -> None:
    encoder = Encoder(rng, kind, "sequence", **options)
    check_encoder(rng, encoder, encoder.save(tmp_path))


def test_newer_keys_for_rotary_layers(rng: np.random.Generator, tmp_path: Path) -> None:
    encoder = Encoder(rng, "modernbert", global_attn_every_n_layers=2)
    config = {k: v for k, v in encoder.config.items() if not k.startswith("global_")}
    config["layer_types"] = ["full_attention", "sliding_attention", "full_attention"]
    config["rope_parameters"] = {
        "full_attention": {"rope_type": "default", "rope_theta": 500},
        "sliding_attention": {"rope_type": "default", "rope_theta": config.pop("local_rope_theta")},
    }
    write_json(encoder.save(tmp_path) / "config.json", config)
    check_encoder(rng, encoder, tmp_path)


@pytest.mark.parametrize("kind", ["mpnet", "modernbert", "nomic_bert"])
@pytest.mark.parametrize(("mode", "row"), [("cls", 0), ("lasttoken", -1)])
def test_last_layer_computes_the_row_that_is_read(
    rng: np.random.Generator, tmp_path: Path, kind: str, mode: str, row: int
) -> None:
    encoder, texts = Encoder(rng, kind), random_ids(rng, 30, 1, 50, 9)
    write_modules(encoder.save(tmp_path), ("Pooling", {"pooling_mode": mode}))
    with text_model(tmp_path) as model:
        whole, *pooled = model.run(
            [{"ids": texts[0], "output": "tokens"}, *({"ids": ids} for ids in texts)]
        )
        assert [model.one(ids=ids) for ids in texts] == pooled
    assert_close(whole, encoder(texts[0]))
    for ids, result in zip(texts, pooled, strict=True):
        assert_close(result, encoder(ids)[row])


def test_jobs_fail_alone(rng: np.random.Generator, tmp_path: Path) -> None:
    encoder = Encoder(rng, "bert", vocab_size=WORDS.index("p"))
    with text_model(encoder.save(tmp_path)) as model:
        first, *failed, last = model.run(
            [
                {"text": "a"},
                {"text": "p"},
                {"text": "", "omits_special_tokens": True},
                {"text": "a " * 200, "ignores_limit": True},
                {"text": "a", "output": "logits"},
                {"text": "b c"},
            ]
        )
    assert_close(first, encoder(ids_of("a")).mean(0))
    assert_close(last, encoder(ids_of("b c")).mean(0))
    causes = ["embeddings for only 24", "no tokens", "202 tokens; the limit is 160", "no logits"]
    for result, cause in zip(failed, causes, strict=True):
        assert cause in result["error"]


@pytest.mark.parametrize("head", ["", "sequence", "token"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert"])
def test_padded_tensors(rng: np.random.Generator, tmp_path: Path, kind: str, head: str) -> None:
    encoder, lengths = Encoder(rng, kind, head), [9, 30, 1]
    ids, types = random_ids(rng, 30, 30, 30), rng.integers(2, size=(3, 30)).tolist()
    mask = [[1] * length + [0] * (30 - length) for length in lengths]
    with text_model(encoder.save(tmp_path)) as model:
        result = model.padded(input_ids=ids, attention_mask=mask, token_type_ids=types)
    rows = [encoder(ids[i][:length], types[i][:length]) for i, length in enumerate(lengths)]
    if head != "sequence":
        rows = [np.pad(row, [(0, 30 - len(row)), (0, 0)]) for row in rows]
    assert_close(result, np.array(rows))
    assert (
        result["shape"] == {"": f"[3,30,{WIDTH}]", "sequence": "[3,3]", "token": "[3,30,3]"}[head]
    )
    assert result["declared"] == result["shape"].replace("[3,", "[-1,").replace("30", "-1")


def test_bad_padded_tensors(rng: np.random.Generator, tmp_path: Path) -> None:
    with text_model(Encoder(rng, "distilbert").save(tmp_path)) as model:
        for ids, mask, cause in [
            ([5] * 161, [1] * 161, "161 tokens; the model's limit is 160"),
            ([5, 5, 5], [1, 0, 1], "ones followed by zeros"),
            ([5, 5], [0, 1], "ones followed by zeros"),
            ([5, 5], [0, 0], "ones followed by zeros"),
            ([5, 5], [1], "shape"),
            ([5, 99], [1, 1], "99"),
        ]:
            assert cause in model.padded(input_ids=[ids], attention_mask=[mask])["error"]
