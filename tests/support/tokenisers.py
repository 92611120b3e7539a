"""Our tokeniser beside `tokenizers`: a driver, awkward texts, and the comparison."""

# ruff: noqa: RUF001

import itertools
import json
import os
import pydoc_data.topics
import random
import struct
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers

from tests.support.server import BINARY

os.environ["TOKENIZERS_PARALLELISM"] = "false"

INVALID, UNSUPPORTED, OVER_LIMIT = 1, 2, 4  # As in base/error.h.
PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "openai-community/gpt2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]


class TokeniserError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Options:
    max_tokens: int = 0
    left: bool = False
    only_second: bool = False
    specials: bool = True


class Driver:
    """A running tests/tools/tokenise."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.info = self._reply()

    def _reply(self) -> dict[str, Any]:
        reply: dict[str, Any] = json.loads(self._output.readline().decode(errors="replace"))
        if "error" in reply:
            raise TokeniserError(reply["status"], reply["error"])
        return reply

    def encode(
        self,
        *texts: str | bytes,
        options: Options = Options(),
        details: bool = False,
        repeats: int = 0,
    ) -> dict[str, Any]:
        first, second, *_ = (t.encode() if isinstance(t, str) else t for t in (*texts, b""))
        switches = len(texts) == 2, options.left, options.only_second, not options.specials, details
        flags = sum(on << bit for bit, on in enumerate(switches))
        line = f"{flags} {options.max_tokens} {repeats} {len(first)} {len(second)}\n"
        self._input.write(line.encode() + first + second)
        self._input.flush()
        return self._reply()


@contextmanager
def load(path: Path, **options: object) -> Iterator[Driver]:
    command = [str(BINARY.parent / "tests/tools/tokenise"), str(path)]
    command += [f"{name}={value}" for name, value in options.items()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Driver(process)
    assert process.returncode == 0


def precompiled(replacements: dict[str, str]) -> normalizers.Normalizer:
    """A SentencePiece table. Each node of its double array gets a block of 256 units."""
    keys = {key.encode(): text.encode() + b"\0" for key, text in replacements.items()}
    places = dict(zip(keys, itertools.accumulate(map(len, keys.values()), initial=0), strict=False))
    nodes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    blocks = {node: 256 * (index + 1) for index, node in enumerate(nodes)}
    units = [blocks[b""] << 10] + [0] * (256 * (len(nodes) + 1) - 1)
    for node in nodes[1:]:
        index = blocks[node[:-1]] ^ node[-1]
        units[index] = (index ^ blocks[node]) << 10 | (node in keys) << 8 | node[-1]
        if node in keys:
            units[blocks[node]] = 1 << 31 | places[node]
    trie = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units)
    return normalizers.Precompiled(trie + b"".join(keys.values()))


def paragraphs() -> list[str]:
    """Real prose, from Python's reference manual."""
    topics = pydoc_data.topics.topics.values()
    return [" ".join(p.split()) for topic in topics for p in topic.split("\n\n") if len(p) > 40]


PHRASES = [
    "The quick brown fox can't, won't and didn't; we've, I'm, they'll, you're, he'd, IT'S 'sir'",
    "3.14e-5 $9.99 1,000,000 2024 a_b@c.example (x+y)*z ... -- !? ## ٣٤٥ ४२ ½ ① Ⅷ x²",
    "Crème brûlée naïve cafe\u0301 İstanbul STRAẞE ΟΔΟΣ ǅungla "
    "Ångström \u212b ﬁne Ｆｕｌｌ ™ ¨ ͺ ﷺ",
    "東京タワーは333mです。 中文，标点 ｶﾞｷﾞ か\u3099 \uf900 "
    "\U00020000 \U0002b820 한국어 \u1112\u1161\u11ab 가\u11a7",
    "Привет, мир! Йод Ελληνικά ᾅ Հայերեն ქართული Ᲊ Tiếng Việt e\u0302\u0323 q\u0307\u0323\u0334",
    "مرحبا بِالعالَم \u0600١ שָׁלוֹם नमस्ते क्\u0958\u0301 \u0958\u0301 বাংলা "
    "\u09c7\u09be தமிழ் \u0d4e สวัสดีน้ำ བོད \u0f73",
    "👩\u200d👩\u200d👧 🙂 👍🏽 🇫🇷🇩🇪 ❤\ufe0f 1\ufe0f\u20e3 ©\u200d® "
    "🫨 \U0001fae9 \U00011935\U00011930",
    "[CLS] [SEP] [MASK] [UNK] <s> </s> <mask> <unk> <pad> <|endoftext|> <0x41> ▁ ▁▁a Ġ Ġa",
]
SPACES = [*"\t\n\r\v\f\x85\xa0\u1680\u2003\u2028\u2029\u202f\u3000", "\r\n", "  ", "    ", "\n\n"]
INVISIBLES = "\0\x01\x07\x1c\x1f\x7f\x9f\xad\u0378\u200b\u200c\u200d\u2060\ufeff\ufffd\ue000\uffff"
MARKS = "\u0300\u0301\u0308\u0323\u0327\u0334\u0344\u0345\u05b0\u093c\u0897\u1ac1\u20dd\u3099"
WORDS = [word for phrase in PHRASES for word in phrase.split(" ")]


