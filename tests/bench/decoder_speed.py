"""Greedy decoding with the cache kept on the server, beside ONNX Runtime in this process.

usage: decoder_speed.py MODEL_FOLDER [TOKENS [ROUNDS]]
"""

import statistics
import sys
import time
from pathlib import Path

from tests.bench import traffic
from tests.support import decoding
from tests.support.onnx_graphs import session
from tests.support.server import serve

PROMPT = [464, 2106, 286, 262, 4773, 318]


def compare(folder: Path, count: int = 256, rounds: int = 3) -> None:
    peer = session(folder / "1/model.onnx", optimised=True)
    ours, theirs = [], []
    with serve(folder, "--workers", 1) as server:
        for _ in range(rounds):
            start = time.perf_counter()
            expected = decoding.by_onnx_runtime(peer, PROMPT, count)
            middle = time.perf_counter()
            tokens = decoding.by_server(server, folder.name, PROMPT, count)
            ours.append(count / (time.perf_counter() - middle))
            theirs.append(count / (middle - start))
            traffic.judge(f"the same {count} tokens as ONNX Runtime", holds=tokens == expected)
    rate, bar = statistics.median(ours), statistics.median(theirs)
    claim = f"{rate:.1f} tokens/s over HTTP on one thread: {rate / bar:.2f} of its {bar:.1f}"
    traffic.judge(claim, holds=rate >= bar)


if __name__ == "__main__":
    compare(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    sys.exit(bool(traffic.misses))
