"""What the files beside the weights say: modules, prompts, limits and labels; and ONNX folders."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from tests.support import Array
from tests.support.encoders import (
    MOST_TOKENS,
    WIDTH,
    WORDS,
    Encoder,
    ids_of,
    write_json,
    write_modules,
    write_safetensors,
)
from tests.tools.text_driver import load_error, text_model

MEAN = ("Pooling", {"pooling_mode_mean_tokens": True})
FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def assert_close(values: list[float], expected: Array) -> None:
    assert_allclose(values, expected.ravel(), rtol=1e-4, atol=1e-4)


def unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x))


def pooled(tokens: Array, modes: list[str], first: int = 0) -> Array:
    x, places = tokens[first:], np.arange(first, len(tokens)) + 1
    results = {
        "cls": x[0],
        "max": x.max(0),
        "mean": x.mean(0),
        "mean_sqrt_len_tokens": x.sum(0) / np.sqrt(len(x)),
        "weightedmean": np.average(x, 0, places),
        "lasttoken": x[-1],
    }
    return np.concatenate([results[mode] for mode in modes])


@pytest.fixture
def bert(rng: np.random.Generator, tmp_path: Path) -> Encoder:
    encoder = Encoder(rng, "bert")
    encoder.save(tmp_path)
    return encoder


@pytest.mark.parametrize(
    ("config", "modes"),
    [
        *(({f"pooling_mode_{flag}": True}, [mode]) for mode, flag in FLAGS.items()),
        ({f"pooling_mode_{flag}": True for flag in reversed(FLAGS.values())}, list(FLAGS)),
        ({"pooling_mode": ["mean", "cls"], "pooling_mode_max_tokens": True}, ["mean", "cls"]),
    ],
)
@pytest.mark.parametrize("includes_prompt", [True, False])
def test_pooling(
    bert: Encoder, tmp_path: Path, config: dict[str, Any], modes: list[str], includes_prompt: bool
) -> None:
    write_modules(tmp_path, ("Pooling", {**config, "include_prompt": includes_prompt}))
    write_json(tmp_path / "config_sentence_transformers.json", {"prompts": {"query": "a b: "}})
    with text_model(tmp_path) as model:
        assert model.info["pooling"] == "+".join(modes)
        assert model.info["dimensions"] == WIDTH * len(modes)
        plain, prompted = model.run([{}, {"prompt_name": "query"}], text="c d e")
    assert_close(plain["final"], pooled(bert(ids_of("c d e")), modes))
    first = 0 if includes_prompt else 4
    assert_close(prompted["final"], pooled(bert(ids_of("a b : c d e")), modes, first))


def test_dense_and_normalize(rng: np.random.Generator, bert: Encoder, tmp_path: Path) -> None:
    first, bias, second = (rng.normal(size=s).astype("f4") for s in [(9, WIDTH), 9, (5, 9)])
    identity = "torch.nn.modules.linear.Identity"
    write_modules(
        tmp_path,
        MEAN,
        ("Normalize", {}),
        ("Dense", {"in_features": WIDTH, "out_features": 9}),
        (
            "Dense",
            {"in_features": 9, "out_features": 5, "bias": False, "activation_function": identity},
        ),
        ("Normalize", {}),
    )
    write_safetensors(
        tmp_path / "3_Dense/model.safetensors", {"linear.weight": first, "linear.bias": bias}
    )
    write_safetensors(tmp_path / "4_Dense/model.safetensors", {"linear.weight": second})
    with text_model(tmp_path) as model:
        assert (model.info["dimensions"], model.info["normalises"]) == (5, True)
        result = model.one(text="a b")
    expected = second @ np.tanh(first @ unit(bert(ids_of("a b")).mean(0)) + bias)
    assert_close(result["values"], expected)
    assert_close(result["final"], unit(expected))

    write_modules(
        tmp_path, ("Pooling", {"pooling_mode": ["cls", "max"]}), ("Normalize", {}), ("Dense", {})
    )
    assert "in_features 24, and is given 48" in load_error(tmp_path)


def test_pooling_makes_a_classifier_an_embedder(rng: np.random.Generator, tmp_path: Path) -> None:
    encoder = Encoder(rng, "bert", "sequence")
    write_modules(encoder.save(tmp_path), MEAN)
    with text_model(tmp_path) as model:
        assert_close(model.one(text="a")["values"], encoder.tokens(ids_of("a")).mean(0))


@pytest.mark.usefixtures("bert")
def test_prompts(tmp_path: Path) -> None:
    prompts = {"query": "a: ", "passage": "b: ", "none": ""}
    settings = {"prompts": prompts, "default_prompt_name": "passage"}
    write_json(tmp_path / "config_sentence_transformers.json", settings)
    with text_model(tmp_path) as model:
        assert model.one(text="c")["ids"] == ids_of("b : c")
        assert model.one(text="c", prompt_name="query")["ids"] == ids_of("a : c")
        assert model.one(text="c", prompt_name="none")["ids"] == ids_of("c")
        assert model.one(ids=[9])["ids"] == [9]
        assert "it has 'query', 'passage', 'none'" in model.one(text="c", prompt_name="x")["error"]


@pytest.mark.usefixtures("bert")
@pytest.mark.parametrize(
    ("own", "tokeniser", "limit"),
    [(20, 10, 20), (None, 10, 10), (None, 10**30, MOST_TOKENS), (999, 10, MOST_TOKENS)],
)
def test_limits(tmp_path: Path, own: int | None, tokeniser: int, limit: int) -> None:
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": own})
    write_json(tmp_path / "tokenizer_config.json", {"model_max_length": tokeniser})
    fitting, long = "a " * (limit - 2), "b " + "a " * (limit - 2)
    with text_model(tmp_path) as model:
        assert model.info["max_tokens"] == limit
        assert not model.one(text=fitting, refuses_long=True)["is_truncated"]
        cut = model.one(text=long)
        assert cut["is_truncated"]
        assert cut["ids"] == ids_of(long[:-2])
        assert model.one(text=long, truncates_left=True)["ids"] == ids_of(fitting)
        assert model.one(text=long, max_tokens=4)["ids"] == ids_of("b a")
        assert model.one(ids=[5] + [6] * limit, truncates_left=True)["ids"] == [6] * limit
        for refused in model.run([{"text": long}, {"ids": [5] * (limit + 1)}], refuses_long=True):
            assert refused["status"] == "over limit"
            assert f"{limit} tokens" in refused["error"]
        for ids, cause in [([], "empty"), ([5, -1], "id -1"), ([2**40], f"id {2**40}")]:
            assert cause in model.one(ids=ids)["error"]


@pytest.mark.usefixtures("bert")
def test_letter_case(tmp_path: Path) -> None:
    for tokeniser, own, expected in [
        (True, False, "a e"),
        (False, False, "A É"),
        (False, True, "a é"),
    ]:
        write_json(tmp_path / "tokenizer_config.json", {"do_lower_case": tokeniser})
        write_json(tmp_path / "sentence_bert_config.json", {"do_lower_case": own})
        with text_model(tmp_path) as model:
            assert model.one(text="A É")["ids"] == ids_of(expected)


@pytest.mark.parametrize(
    ("labels", "problem", "kind"),
    [(1, None, "reranker"), (3, None, "sequence"), (3, "multi_label_classification", "sequence")],
)
def test_scores(
    rng: np.random.Generator, tmp_path: Path, labels: int, problem: str | None, kind: str
) -> None:
    names = {str(i): "xyz"[i] for i in reversed(range(labels))}
    encoder = Encoder(rng, "bert", "sequence", id2label=names, problem_type=problem)
    with text_model(encoder.save(tmp_path)) as model:
        assert (model.info["kind"], model.info["labels"]) == (kind, list("xyz"[:labels]))
        scores = model.one(text="a b", output="logits")["final"]
    assert_close(scores, (expit if labels == 1 or problem else softmax)(encoder(ids_of("a b"))))


def test_entities(rng: np.random.Generator, tmp_path: Path) -> None:
    labels = ["O", "B-PER", "I-PER", "I-LOC", "DATE"]
    encoder = Encoder(rng, "bert", "token", id2label=dict(enumerate(labels)))
    write_json(encoder.save(tmp_path) / "tokenizer_config.json", {"do_lower_case": False})
    seen = set()
    with text_model(tmp_path) as model:
        for _ in range(20):
            words = list(rng.choice(list("abcdefghéÉ"), 30))
            text = " ".join(words)
            shares = softmax(encoder(ids_of(text)), axis=-1)[1:-1]
            chosen = [labels[best] for best in shares.argmax(1)]
            beginnings = np.cumsum([label.startswith("B-") for label in chosen])
            keys = [(label.split("-")[-1], n) for label, n in zip(chosen, beginnings, strict=True)]
            groups = [list(group) for _, group in itertools.groupby(range(30), keys.__getitem__)]
            expected = [
                {
                    "label": keys[group[0]][0],
                    "score": pytest.approx(shares[group].max(1).mean(), abs=1e-4),
                    "start": 2 * group[0],
                    "end": 2 * group[-1] + 1,
                    "start_byte": len(text[: 2 * group[0]].encode()),
                    "end_byte": len(text[: 2 * group[-1] + 1].encode()),
                }
                for group in groups
                if chosen[group[0]] != "O"
            ]
            assert model.one(text=text, output="logits")["entities"] == expected
            seen |= set(chosen)
    assert len(seen) > 2


# ---- ONNX ----


def write_export(path: Path, table: Array, output: str = "last_hidden_state") -> None:
    """Looks up each id plus its type, times the mask. Any output but the usual one is a mean."""
    names, helper = ["attention_mask", "input_ids", "token_type_ids"], onnx.helper
    is_mean = output != "last_hidden_state"
    nodes = [
        helper.make_node("Add", ["input_ids", "token_type_ids"], ["sum"]),
        helper.make_node("Mul", ["sum", "attention_mask"], ["rows"]),
        helper.make_node("Gather", ["table", "rows"], ["tokens" if is_mean else output]),
    ]
    if is_mean:
        nodes.append(helper.make_node("ReduceMean", ["tokens"], [output], axes=[1], keepdims=0))
    graph = helper.make_graph(
        nodes,
        "export",
        [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["b", "n"]) for name in names],
        [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)]), path)


@pytest.fixture
def table(rng: np.random.Generator, tmp_path: Path) -> Array:
    write_json(tmp_path / "config.json", {"model_type": "albert", "max_position_embeddings": 40})
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    return rng.normal(size=(len(WORDS), 2)).astype("f4")


def test_onnx_folder(table: Array, tmp_path: Path) -> None:
    write_export(tmp_path / "onnx/model.onnx", table)
    write_modules(tmp_path, ("Pooling", {"pooling_mode": "max"}), ("Normalize", {}))
    (tmp_path / "pytorch_model.bin").write_bytes(b"never read")
    with text_model(tmp_path) as model:
        assert (model.info["max_tokens"], model.info["folder"]) == (40, 2)
        one, pair = model.run([{"text": "a b c"}, {"text": "a", "pair": "b", "output": "tokens"}])
        tensors = model.padded(input_ids=[[4]], attention_mask=[[1]], token_type_ids=[[0]])
    assert_close(one["final"], unit(table[ids_of("a b c")].max(0)))
    assert_close(pair["values"], table[np.add(ids_of("a [SEP] b"), [0, 0, 0, 1, 1])])
    assert_close(tensors["values"], table[4])


def test_onnx_that_pools_or_classifies(table: Array, tmp_path: Path) -> None:
    expected = table[ids_of("a b")].mean(0)
    write_export(tmp_path / "model.onnx", table, "sentence_embedding")
    with text_model(tmp_path) as model:
        assert_close(model.one(text="a b")["values"], expected)
        assert "no embeddings of tokens" in model.one(text="a", output="tokens")["error"]
    write_export(tmp_path / "model.onnx", table, "logits")
    assert "feature-extraction" in load_error(tmp_path)
    config = {"model_type": "albert", "architectures": ["AlbertForSequenceClassification"]}
    write_json(tmp_path / "config.json", config)
    with text_model(tmp_path) as model:
        assert model.info["labels"] == ["LABEL_0", "LABEL_1"]
        assert_close(model.one(text="a b", output="logits")["values"], expected)
    write_json(tmp_path / "config.json", {**config, "num_labels": 3})
    assert "gives 2 logits; config.json has 3 labels" in load_error(tmp_path)


def test_choice_of_weights(rng: np.random.Generator, table: Array, tmp_path: Path) -> None:
    def chosen(*wanted: str) -> str:
        with text_model(tmp_path, *wanted) as model:
            return str(model.info["weights_file"])

    write_export(tmp_path / "onnx/small.onnx", table)
    assert chosen() == "onnx/small.onnx"
    write_export(tmp_path / "large.onnx", table)
    assert "choose one of large.onnx, onnx/small.onnx" in load_error(tmp_path)
    assert "it has large.onnx, onnx/small.onnx" in load_error(tmp_path, "other")
    write_export(tmp_path / "onnx/model.onnx", table)
    assert chosen() == "onnx/model.onnx"
    Encoder(rng, "bert", position_embedding_type="relative_key").save(tmp_path)
    assert chosen() == "onnx/model.onnx"
    Encoder(rng, "bert").save(tmp_path)
    assert chosen() == "model.safetensors"
    assert {chosen(n) for n in ("small", "small.onnx", "onnx/small.onnx")} == {"onnx/small.onnx"}
