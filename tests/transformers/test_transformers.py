"""Text models against transformers and sentence-transformers: `make check-transformers`."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose

from tests.tools.text_driver import TextModel, text_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "max_position_embeddings": 202,
    "num_labels": 3,
}
INNER = {"intermediate_size": 44}
SPECIAL_IDS = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
MODERN = {**INNER, **SPECIAL_IDS, "local_attention": 16}
BIASES = {f"{part}_bias": True for part in ("attention", "mlp", "norm", "classifier")}
SMALL: list[tuple[str, dict[str, Any]]] = [
    ("bert", INNER),
    ("bert", {**INNER, "hidden_act": "gelu_new"}),
    ("distilbert", {"hidden_dim": 44}),
    ("distilbert", {"hidden_dim": 44, "sinusoidal_pos_embds": True, "activation": "relu"}),
    ("roberta", {**INNER, "type_vocab_size": 1}),
    ("xlm-roberta", INNER),
    ("camembert", INNER),
    ("mpnet", INNER),
    ("modernbert", MODERN),
    ("modernbert", {**MODERN, **BIASES, "classifier_pooling": "mean"}),
    ("nomic_bert", INNER),
]
TEXTS = [
    "How do I reset my password?",
    "Angela Merkel met Emmanuel Macron of the European Union in São Paulo.",
    "Crème brûlée, naïve café; 東京タワーは333mです。 🙂 <pad> [SEP]",
    "The try statement specifies exception handlers for a group of statements. " * 60,
]


def small_model(auto: str, kind: str, options: dict[str, Any], folder: Path, **saving: Any) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    model = getattr(transformers, auto).from_config(config, attn_implementation="eager").eval()
    # As initialised, biases are zero, norms are one and attention is nearly even.
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.to(saving.pop("dtype", torch.float32)).save_pretrained(folder, **saving)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return model.float()


def check_small(model: Any, folder: Path, output: str) -> None:
    rng = np.random.default_rng(0)
    texts = [rng.integers(len(WORDS), size=length).tolist() for length in (1, 7, 40, 200)]
    jobs: list[dict[str, Any]] = [{"ids": ids} for ids in texts]
    inputs = [{"input_ids": torch.tensor([ids])} for ids in texts]
    if getattr(model.config, "type_vocab_size", 0) > 1:
        jobs.append({"text": "a", "pair": "b"})
        ids, types = torch.tensor([[2, 6, 3, 7, 3]]), torch.tensor([[0, 0, 0, 1, 1]])
        inputs.append({"input_ids": ids, "token_type_ids": types})
    with text_model(folder) as ours, torch.no_grad():
        for result, tensors in zip(ours.run(jobs, output=output), inputs, strict=True):
            expected = (model if output == "logits" else model.base_model)(**tensors)[0]
            assert_allclose(result["values"], expected.ravel(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "head", ["", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"]
)
@pytest.mark.parametrize(("kind", "options"), SMALL, ids=[kind for kind, _ in SMALL])
def test_small(tmp_path: Path, kind: str, options: dict[str, Any], head: str) -> None:
    model = small_model("AutoModel" + head, kind, options, tmp_path)
    check_small(model, tmp_path, "logits" if "Classification" in head else "tokens")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_narrow_shards(tmp_path: Path, dtype: torch.dtype) -> None:
    model = small_model("AutoModel", "bert", INNER, tmp_path, dtype=dtype, max_shard_size="20KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    check_small(model, tmp_path, "tokens")


def sentence_transformer(*folder: str, **options: Any) -> Any:
    """Imported late, since the run with a newer transformers has no use for it."""
    return importlib.import_module("sentence_transformers").SentenceTransformer(*folder, **options)


def check_embeddings(ours: TextModel, theirs: Any, texts: list[str], **options: str) -> None:
    assert ours.info["max_tokens"] == theirs.max_seq_length
    results = ours.run([{"text": text} for text in texts], **options)
    expected = theirs.encode(texts, batch_size=1, **options)
    assert_allclose([result["final"] for result in results], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("includes_prompt", [True, False])
@pytest.mark.parametrize(
    "modes",
    [("cls",), ("lasttoken",), ("weightedmean", "max", "cls", "mean_sqrt_len_tokens", "mean")],
)
def test_small_modules(tmp_path: Path, modes: tuple[str, ...], includes_prompt: bool) -> None:
    modules = importlib.import_module("sentence_transformers.sentence_transformer.modules")
    small_model("AutoModel", "bert", INNER, tmp_path / "base")
    sentence_transformer(
        modules=[
            modules.Transformer(str(tmp_path / "base"), max_seq_length=30),
            modules.Pooling(32, modes, include_prompt=includes_prompt),
            modules.Dense(32 * len(modes), 20),
            modules.Dense(20, 10, bias=False, activation_function=torch.nn.Identity()),
            modules.Normalize(),
        ],
        prompts={"query": "q: ", "passage": "a b: "},
        default_prompt_name="passage",
    ).save(str(tmp_path / "whole"), create_model_card=False)
    theirs, texts = sentence_transformer(str(tmp_path / "whole")), ["x", " c D e ", "f g " * 40]
    with text_model(tmp_path / "whole") as ours:
        check_embeddings(ours, theirs, texts)
        check_embeddings(ours, theirs, texts, prompt_name="query")


def download(name: str, weights: str = "model.safetensors") -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model", weights]))


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "FacebookAI/roberta-base",
    ],
)
def test_published_embedders(name: str) -> None:
    folder = download(name)
    with text_model(folder) as ours:
        check_embeddings(ours, sentence_transformer(str(folder)), TEXTS)


def test_published_onnx() -> None:
    """The export's folder has no modules, so nothing tells of Normalize or of a lower limit."""
    theirs = sentence_transformer(str(download("sentence-transformers/all-MiniLM-L6-v2")))
    del theirs[2]
    theirs.max_seq_length = 512
    with text_model(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")) as ours:
        check_embeddings(ours, theirs, TEXTS)


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "How is an exception handled?"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", None),
    ],
)
def test_published_classifiers(name: str, query: str | None) -> None:
    folder = download(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenise = transformers.AutoTokenizer.from_pretrained(folder)
    with text_model(folder) as ours, torch.no_grad():
        assert ours.info["labels"] == list(model.config.id2label.values())
        for text in TEXTS:
            job = {"text": query, "pair": text} if query else {"text": text}
            logits = model(**tokenise(*job.values(), truncation=True, return_tensors="pt")).logits
            assert_allclose(ours.one(**job, output="logits")["values"], logits[0], atol=2e-4)


def test_published_entities() -> None:
    folder = download("dslim/bert-base-NER")
    find = transformers.pipeline("ner", str(folder), aggregation_strategy="simple")
    assert len(find(TEXTS[1])) >= 4
    with text_model(folder) as ours:
        for text in TEXTS:
            entities = ours.one(text=text, output="logits")["entities"]
            assert [(e["label"], e["start"], e["end"], e["score"]) for e in entities] == [
                (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-4))
                for e in find(text)
            ]
