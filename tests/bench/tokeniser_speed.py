"""The tokeniser's speed beside that of `tokenizers`, each on one thread.

usage: tokeniser_speed.py [--need RATIO] [HUB_ID_OR_FILE ...]

The peer gets its best case: one call for all texts, without offsets, and its caches warm.
"""

import argparse
import random
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer

from tests.support.tokenisers import PHRASES, PUBLISHED, Driver, load, paragraphs, published

TURNS = 3


def corpora() -> dict[str, list[str]]:
    rng = random.Random(0)
    words = " ".join(PHRASES[2:7]).split()
    return {
        "prose": paragraphs(),
        "queries": [" ".join(text.split()[:6]) for text in paragraphs()],
        "scripts": [" ".join(rng.choices(words, k=40)) for _ in range(300)],
    }


def race(ours: Driver, peer: Tokenizer, texts: list[str]) -> tuple[float, float]:
    """Our megabytes a second, and how many times the peer's that is."""
    joined = "\0".join(texts).encode()
    our_times, peer_times = [], []
    for _ in range(TURNS):
        began = time.perf_counter()
        encodings = peer.encode_batch_fast(texts)
        peer_times.append(time.perf_counter() - began)
        reply = ours.encode(joined, repeats=1)
        our_times.append(reply["seconds"])
        assert reply["tokens"] == sum(map(len, encodings))
    return len(joined) / min(our_times) / 1e6, min(peer_times) / min(our_times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=PUBLISHED)
    parser.add_argument("--need", type=float, default=2, help="the least ratio that passes")
    options = parser.parse_args()
    ratios = []
    for name in options.names:
        path = Path(name) if Path(name).is_file() else published(name, "tokenizer.json")
        began = time.perf_counter()
        peer = Tokenizer.from_file(str(path))
        peer_load = time.perf_counter() - began
        peer.no_padding()
        peer.no_truncation()
        with load(path) as ours:
            seconds, held = ours.info["seconds"], ours.info["bytes"]
            print(f"{name}: holds {held / 1e6:.1f} MB")
            print(f"  {'load':8} {seconds * 1e3:6.1f} ms   {peer_load / seconds:5.1f}x")
            for corpus, texts in corpora().items():
                speed, ratio = race(ours, peer, texts)
                ratios.append(ratio)
                print(f"  {corpus:8} {speed:6.1f} MB/s {ratio:5.1f}x", flush=True)
    print(f"the least ratio is {min(ratios):.1f}x")
    return 0 if min(ratios) >= options.need else 1


if __name__ == "__main__":
    sys.exit(main())
