"""Published tokenisers against `tokenizers`. This downloads them: `make check-tokenisers`."""

import random
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

from tests.support.tokenisers import (
    PUBLISHED,
    assert_agrees,
    assert_agrees_when_cut,
    awkward_texts,
    load,
    paragraphs,
    published,
)


def compare(path: Path, oracle: Tokenizer, rng: np.random.Generator, **options: bool) -> None:
    dice = random.Random(int(rng.integers(1 << 62)))
    texts = awkward_texts(dice, 500) + paragraphs()[:300] + [" ".join(paragraphs()[:50])]
    with load(path, **options) as ours:
        assert ours.info["size"] == oracle.get_vocab_size()
        for text in texts:
            assert_agrees(ours, oracle, text)
        assert_agrees_when_cut(ours, oracle, texts[::2], dice)


@pytest.mark.parametrize("name", PUBLISHED)
def test_tokenizer_json(name: str, rng: np.random.Generator) -> None:
    path = published(name, "tokenizer.json")
    compare(path, Tokenizer.from_file(str(path)), rng)


def test_vocab_txt(rng: np.random.Generator) -> None:
    path = published("dslim/bert-base-NER", "vocab.txt")
    bert = BertWordPieceTokenizer.from_file(str(path), lowercase=False)
    compare(path, Tokenizer.from_str(bert.to_str()), rng, lowercase=False)
