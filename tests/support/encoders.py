"""Tiny random text encoders: their folders, and their answers by each architecture's definition.

A weight is drawn when the definition first uses it, so an `Encoder` has exactly those it needs.
"""

import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from scipy.special import erf, expit, softmax

from tests.support.dtypes import Array

WIDTH, INNER, HEADS, LAYERS, LABELS, MOST_TOKENS = 24, 40, 2, 3, 3, 160
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", "é", "É", "##s", *"abcdefghijklmnopA"]
STORED = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16, "I64": np.int64}
HEAD_CLASSES = {
    "": "Model",
    "masked": "ForMaskedLM",
    "sequence": "ForSequenceClassification",
    "token": "ForTokenClassification",
}
ACTIVATIONS = {
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * expit(x),
}

_SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": MOST_TOKENS,
}
_BERT = {**_SIZES, "hidden_act": "gelu", "layer_norm_eps": 1e-3, "type_vocab_size": 2}
_ROBERTA = {**_BERT, "max_position_embeddings": MOST_TOKENS + 2, "type_vocab_size": 1}
CONFIGS: dict[str, dict[str, Any]] = {
    "bert": _BERT,
    "distilbert": {
        "dim": WIDTH,
        "hidden_dim": INNER,
        "n_heads": HEADS,
        "n_layers": LAYERS,
        "max_position_embeddings": MOST_TOKENS,
        "activation": "gelu",
    },
    "roberta": {**_ROBERTA, "pad_token_id": 1},
    "xlm-roberta": {**_ROBERTA, "pad_token_id": 1},
    "camembert": {**_ROBERTA, "pad_token_id": 0, "max_position_embeddings": MOST_TOKENS + 1},
    "mpnet": _ROBERTA,
    "modernbert": {
        **_SIZES,
        "norm_eps": 1e-3,
        "local_attention": 10,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 500.0,
        "local_rope_theta": 30.0,
    },
    "nomic_bert": {
        "n_embd": WIDTH,
        "n_inner": INNER,
        "n_head": HEADS,
        "n_layer": LAYERS,
        "n_positions": MOST_TOKENS,
        "layer_norm_epsilon": 1e-3,
        "activation_function": "swiglu",
        "rotary_emb_base": 200,
        "rotary_emb_fraction": 1.0,
    },
}


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def safetensors_parts(tensors: dict[str, Array]) -> tuple[dict[str, Any], bytes]:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, values in tensors.items():
        (dtype,) = (key for key, stored in STORED.items() if values.dtype == stored)
        span = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": dtype, "shape": list(values.shape), "data_offsets": span}
        data += values.tobytes()
    return header, data


