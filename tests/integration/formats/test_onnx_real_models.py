"""Pretrained ONNX models against ONNX Runtime. `make check-onnx-models` fetches and runs them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from scripts.onnx_models import crops
from tests import support
from tests.support import Array, Server
from tests.support.onnx_graphs import session

LENGTHS_AND_ROWS = [(8, 1), (8, 16), (13, 3), (32, 8), (77, 2), (128, 1), (256, 1), (256, 16)]


@pytest.fixture(scope="module")
def folder() -> Path:
    path = os.environ.get("TENSORD_TEST_ONNX_MODELS")
    if not path:
        pytest.skip("needs downloads: run `make check-onnx-models`")
    return Path(path)


@pytest.fixture(scope="module")
def server(folder: Path) -> Iterator[Server]:
    with support.serve(folder) as running:
        yield running


def cosines(a: Array, b: Array) -> Array:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def sentences(rng: np.random.Generator, length: int, rows: int) -> dict[str, Array]:
    """Random words between [CLS] and [SEP]; rows after the first are shorter, and padded."""
    ids = rng.integers(2000, 12000, (rows, length))
    used = np.append(length, rng.integers(4, length + 1, rows - 1))
    ids[:, 0], ids[np.arange(rows), used - 1] = 101, 102
    mask = (np.arange(length) < used[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


@pytest.mark.parametrize(("name", "least"), [("minilm_fp32", 0.99999), ("minilm_int8", 0.995)])
def test_sentence_embeddings_agree(
    folder: Path, server: Server, rng: np.random.Generator, name: str, least: float
) -> None:
    oracle = session(folder / f"{name}.onnx", optimised=True)
    as_written = session(folder / f"{name}.onnx")
    # Quantised cosines scatter by 0.003, and a run's rows move together. This many bring the
    # standard error of their mean down to about 0.0003.
    sentence_count, run_count = (128, 16) if name == "minilm_int8" else (16, 1)
    for length, rows in LENGTHS_AND_ROWS:
        ours, their_own = [], []
        while len(ours) < max(sentence_count, run_count * rows):
            feed = sentences(rng, length, rows)
            answers = [
                *oracle.run(None, feed),
                *server.infer(name, feed),
                *as_written.run(None, feed),
            ]
            expected, served, plain = (
                (y * feed["attention_mask"][..., None]).sum(1) for y in answers
            )
            ours.extend(cosines(served, expected))
            their_own.extend(cosines(plain, expected))
        print(
            f"{name} {rows}x{length}: mean {np.mean(ours):.7f}, least {min(ours):.7f};"
            f" ONNX Runtime against itself, least {min(their_own):.7f}"
        )
        # In the quantised model one rounding that falls the other way spreads through all later
        # layers, so single sentences scatter, in ONNX Runtime too.
        assert (np.mean if name == "minilm_int8" else np.min)(ours) >= least


def test_quantised_minilm_is_as_near_the_float_model_as_onnx_runtime_is(
    folder: Path, server: Server, rng: np.random.Generator
) -> None:
    real = session(folder / "minilm_fp32.onnx", optimised=True)
    quantised = session(folder / "minilm_int8.onnx", optimised=True)
    ours, theirs = [], []
    for length, rows in [(8, 1), (8, 16), (13, 3), (32, 8), (77, 2), (256, 1)] * 8:
        feed = sentences(rng, length, rows)
        answers = [
            *real.run(None, feed),
            *server.infer("minilm_int8", feed),
            *quantised.run(None, feed),
        ]
        exact, served, peer = ((y * feed["attention_mask"][..., None]).sum(1) for y in answers)
        ours.extend(1 - cosines(served, exact))
        theirs.extend(1 - cosines(peer, exact))
    print(
        f"minilm_int8, cosine distance from the float model over {len(ours)} sentences:"
        f" mean {np.mean(ours):.5f}, most {max(ours):.5f};"
        f" ONNX Runtime's {np.mean(theirs):.5f} and {max(theirs):.5f}"
    )
    # The two round differently, so neither is always the nearer, and single sentences scatter.
    assert np.mean(ours) <= 1.1 * np.mean(theirs)
    assert max(ours) <= 2 * max(theirs)


@pytest.mark.parametrize(("name", "least"), [("resnet50_fp32", 0.999999), ("resnet50_int8", 0.995)])
def test_resnet_agrees(folder: Path, server: Server, name: str, least: float) -> None:
    feed = {"pixel_values": np.concatenate(list(crops()))}
    (ours,), (theirs,) = server.infer(name, feed), session(folder / f"{name}.onnx").run(None, feed)
    # These logits share a large offset, which would flatter the cosine.
    worst = cosines(*(x - x.mean(-1, keepdims=True) for x in (ours, theirs))).min()
    print(f"{name}: cosine {worst:.8f}")
    assert worst >= least
    assert (ours.argmax(-1)[:, None] == np.argsort(theirs)[:, -3:]).any(-1).all()
