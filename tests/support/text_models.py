"""A folder with a tiny text model of each kind, and what each should answer; and real ones."""

import os
from pathlib import Path

import numpy as np

from tests.support.dtypes import Array
from tests.support.encoders import Encoder, ids_of, write_json, write_modules

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_EXPORT = "Xenova/all-MiniLM-L6-v2"
EMBEDDER_LIMIT = 32
TAGS = ["O", "B-X", "B-Y"]


def snapshot(hub_id: str, *weights: str) -> Path:
    """A published model's folder in the hub's cache, with its settings and these files."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import snapshot_download  # It reads that variable as it is imported.

    return Path(snapshot_download(hub_id, allow_patterns=["*.json", *weights]))


def unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x))


def save_embedder(rng: np.random.Generator, folder: Path) -> Encoder:
    encoder = Encoder(rng, "bert")
    encoder.save(folder)
    write_modules(folder, ("Pooling", {"pooling_mode": "mean"}), ("Normalize", {}))
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": EMBEDDER_LIMIT})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "p : "}})
    return encoder


class TextModels:
    """They are named embeds, ranks, labels and tags. Texts are the letters a to p, with spaces."""

    def __init__(self, rng: np.random.Generator, folder: Path) -> None:
        self.folder = folder
        self.embedder = save_embedder(rng, folder / "embeds")
        self.reranker = Encoder(rng, "bert", "sequence", id2label={"0": "relevant"})
        self.classifier = Encoder(rng, "bert", "sequence")
        self.tagger = Encoder(rng, "bert", "token", id2label=dict(enumerate(TAGS)))
        self.reranker.save(folder / "ranks")
        self.classifier.save(folder / "labels")
        self.tagger.save(folder / "tags")

    def embedding(self, text: str) -> Array:
        return unit(self.embedder(ids_of(text)).mean(0))

    @staticmethod
    def _on_pair(encoder: Encoder, first: str, second: str) -> Array:
        ids, more = ids_of(first), ids_of(second)[1:]
        return encoder(ids + more, [0] * len(ids) + [1] * len(more))

    def relevance(self, query: str, text: str) -> float:
        return float(self._on_pair(self.reranker, query, text)[0])

    def logits(self, text: str, second: str | None = None) -> Array:
        if second is None:
            return self.classifier(ids_of(text))
        return self._on_pair(self.classifier, text, second)
