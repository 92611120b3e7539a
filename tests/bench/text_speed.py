"""Serves all-MiniLM-L6-v2 beside its peers, and prints the table for docs/performance.md.

The server and the peers get the last CPU, and the clients the first. It uses loopback alone.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tokenizers import Tokenizer

from tests.bench import tokeniser_speed
from tests.support import Server, serve
from tests.support.serving import metric
from tests.support.text_models import MINILM, MINILM_EXPORT, snapshot
from tests.support.tokenisers import load, paragraphs

Row = tuple[str, str, str, str]
PEERS = Path(__file__).with_name("text_peers.py")
PEER_ENVIRONMENT = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
CPUS = sorted(os.sched_getaffinity(0))
EXPORT_FILES = ("onnx/model.onnx", "onnx/model_quantized.onnx")
# The peers of each of our precisions.
RIVALS = {
    "fp32": ("ONNX Runtime, fp32", "OpenVINO, fp32"),
    "bf16": ("OpenVINO, default",),
    "int8": ("ONNX Runtime, int8", "OpenVINO, default"),
}
QUERY = "How do I reset my password?"
CLIENTS, TURNS = 16, 3


@contextlib.contextmanager
def on_server_cpu() -> Iterator[None]:
    """For starting processes, which keep it."""
    os.sched_setaffinity(0, CPUS[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS[:1])


def passages(count: int, seed: int) -> list[str]:
    """Prose of mixed lengths, from one paragraph to more than the model takes."""
    rng, prose = random.Random(seed), paragraphs()
    starts = rng.choices(range(len(prose)), k=count)
    return [" ".join(prose[start : start + rng.choice([1, 1, 1, 2, 3, 6])]) for start in starts]


def embed(server: Server, texts: list[str]) -> float:
    began = time.perf_counter()
    server.post("/v1/embeddings", {"input": texts, "encoding_format": "base64"}).checked()
    return time.perf_counter() - began


def embed_from_many(server: Server, texts: list[str], each: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda i: embed(server, texts[i : i + each]), range(0, len(texts), each)))
    return time.perf_counter() - began


def throughput(servers: dict[str, Server], folder: Path, python: str, count: int) -> Iterator[Row]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(servers["fp32"].get("/info").json()["max_input_length"])
    exports = [str(snapshot(MINILM_EXPORT, file) / file) for file in EXPORT_FILES]
    command = [python, str(PEERS), "engines", *exports]
    with on_server_cpu():
        peers = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    tokens, ours, theirs = 0, dict.fromkeys(servers, 0.0), []
    with peers:
        assert peers.stdin and peers.stdout
        for turn in range(TURNS):
            texts = passages(count, turn)
            ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
            tokens += sum(map(len, ids))
            print(json.dumps(ids), file=peers.stdin, flush=True)
            theirs.append(json.loads(peers.stdout.readline()))
            for precision, server in servers.items():
                ours[precision] += embed_from_many(server, texts, 2)

    for precision, own in ours.items():
        for name in RIVALS[precision]:
            seconds = sum(turn.get(name, 0) for turn in theirs)
            peer = ("not installed", "")
            if seconds:
                peer = (f"{tokens / seconds:,.0f}", f"{seconds / own:.2f}x")
            yield f"Tokens a second in {precision}, against {name}", f"{tokens / own:,.0f}", *peer


def readiness(folder: Path, python: str) -> Row:
    """From starting the process to its first embedding; the better of two, so with warm files."""
    ours, theirs = [], []
    for _ in range(2):
        with on_server_cpu():
            began = time.perf_counter()
            with serve(folder) as server:
                embed(server, [QUERY])
                ours.append(time.perf_counter() - began)
            began, command = time.perf_counter(), [python, str(PEERS), "ready", str(folder)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=PEER_ENVIRONMENT) as peer:
                assert peer.stdout
                if peer.stdout.readline():
                    theirs.append(time.perf_counter() - began)
            assert peer.returncode == 0, "sentence-transformers failed"
    title, best = "Time to the first embedding, against sentence-transformers", min(ours)
    if not theirs:
        return title, f"{best:.2f} s", "not installed", ""
    return title, f"{best:.2f} s", f"{min(theirs):.1f} s", f"{min(theirs) / best:.0f}x"


def memory(server: Server, folder: Path, count: int) -> Iterator[Row]:
    """A third each are passages, sentences and queries."""
    texts = passages(count, TURNS)
    texts = [" ".join(text.split()[: (None, 20, 6)[i % 3]]) for i, text in enumerate(texts)]
    embed_from_many(server, texts, 8)
    size = (folder / "model.safetensors").stat().st_size
    for title, pause in (
        (f"Memory as {count:,} mixed texts end, against the file", 0),
        ("Memory ten seconds later", 10),
    ):
        time.sleep(pause)
        held = metric(server, "process_resident_memory_bytes")
        yield title, f"{held / 1e6:.0f} MB", f"{size / 1e6:.0f} MB", f"{held / size:.2f} of it"


def latency(server: Server, count: int) -> Row:
    full = " ".join(paragraphs()[:40])
    three = 3 * statistics.median(embed(server, [full]) for _ in range(15))
    is_over, rng = threading.Event(), random.Random(0)

    def send_bulk() -> None:
        while not is_over.is_set():
            embed(server, [full] * 32)

    times = []
    with ThreadPoolExecutor() as clients:
        bulk = [clients.submit(send_bulk) for _ in range(4)]
        try:
            for _ in range(count):
                time.sleep(rng.uniform(0, three / 3))
                times.append(embed(server, [QUERY]))
        finally:
            is_over.set()
    for client in bulk:
        client.result()
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    title = "A query's p99 beside bulk clients, against three full-length texts"
    return title, f"{p99 * 1e3:.0f} ms", f"{three * 1e3:.0f} ms", f"{p99 / three:.2f} of it"


def tokenising(folder: Path) -> Row:
    path = folder / "tokenizer.json"
    peer = Tokenizer.from_file(str(path))
    peer.no_padding()
    peer.no_truncation()
    with load(path) as ours:
        speed, ratio = tokeniser_speed.race(ours, peer, paragraphs())
    title = "Tokenising prose, against `tokenizers`"
    return title, f"{speed:.0f} MB/s", f"{speed / ratio:.1f} MB/s", f"{ratio:.1f}x"


def measure(python: str, scale: float) -> Iterator[Row]:
    folder = snapshot(MINILM, "model.safetensors")
    with contextlib.ExitStack() as running:
        with on_server_cpu():
            servers = {
                precision: running.enter_context(serve(folder, "--precision", precision))
                for precision in RIVALS
            }
        server = servers["fp32"]
        yield from throughput(servers, folder, python, max(2, round(128 * scale)))
        yield latency(server, max(2, round(400 * scale)))
        yield from memory(server, folder, round(10_000 * scale))
    yield readiness(folder, python)
    yield tokenising(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has the peers")
    parser.add_argument("--scale", type=float, default=1, help="of each count, for a quick trial")
    options = parser.parse_args()
    print("| all-MiniLM-L6-v2 on one core | tensord | Against | Ratio |")
    print("| --- | ---: | ---: | ---: |")
    for row in measure(options.peer_python, options.scale):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
