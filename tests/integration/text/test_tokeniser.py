"""The tokeniser against `tokenizers`, on small ones of each family that are trained here."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post
from tokenizers.implementations import BertWordPieceTokenizer

from tests.support.tokenisers import (
    INVALID,
    OVER_LIMIT,
    PHRASES,
    UNSUPPORTED,
    Options,
    TokeniserError,
    assert_agrees,
    assert_agrees_when_cut,
    awkward_texts,
    load,
    paragraphs,
    precompiled,
)

CORPUS = paragraphs()[:60] + PHRASES[:-1] * 3 + ["nul\0here " * 9]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
CHARSMAP = precompiled(
    dict.fromkeys("\x01\x07\u200b", "")
    | dict.fromkeys("\t\n\r\xa0", " ")
    | {"ﬁ": "fi", "e\u0301": "é", "™": "TM", "½": "1\u20442", "¨": " \u0308"}
    | {"\u0958": "क\u093c", "\uff26": "F", "T": "t"}
)
LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


@pytest.fixture
def dice(rng: np.random.Generator) -> random.Random:
    return random.Random(int(rng.integers(1 << 62)))


def trained(model: models.Model, trainer: Any, **parts: Any) -> Tokenizer:
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    trainer.vocab_size, trainer.show_progress = 900, False
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def bert() -> Tokenizer:
    return trained(
        models.WordPiece(),
        trainers.WordPieceTrainer(special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]),
        normalizer=norm.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        post_processor=post.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
    )


def roberta() -> Tokenizer:
    specials = ["<s>", "</s>", AddedToken("<mask>", lstrip=True)]
    return trained(
        models.BPE(),
        trainers.BpeTrainer(special_tokens=specials, initial_alphabet=pre.ByteLevel.alphabet()),
        pre_tokenizer=pre.ByteLevel(add_prefix_space=False),
        post_processor=post.RobertaProcessing(("</s>", 1), ("<s>", 0), add_prefix_space=False),
    )


def modern_bert() -> Tokenizer:
    tokenizer = roberta()
    tokenizer.normalizer = norm.NFC()
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=True)
    template = post.TemplateProcessing(
        "<s> $A </s>", "$B:2 </s>:1 <s> $A:1", [("<s>", 0), ("</s>", 1)]
    )
    tokenizer.post_processor = post.Sequence([post.ByteLevel(trim_offsets=True), template])
    tokenizer.add_tokens([" " * size for size in (5, 4, 2)])
    return tokenizer


def xlm_roberta() -> Tokenizer:
    return trained(
        models.Unigram(),
        trainers.UnigramTrainer(special_tokens=["<s>", "</s>", "<unk>"], unk_token="<unk>"),
        normalizer=CHARSMAP,
        pre_tokenizer=pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
        post_processor=post.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 1)]
        ),
    )


def edited(tokenizer: Tokenizer, **model: Any) -> Tokenizer:
    settings = json.loads(tokenizer.to_str())
    settings["model"] |= model
    return Tokenizer.from_str(json.dumps(settings))


def unigram_with_bytes() -> Tokenizer:
    tokenizer = xlm_roberta()
    tokenizer.pre_tokenizer = pre.Metaspace()
    vocab = json.loads(tokenizer.to_str())["model"]["vocab"]
    return edited(tokenizer, byte_fallback=True, vocab=vocab + [[t, 0] for t in BYTE_TOKENS[:0xF0]])


def llama() -> Tokenizer:
    tokenizer = trained(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        trainers.BpeTrainer(special_tokens=["<unk>", *BYTE_TOKENS[:0xF0]]),
        normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
    )
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))


def clip() -> Tokenizer:
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    return trained(
        models.BPE(unk_token="<unk>", **affixes),
        trainers.BpeTrainer(special_tokens=["<unk>"], **affixes),
        normalizer=norm.Sequence([norm.NFKC(), norm.Lowercase()]),
        pre_tokenizer=pre.Whitespace(),
    )


def whole_words() -> Tokenizer:
    tokenizer = roberta()
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return edited(tokenizer, ignore_merges=True, merges=merges[:200])


FAMILIES = [bert, roberta, modern_bert, xlm_roberta, unigram_with_bytes, llama, clip, whole_words]


def spelling(**parts: Any) -> Tokenizer:
    """Has a token for each byte, so its ids and offsets show all that the given parts do."""
    vocab = {token: index for index, token in enumerate(BYTE_TOKENS)}
    tokenizer = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def save(tokenizer: Tokenizer, folder: Path) -> tuple[Path, Tokenizer]:
    """The file, and the oracle as it is when read from that."""
    path = folder / "tokenizer.json"
    tokenizer.save(str(path))
    return path, Tokenizer.from_file(str(path))


def compare(tokenizer: Tokenizer, folder: Path, texts: list[str]) -> None:
    path, oracle = save(tokenizer, folder)
    with load(path) as ours:
        for text in texts:
            assert_agrees(ours, oracle, text)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family: Callable[[], Tokenizer], tmp_path: Path, dice: random.Random) -> None:
    path, oracle = save(family(), tmp_path)
    texts = awkward_texts(dice, 100) + paragraphs()[50:70] + [" ".join(paragraphs()[70:90])]
    with load(path) as ours:
        assert ours.info["size"] == oracle.get_vocab_size()
        assert ours.info["specials"] == [oracle.num_special_tokens_to_add(p) for p in (False, True)]
        for text in texts:
            assert_agrees(ours, oracle, text)
            found = ours.encode(text, details=True)
            assert found["count"] == len(oracle.encode(text, add_special_tokens=False))
            assert [row[-1] for row in found["details"]] == [*map(oracle.id_to_token, found["ids"])]
        assert_agrees_when_cut(ours, oracle, texts, dice)


NORMALISERS = {
    "nfc": norm.NFC(),
    "nfd": norm.NFD(),
    "nfkc": norm.NFKC(),
    "nfkd": norm.NFKD(),
    "lowercase": norm.Lowercase(),
    "accents": norm.Sequence([norm.NFD(), norm.StripAccents()]),
    "strip": norm.Strip(),
    "strip-left": norm.Strip(right=False),
    "prepend": norm.Prepend("▁x"),
    "replace": norm.Replace("'", "``"),
    "replace-regex": norm.Sequence([norm.Replace(Regex(" {2,}"), " "), norm.Replace("a", "")]),
    "precompiled": CHARSMAP,
    "precompiled-later": norm.Sequence([norm.NFKD(), CHARSMAP, norm.NFC()]),
    "bert": norm.BertNormalizer(),
    "bert-cased": norm.BertNormalizer(lowercase=False),
    "bert-accents": norm.BertNormalizer(strip_accents=False),
    "bert-unclean": norm.BertNormalizer(False, False, True, False),
}


@pytest.mark.parametrize("name", NORMALISERS)
def test_normaliser(name: str, tmp_path: Path, dice: random.Random) -> None:
    for splitter in None, pre.Metaspace():
        tokenizer = spelling(normalizer=NORMALISERS[name], pre_tokenizer=splitter)
        compare(tokenizer, tmp_path, awkward_texts(dice, 50))


PRE_TOKENISERS = {
    "bert": pre.BertPreTokenizer(),
    "whitespace": pre.Whitespace(),
    "whitespace-split": pre.WhitespaceSplit(),
    "bytes": pre.ByteLevel(add_prefix_space=False),
    "bytes-prefixed": pre.Sequence([pre.Punctuation(), pre.ByteLevel()]),
    "bytes-unsplit": pre.ByteLevel(use_regex=False),
    "digits": pre.Digits(),
    "each-digit": pre.Digits(individual_digits=True),
    "metaspace-first": pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")]),
    "metaspace-never": pre.Metaspace("_", prepend_scheme="never"),
    "metaspace-unsplit": pre.Metaspace(split=False),
    "llama": pre.Split(Regex(LLAMA_WORDS), "isolated"),
    **{f"punctuation-{how}": pre.Punctuation(how) for how in BEHAVIOURS},
    **{f"split-{how}": pre.Split(" ", how) for how in BEHAVIOURS},
    **{f"inverted-{how}": pre.Split(Regex("[a-e]|^."), how, invert=True) for how in BEHAVIOURS},
    **{f"empty-{how}": pre.Split(Regex("[a-e]*"), how) for how in BEHAVIOURS},
}


@pytest.mark.parametrize("name", PRE_TOKENISERS)
def test_pre_tokeniser(name: str, tmp_path: Path, dice: random.Random) -> None:
    # A file's own \p{L} knows the characters that PCRE2 does, and no newer ones.
    texts = awkward_texts(dice, 50, any_characters=name != "llama")
    texts = [text.replace("Ᲊ", "") for text in texts] if name == "llama" else texts
    compare(spelling(pre_tokenizer=PRE_TOKENISERS[name]), tmp_path, texts)


@pytest.mark.parametrize("family", [bert, roberta, xlm_roberta])
def test_added_tokens(family: Callable[[], Tokenizer], tmp_path: Path, dice: random.Random) -> None:
    contents = ["fox", "Fox Trot", "<x>", "<x><y>", "<y>", "Été", "東京", "n\0l", "ing", "quick"]
    base = family().to_str()
    for _ in range(6):
        tokenizer = Tokenizer.from_str(base)
        for content in dice.sample(contents, 6):
            flags = "single_word", "lstrip", "rstrip", "normalized", "special"
            tokenizer.add_tokens([AddedToken(content, **{f: dice.random() < 0.4 for f in flags})])
        compare(tokenizer, tmp_path, awkward_texts(dice, 30, [*contents, "FOX TROT", "ete"]))


@pytest.mark.parametrize("family", [bert, roberta, xlm_roberta])
def test_older_files(family: Callable[[], Tokenizer], tmp_path: Path, dice: random.Random) -> None:
    """No `model.type`, merges as strings, escapes, a BOM, and truncation that is to be ignored."""
    oracle = family()
    oracle.enable_truncation(8)
    oracle.enable_padding(length=500)
    settings = json.loads(oracle.to_str())
    del settings["model"]["type"]
    if "merges" in settings["model"]:
        settings["model"]["merges"] = [" ".join(pair) for pair in settings["model"]["merges"]]
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(settings, indent=1), encoding="utf-8-sig", newline="\r\n")
    with load(path) as ours:
        for text in awkward_texts(dice, 20, ["nul\0here"]):
            assert_agrees(ours, Tokenizer.from_str(json.dumps(settings)), text)


@pytest.mark.parametrize(
    ("family", "options", "part", "value"),
    [
        (bert, {"lowercase": False}, "normalizer", norm.BertNormalizer(lowercase=False)),
        (bert, {"strip_accents": False}, "normalizer", norm.BertNormalizer(strip_accents=False)),
        (bert, {"splits_chinese": False}, "normalizer", norm.BertNormalizer(True, False)),
        (roberta, {"lowercases_first": True}, "normalizer", norm.Lowercase()),
        (modern_bert, {"adds_prefix_space": False}, "pre_tokenizer", pre.ByteLevel(False)),
    ],
)
def test_options(
    family: Callable[[], Tokenizer], options: dict[str, bool], part: str, value: Any, tmp_path: Path
) -> None:
    path, oracle = save(family(), tmp_path)
    setattr(oracle, part, value)
    with load(path, **options) as ours:
        for text in PHRASES:
            assert_agrees(ours, oracle, text)


@pytest.mark.parametrize("lowercase", [False, True])
def test_vocab_txt(lowercase: bool, tmp_path: Path, dice: random.Random) -> None:
    vocab = bert().get_vocab()
    oracle = Tokenizer.from_str(BertWordPieceTokenizer(vocab, lowercase=lowercase).to_str())
    path = tmp_path / "vocab.txt"
    lines = "\n".join(sorted(vocab, key=vocab.__getitem__)) + "\n"
    path.write_text(lines, encoding="utf-8-sig", newline="\r\n" if lowercase else "\n")
    with load(path, lowercase=lowercase) as ours:
        assert ours.info["size"] == len(vocab)
        assert_agrees_when_cut(ours, oracle, awkward_texts(dice, 40, ['"\\']), dice)
    with pytest.raises(TokeniserError, match="no line '<unk>'"), load(path, unk_token="<unk>"):
        pass


@pytest.mark.parametrize("family", [bert, modern_bert, xlm_roberta])
def test_a_long_word(family: Callable[[], Tokenizer], tmp_path: Path, dice: random.Random) -> None:
    """Anything quadratic would take hours."""
    path, oracle = save(family(), tmp_path)
    with load(path) as ours:
        word = "".join(dice.choices("etaoin", k=100_000))
        assert ours.encode(word)["ids"] == oracle.encode(word).ids
        for unit in "e", "the", " ", "\u0301\u0323", "東", "<mask", "e \u037a ":
            found = ours.encode(unit * (1_000_000 // len(unit.encode())), options=Options(9, True))
            assert 2 <= len(found["ids"]) <= 9


@pytest.mark.parametrize("unit", ["e", " ", "\n ", "it's 1", "東"])
def test_a_usual_pattern_takes_any_long_text(unit: str, tmp_path: Path) -> None:
    tokenizer = spelling(pre_tokenizer=PRE_TOKENISERS["llama"])
    with load(save(tokenizer, tmp_path)[0]) as ours:
        text = unit * 300_000 + "x"
        assert ours.encode(text, options=Options(9, True))["ids"] == [*text.encode()[-9:]]


def test_cutting_from_the_right_stops_early(tmp_path: Path) -> None:
    """With no unknown token, a word outside the vocabulary is an error, if it is ever reached."""
    path, _ = save(edited(bert(), unk_token="absent"), tmp_path)
    text = "the " * 20 + "\u2603"
    with load(path) as ours:
        assert ours.encode(text, options=Options(10))["cut"]
        with pytest.raises(TokeniserError, match="no unknown token"):
            ours.encode(text)


def test_limits_that_cannot_be_met(tmp_path: Path) -> None:
    with load(save(bert(), tmp_path)[0]) as ours:
        for options, cause in (Options(2), "3 special"), (Options(6, only_second=True), "no room"):
            with pytest.raises(TokeniserError, match=cause) as error:
                ours.encode("a a a", "a", options=options)
            assert error.value.status == OVER_LIMIT


@pytest.mark.parametrize(
    "bad", [b"\xff", b"\x80", b"\xc0\xaf", b"\xe2\x82", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
)
def test_text_that_is_not_utf8(bad: bytes, tmp_path: Path) -> None:
    with load(save(spelling(), tmp_path)[0]) as ours:
        with pytest.raises(TokeniserError, match="second text is not UTF-8: byte 12") as error:
            ours.encode("a", "0123456789é".encode() + bad, options=Options(4))
        assert error.value.status == INVALID


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ({"pre_tokenizer": pre.Split(Regex(r"(a|aa)+$"), "isolated")}, "a" * 99 + "b"),
        ({"pre_tokenizer": pre.Split(Regex(r"(?=\s+$)"), "isolated")}, " " * 100_000 + "b"),
        ({"normalizer": norm.Sequence([norm.Replace("a", "a" * 99)] * 9)}, "a"),
    ],
    ids=["exponential", "quadratic", "growing"],
)
def test_runaway_work_is_refused(parts: dict[str, Any], text: str, tmp_path: Path) -> None:
    with load(save(spelling(**parts), tmp_path)[0]) as ours:
        with pytest.raises(TokeniserError) as error:
            ours.encode(text)
        assert error.value.status == OVER_LIMIT


BPE = {"vocab": {"a": 0}, "merges": []}
VANISHING = {
    "normalizer": {"type": "Strip", "strip_left": True},
    "added_tokens": [{"content": " "}],
}
NESTED = {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Nmt"}]}


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"normalizer": NESTED}, UNSUPPORTED, "normalizer 'Nmt' is not supported"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, UNSUPPORTED, "'UnicodeScripts'"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}}, UNSUPPORTED, "pattern"),
        ({"post_processor": {"type": "Other"}}, UNSUPPORTED, "'Other'"),
        ({"model": {"vocab": {"a": 0}, "unk_token": "a"}}, UNSUPPORTED, "'WordLevel'"),
        ({"model": BPE | {"dropout": 0.1}}, UNSUPPORTED, "dropout"),
        ({"model": BPE | {"merges": ["a b"]}}, INVALID, "'a' and 'b'"),
        ({"model": BPE | {"vocab": {"a": 0, "b": 0}}}, INVALID, "two tokens have the id 0"),
        ({"model": BPE | {"vocab": {"a": 10**9}}}, OVER_LIMIT, "far beyond"),
        ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, INVALID, "unk_id"),
        (VANISHING, UNSUPPORTED, "nothing is left of ' '"),
        ({"model": None}, INVALID, "'model' is missing"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAB"}}, INVALID, "short"),
    ],
)
def test_refusals(change: dict[str, Any], status: int, words: str, tmp_path: Path) -> None:
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"model": BPE} | change))
    with pytest.raises(TokeniserError, match=words) as error, load(path):
        pass
    assert error.value.status == status
