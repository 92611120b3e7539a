"""Greedy decoding of a model that takes `input_ids` and a cache, and gives `logits` and a cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tests.support.server import Server


def by_onnx_runtime(session: Any, prompt: Sequence[int], count: int) -> list[int]:
    """The cache's inputs and outputs follow the first of each, in the same order."""
    cache = {
        port.name: np.zeros([size if isinstance(size, int) else 0 for size in port.shape], "f4")
        for port in session.get_inputs()[1:]
    }
    tokens: list[int] = []
    for _ in range(count):
        ids = np.array([tokens[-1:] or prompt], np.int64)
        logits, *present = session.run(None, {"input_ids": ids, **cache})
        cache = dict(zip(cache, present, strict=True))
        tokens.append(int(logits.argmax()))
    return tokens


def by_server(server: Server, model: str, prompt: Sequence[int], count: int) -> list[int]:
    """Only the new token is sent, and only the logits come back."""
    tokens: list[int] = []
    for step in range(count):
        (logits,) = server.infer(
            model,
            {"input_ids": np.array([tokens[-1:] or prompt], np.int64)},
            sequence_id=1,
            sequence_start=step == 0,
            sequence_end=step == count - 1,
        )
        tokens.append(int(logits.argmax()))
    return tokens