def any_character(rng: random.Random) -> str:
    code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
    return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code)


def awkward_texts(
    rng: random.Random, count: int, extra: Iterable[str] = (), any_characters: bool = True
) -> list[str]:
    """Words of many scripts among odd spaces, controls and marks. A few texts are long."""
    words = WORDS + [*extra] * 4

    def part() -> str:
        kind = rng.choice([words, words, words, words, SPACES, INVISIBLES, MARKS, None])
        text = rng.choice(kind) if kind else any_character(rng) if any_characters else "x"
        return text * rng.choices([1, 2, 3, 110], [200, 8, 4, 1])[0] + rng.choice(["", " "])

    sizes = rng.choices([1, 2, 4, 10, 30, 500], [6, 6, 8, 8, 4, 1], k=count)
    return ["", " ", *PHRASES, *("".join(part() for _ in range(size)) for size in sizes)]


def expected(oracle: Tokenizer, texts: tuple[str, ...], options: Options) -> dict[str, Any]:
    """What the driver should answer, with details."""
    oracle.no_padding()
    oracle.no_truncation()
    whole = encoding = oracle.encode(*texts, add_special_tokens=options.specials)
    if options.max_tokens:
        strategy = "only_second" if options.only_second else "longest_first"
        direction = "left" if options.left else "right"
        oracle.enable_truncation(options.max_tokens, strategy=strategy, direction=direction)
        encoding = oracle.encode(*texts, add_special_tokens=options.specials)
    # Python's offsets count characters.
    ends = [[0, *itertools.accumulate(len(c.encode()) for c in text)] for text in texts]
    rows = zip(encoding.offsets, encoding.word_ids, encoding.sequence_ids, strict=True)
    details = [
        [0, 0, -1, -1, 1] if word is None else [ends[text][start], ends[text][end], word, text, 0]
        for (start, end), word, text in rows
    ]
    return {
        "ids": encoding.ids,
        "type_ids": encoding.type_ids,
        "cut": len(encoding) < len(whole),
        "details": details,
    }


def assert_agrees(
    ours: Driver,
    oracle: Tokenizer,
    *texts: str,
    options: Options = Options(),
) -> None:
    wanted = expected(oracle, texts, options)
    for details in False, True:
        found = ours.encode(*texts, options=options, details=details)
        found["details"] = [row[:-1] for row in found["details"]] if details else wanted["details"]
        for key, value in wanted.items():
            if found[key] != value:
                pairs = itertools.zip_longest(found[key], value) if key != "cut" else []
                first = next(((i, a, b) for i, (a, b) in enumerate(pairs) if a != b), None)
                shown = ascii([text[:300] for text in texts])
                raise AssertionError(f"{key} (index, ours, theirs) {first}: {shown} {options}")


def assert_agrees_when_cut(
    ours: Driver, oracle: Tokenizer, texts: list[str], rng: random.Random
) -> None:
    """Single texts and pairs, under each way of truncating."""
    for text in texts:
        chosen = (text, rng.choice(texts))[: rng.choice([1, 2, 2])]
        # The oracle combines every part cut from one text with every part cut from the other.
        least = 6 + sum(len(text.encode()) for text in chosen) // 30
        limit, specials = least + rng.choice([0, 1, 2, 3, 14, 15, 300]), rng.random() < 0.8
        only_second = len(chosen) == 2 and rng.random() < 0.3
        if only_second:
            limit += ours.encode(text)["count"]
        options = Options(limit, rng.random() < 0.3, only_second, specials)
        assert_agrees(ours, oracle, *chosen, options=options)


def published(name: str, file: str) -> Path:
    """A file from the hub, by way of its cache."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download  # It reads that variable as it is imported.

    return Path(hf_hub_download(name, file))