def safetensors_bytes(header: object, data: bytes) -> bytes:
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def write_safetensors(path: Path, tensors: dict[str, Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors_bytes(*safetensors_parts(tensors)))


def rotate(x: Array, base: float) -> Array:
    """`x` is [tokens, heads, size]; each pair of its halves turns as one complex number."""
    half = x.shape[-1] // 2
    angles = np.arange(len(x))[:, None, None] * base ** (-np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def attention(qkv: Array, heads: int, bias: Array | float = 0, base: float = 0) -> Array:
    q, k, v = qkv.reshape(len(qkv), 3, heads, -1).transpose(1, 0, 2, 3)
    if base:
        q, k = rotate(q, base), rotate(k, base)
    shares = softmax(np.einsum("qhs,khs->hqk", q, k) / math.sqrt(q.shape[-1]) + bias, axis=-1)
    return np.asarray(np.einsum("hqk,khs->qhs", shares, v).reshape(len(qkv), -1))


def distances(length: int) -> Array:
    """By query and key: the key's place less the query's."""
    return np.arange(length)[None, :] - np.arange(length)[:, None]


class Encoder:
    def __init__(
        self, rng: np.random.Generator, kind: str, head: str = "", dtype: str = "F32", **config: Any
    ) -> None:
        self.rng, self.kind, self.head, self.dtype = rng, kind, head, dtype
        self.prefix = "base." if head else ""
        self.config = {
            "model_type": kind,
            "architectures": ["Any" + HEAD_CLASSES[head]],
            "vocab_size": len(WORDS),
            "id2label": {str(i): f"label {i}" for i in reversed(range(LABELS))},
            **CONFIGS[kind],
            **config,
        }
        self.epsilon = 1e-12 if kind == "distilbert" else 1e-3
        self.has_biases = kind not in ("modernbert", "nomic_bert") or "mlp_bias" in config
        self.weights: dict[str, Array] = {}
        self([2, 3])
        if head == "masked":
            self.weight("cls.predictions.bias", len(WORDS))
            self.weights[self.prefix + "embeddings.position_ids"] = np.arange(5)

    def weight(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> Array:
        if name not in self.weights:
            self.weights[name] = self.rng.normal(mean, deviation, shape).astype(STORED[self.dtype])
        return self.weights[name].astype(float)

    def linear(self, name: str, x: Array, outputs: int = WIDTH) -> Array:
        weights = self.weight(f"{name}.weight", outputs, x.shape[-1], deviation=0.17)
        has_bias = self.has_biases or name == "classifier" or "pooler" in name
        return np.asarray(x @ weights.T + (self.weight(f"{name}.bias", outputs) if has_bias else 0))

    def norm(self, name: str, x: Array) -> Array:
        y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.epsilon)
        y *= self.weight(f"{name}.weight", WIDTH, mean=1, deviation=0.2)
        has_bias = self.has_biases or self.kind == "nomic_bert"
        return np.asarray(y + (self.weight(f"{name}.bias", WIDTH) if has_bias else 0))

    def table(self, name: str, rows: int) -> Array:
        return self.weight(f"{self.prefix}embeddings.{name}.weight", rows, WIDTH, deviation=0.3)

    def distance_bias(self, length: int) -> Array:
        size = np.abs(distances(length))
        far = 8 + (np.log2(np.maximum(size, 8) / 8) / math.log2(128 / 8) * 8).astype(int)
        buckets = np.where(size < 8, size, np.minimum(far, 15)) + 16 * (distances(length) > 0)
        table = self.weight(
            f"{self.prefix}encoder.relative_attention_bias.weight", 32, HEADS, deviation=1
        )
        return np.asarray(table[buckets].transpose(2, 0, 1))

    def bert(self, ids: Array, types: Array) -> Array:
        config, kind = self.config, self.kind
        positions = np.arange(len(ids))
        if kind not in ("bert", "distilbert"):
            padding = config.get("pad_token_id", 1)
            positions = np.cumsum(ids != padding) * (ids != padding) + padding
        x = self.table("word_embeddings", config["vocab_size"])[ids]
        x += self.table("position_embeddings", config["max_position_embeddings"])[positions]
        if kind not in ("distilbert", "mpnet"):
            rows = config["type_vocab_size"]
            x += self.table("token_type_embeddings", rows)[types if rows > 1 else 0]
        x = self.norm(f"{self.prefix}embeddings.LayerNorm", x)
        bias = self.distance_bias(len(ids)) if kind == "mpnet" else 0
        mlp = "intermediate.dense output.dense output.LayerNorm"
        names = {
            "distilbert": "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
            "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
            "mpnet": "attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
            f"attention.LayerNorm {mlp}",
        }.get(
            kind,
            "attention.self.query attention.self.key attention.self.value attention.output.dense "
            f"attention.output.LayerNorm {mlp}",
        )
        activation = ACTIVATIONS[config["activation" if kind == "distilbert" else "hidden_act"]]
        for i in range(LAYERS):
            at = f"{self.prefix}{'transformer' if kind == 'distilbert' else 'encoder'}.layer.{i}."
            *qkv, output, first_norm, up, down, second_norm = (at + n for n in names.split())
            mixed = attention(np.hstack([self.linear(name, x) for name in qkv]), HEADS, bias)
            x = self.norm(first_norm, x + self.linear(output, mixed))
            x = self.norm(second_norm, x + self.linear(down, activation(self.linear(up, x, INNER))))
        return np.asarray(x)

    def modernbert(self, ids: Array, _: Array) -> Array:
        x = self.table("tok_embeddings", len(WORDS))[ids]
        x = self.norm(f"{self.prefix}embeddings.norm", x)
        for i in range(LAYERS):
            at = f"{self.prefix}layers.{i}."
            is_local = i % self.config["global_attn_every_n_layers"] != 0
            is_far = is_local & (np.abs(distances(len(ids))) > self.config["local_attention"] // 2)
            base = self.config["local_rope_theta" if is_local else "global_rope_theta"]
            qkv = self.linear(
                at + "attn.Wqkv", self.norm(at + "attn_norm", x) if i else x, 3 * WIDTH
            )
            x += self.linear(
                at + "attn.Wo", attention(qkv, HEADS, np.where(is_far, -np.inf, 0), base)
            )
            both = self.linear(at + "mlp.Wi", self.norm(at + "mlp_norm", x), 2 * INNER)
            x += self.linear(at + "mlp.Wo", ACTIVATIONS["gelu"](both[:, :INNER]) * both[:, INNER:])
        return self.norm(f"{self.prefix}final_norm", x)

    def nomic_bert(self, ids: Array, types: Array) -> Array:
        x = self.table("word_embeddings", len(WORDS))[ids]
        x = self.norm(f"{self.prefix}emb_ln", x + self.table("token_type_embeddings", 2)[types])
        for i in range(LAYERS):
            at = f"{self.prefix}encoder.layers.{i}."
            qkv = self.linear(at + "attn.Wqkv", x, 3 * WIDTH)
            mixed = attention(qkv, HEADS, base=self.config["rotary_emb_base"])
            x = self.norm(at + "norm1", x + self.linear(at + "attn.out_proj", mixed))
            gate = ACTIVATIONS["silu"](self.linear(at + "mlp.fc12", x, INNER))
            y = self.linear(at + "mlp.fc2", self.linear(at + "mlp.fc11", x, INNER) * gate)
            x = self.norm(at + "norm2", x + y)
        return np.asarray(x)

    def classify(self, x: Array) -> Array:
        output = "classifier"
        if self.head == "sequence":
            x = x.mean(0) if self.config.get("classifier_pooling") == "mean" else x[0]
        if self.kind == "modernbert":
            x = self.norm("head.norm", ACTIVATIONS["gelu"](self.linear("head.dense", x)))
        elif self.head == "token":
            pass
        elif self.kind == "distilbert":
            x = np.maximum(self.linear("pre_classifier", x), 0)
        elif self.kind in ("bert", "nomic_bert"):
            x = np.tanh(self.linear(f"{self.prefix}pooler.dense", x))
        else:
            x, output = np.tanh(self.linear("classifier.dense", x)), "classifier.out_proj"
        return self.linear(output, x, len(self.config["id2label"]))

    def tokens(self, ids: list[int], types: list[int] | None = None) -> Array:
        body = {"modernbert": self.modernbert, "nomic_bert": self.nomic_bert}
        return body.get(self.kind, self.bert)(np.array(ids), np.array(types or [0] * len(ids)))

    def __call__(self, ids: list[int], types: list[int] | None = None) -> Array:
        x = self.tokens(ids, types)
        return self.classify(x) if self.head in ("sequence", "token") else x

    def save(self, folder: Path, shards: int = 1) -> Path:
        write_json(folder / "config.json", self.config)
        (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
        if shards == 1:
            write_safetensors(folder / "model.safetensors", self.weights)
            return folder
        files = {name: f"part-{i % shards}.safetensors" for i, name in enumerate(self.weights)}
        for file in set(files.values()):
            own = {name: values for name, values in self.weights.items() if files[name] == file}
            write_safetensors(folder / file, own)
        write_json(folder / "model.safetensors.index.json", {"weight_map": files})
        return folder


def write_modules(folder: Path, *modules: tuple[str, dict[str, Any]]) -> None:
    """Those that follow the Transformer, each with its config. Their folders are 1_Pooling etc."""
    entries = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for i, (kind, config) in enumerate(modules, 1):
        entries.append({"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if config:
            write_json(folder / f"{i}_{kind}/config.json", config)
    write_json(folder / "modules.json", entries)


def ids_of(text: str) -> list[int]:
    return [WORDS.index(word) for word in f"[CLS] {text} [SEP]".split()]
