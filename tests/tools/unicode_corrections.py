"""Writes media/text/tokeniser/unicode_corrections.h, by asking `tokenizers` about every character.

Its libraries know Unicode 8, 9, 16 and 17, by task. The table lists where they differ from the
installed utf8proc. Run `make unicode-corrections` when either changes.
"""

import ctypes
import ctypes.util
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

from tests.support.tokenisers import precompiled

HEADER = Path(__file__).parents[2] / "media/text/tokeniser/unicode_corrections.h"
BLOCK_SIZE, BLOCK_WORDS = 32, 64
# As in unicode.h.
SPACE, CONTROL, PUNCTUATION, ACCENT, MARK, LETTER, NUMBER, DIGIT, WORD, UNNORMALISED, EXTENDS = (
    1 << bit for bit in range(11)
)
# As in unicode.c. The longest match counts.
CATEGORY_CLASSES = {
    "L": LETTER | WORD,
    "M": MARK | WORD,
    "Mn": MARK | WORD | ACCENT,
    "N": NUMBER | DIGIT | WORD,
    "No": NUMBER | DIGIT,
    "P": PUNCTUATION,
    "Pc": PUNCTUATION | WORD,
    "Z": SPACE,
    "C": CONTROL,
    "Cn": 0,
}

utf8proc = ctypes.CDLL(ctypes.util.find_library("utf8proc"))
utf8proc.utf8proc_category_string.restype = ctypes.c_char_p
utf8proc.utf8proc_unicode_version.restype = ctypes.c_char_p
utf8proc.utf8proc_grapheme_break.restype = ctypes.c_bool
utf8proc.utf8proc_NFKD.restype = ctypes.c_char_p


def splits(step: pre_tokenizers.PreTokenizer) -> Callable[[str], bool]:
    return lambda character: len(step.pre_tokenize_str(f"a{character}a")) > 1


def drops(step: normalizers.Normalizer) -> Callable[[str], bool]:
    return lambda character: not step.normalize_str(character)


def class_tests() -> dict[int, Callable[[str], bool]]:
    cleans = drops(normalizers.BertNormalizer(True, False, False, False))
    strips = drops(normalizers.BertNormalizer(False, False, True, False))
    is_space, splits_word = drops(normalizers.Strip()), splits(pre_tokenizers.Whitespace())
    nfd, nfkd = normalizers.NFD(), normalizers.NFKD()
    marks_graphemes = precompiled({"a": "b", "\u0915\u0301": "b"})

    def extends(character: str) -> bool:
        if utf8proc.utf8proc_grapheme_break(ord("a"), ord(character)):
            return bool(marks_graphemes.normalize_str(f"a{character}") == "b")
        # Some spacing marks have since become extenders, which keep a conjunct together.
        conjunct = f"\u0915\u094d{character}\u0915\u0301"
        is_spacing = utf8proc.utf8proc_category_string(ord(character)) == b"Mc"
        return is_spacing and marks_graphemes.normalize_str(conjunct) == conjunct

    def is_unnormalised(character: str) -> bool:
        # Between marks of the highest and the lowest class, any other mark moves.
        text = f"\u0345{character}\u0334"
        ours = utf8proc.utf8proc_NFKD(text.encode()).decode()
        return bool(nfkd.normalize_str(text) != ours)

    return {
        SPACE: is_space,
        CONTROL: lambda c: cleans(c) and c != "\ufffd",
        PUNCTUATION: splits(pre_tokenizers.Punctuation()),
        ACCENT: lambda c: strips(c) and (nfd.normalize_str(c) == c or bool(usual(c) & ACCENT)),
        MARK: drops(normalizers.StripAccents()),
        LETTER: drops(normalizers.Replace(Regex(r"\p{L}"), "")),
        NUMBER: drops(normalizers.Replace(Regex(r"\p{N}"), "")),
        DIGIT: splits(pre_tokenizers.Digits()),
        WORD: lambda c: not splits_word(c),
        UNNORMALISED: is_unnormalised,
        EXTENDS: extends,
    }


def usual(character: str) -> int:
    category = utf8proc.utf8proc_category_string(ord(character)).decode()
    return CATEGORY_CLASSES.get(category, CATEGORY_CLASSES.get(category[0], 0))


def characters() -> Iterator[str]:
    """Those beyond ASCII, in the planes that have any but private ones."""
    return map(chr, (*range(0x80, 0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)))


def rows(values: dict[int, int], spell: Callable[[int], str]) -> Iterator[str]:
    runs = itertools.groupby(enumerate(values), lambda pair: (pair[1] - pair[0], values[pair[1]]))
    for (_, value), run in runs:
        codes = [code for _, code in run]
        yield f"{{{codes[0]:#x}, {codes[-1]:#x}, {spell(value)}}}"


def table(declaration: str, items: Iterable[str], per_line: int) -> str:
    cells = [f"{item}," for item in items]
    lines = (" ".join(cells[i : i + per_line]) for i in range(0, len(cells), per_line))
    return f"static const {declaration}[] = {{\n    " + "\n    ".join(lines) + "\n};\n"


def main() -> None:
    tests, lowercase = class_tests(), normalizers.Lowercase()
    classes, cases = {}, {}
    for character in characters():
        code = ord(character)
        if (found := sum(bit for bit, has in tests.items() if has(character))) != usual(character):
            classes[code] = found
        if (lower := ord(lowercase.normalize_str(character)[0])) != utf8proc.utf8proc_tolower(code):
            cases[code] = lower - code
    blocks = sum({1 << code // BLOCK_SIZE for code in classes | cases})
    words = (f"{blocks >> 64 * i & (1 << 64) - 1:#018x}" for i in range(BLOCK_WORDS))
    HEADER.write_text(
        f"/* Where tokenizers {tokenizers.__version__} differs from Unicode "
        f"{utf8proc.utf8proc_unicode_version().decode()}. Only unicode.c includes this.\n"
        " * Written by `make unicode-corrections`; do not edit. */\n"
        "/* clang-format off */\n"
        + table("correction class_corrections", rows(classes, hex), 3)
        + table("correction case_corrections", rows(cases, str), 3)
        + "/* A bit for each block that has a correction, in the first planes. */\n"
        + f"enum {{ CORRECTED_BLOCK_SIZE = {BLOCK_SIZE} }};\n"
        + table("uint64_t corrected_blocks", words, 4)
        + "/* clang-format on */\n"
    )


if __name__ == "__main__":
    main()
