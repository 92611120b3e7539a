"""The soak scenario `limited`: every kind of hard client at once, in 512 MiB.

SOAK_SECONDS is how long they are mixed. SOAK_CGROUP may name an empty cgroup of your own with the
memory controller, which then gets the limit and the server. Otherwise the server reads the limit
from a mock folder, nothing enforces it, and the kernel's record of its peak is the judge.
"""

import contextlib
import gzip
import http.client
import json
import os
import random
import resource
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.traffic import judge
from tests.support import heavy, serving
from tests.support.server import BINARY, Reply, Server, serve

LIMIT_MIB = 512
FLOATS = 8_000_000
LARGE_BODY = heavy.row(FLOATS)
INFLATING = gzip.compress(heavy.row(30_000_000), 1)
Client = Callable[[Server, random.Random], str]


def verdict(reply: Reply, is_right: Callable[[Reply], bool]) -> str:
    if reply.status == 200:
        return "right" if is_right(reply) else "WRONG"
    is_refusal = (reply.status == 503 or 400 <= reply.status < 500) and "error" in reply.json()
    return str(reply.status) if is_refusal else f"WRONG {reply.status}"


def expect(server: Server, model: str, content: bytes, answer: float) -> str:
    reply = server.post(f"/v2/models/{model}/infer", content)
    return verdict(reply, lambda r: serving.values(r) == [answer])


def small(server: Server, choose: random.Random) -> str:
    count = choose.randint(1, 100)
    return expect(server, "sum", heavy.row(count), count + 1)


def large_body(server: Server, _: random.Random) -> str:
    return expect(server, "sum", LARGE_BODY, FLOATS + 1)


def compressed(server: Server, _: random.Random) -> str:
    reply = server.post("/v2/models/sum/infer", INFLATING, {"Content-Encoding": "gzip"})
    return verdict(reply, lambda r: abs(serving.values(r)[0] / 30_000_001 - 1) < 1e-3)


def large_run(server: Server, choose: random.Random) -> str:
    return expect(server, "outer", heavy.row(choose.randint(2000, 9000)), 4)


def large_reply(server: Server, choose: random.Random) -> str:
    count = choose.choice([10**6, 10**7, 4 * 10**7, 10**8])
    content = heavy.size(count, binary_data_output=choose.random() < 0.5)
    return verdict(
        server.post("/v2/models/fill/infer", content),
        lambda r: r.body.endswith(b"\0\0\0?" * count) or b"[" + b"0.5," * (count - 1) in r.body,
    )


def sequence(server: Server, choose: random.Random) -> str:
    """Leaves it open. A step that is refused must not count."""
    name, total = choose.randrange(1, 2**60), 0
    for _ in range(3):
        content = serving.body(1, sequence_id=name, sequence_start=total == 0)
        result = expect(server, "count", content, total + 1)
        total += result == "right"
        if result.startswith("WRONG"):
            break
    return result


def slow_reader(server: Server, choose: random.Random) -> str:
    items, count = 40, 200_000
    stream = serving.Pending(server, "fill/infer_stream", b"\n".join([heavy.size(count)] * items))
    with contextlib.closing(stream.connection):
        reply = stream.connection.getresponse()
        if reply.status != 200:
            return verdict(Reply(reply.status, reply.headers, reply.read()), bool)
        time.sleep(choose.choice([0, 3]))
        indices, result = [], "right"
        for line in reply:
            time.sleep(0.02)
            if b"[" + b"0.5," * (count - 1) + b"0.5]" in line:
                indices.append(json.loads(line[: line.index(b",")] + b"}")["index"])
            elif (event := json.loads(line)).get("status") == 503:
                indices.append(event["index"])
                result = "503"
    return result if sorted(indices) == list(range(items)) else "WRONG"


def leaver(server: Server, choose: random.Random) -> str:
    """Leaves in the middle of an endless run, an upload or a reply."""
    model, content = choose.choice(
        [("spin", serving.body(serving.FOREVER)), ("sum", LARGE_BODY), ("fill", heavy.size(10**7))]
    )
    request = serving.head(f"{model}/infer", len(content)) + content
    with serving.raw(server, request[:5_000_000]):
        time.sleep(choose.random())
    return "left"


def crowd(server: Server, _: random.Random) -> str:
    """Idle connections, each of which has been answered."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(serving.raw(server)) for _ in range(1000)]
        for client in clients:
            client.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: x\r\n\r\n")
        verdicts = {verdict(serving.read_reply(client), bool) for client in clients}
        time.sleep(3)
    return " and ".join(sorted(verdicts))


def probe(server: Server, _: random.Random) -> str:
    return "right" if server.get("/v2/health/live").status == 200 else "WRONG"


def drive(server: Server, clients: list[tuple[Client, float]], seconds: float) -> Counter[str]:
    """Runs each over and over with its pause, and counts the results."""
    end = time.monotonic() + seconds

    def repeat(seed: int) -> Counter[str]:
        (client, pause), choose, results = clients[seed], random.Random(seed), Counter[str]()
        while time.monotonic() < end:
            try:
                result = client(server, choose)
            except (OSError, http.client.HTTPException) as error:
                result = f"WRONG {type(error).__name__}"
            results[f"{client.__name__} {result}"] += 1
            time.sleep(pause)
        return results

    with ThreadPoolExecutor(len(clients)) as pool:
        return sum(pool.map(repeat, range(len(clients))), Counter[str]())


def confine(folder: Path) -> tuple[list[str | Path], list[str | Path]]:
    """The program to run, and its flags."""
    if not (given := os.environ.get("SOAK_CGROUP")):
        print("        with a mock cgroup, which enforces nothing")
        return [BINARY], [*heavy.mock_cgroup(folder / "cgroup", LIMIT_MIB)]
    limit = next(p for n in ("max", "limit_in_bytes") if (p := Path(given, f"memory.{n}")).exists())
    limit.write_text(str(LIMIT_MIB * heavy.MIB))
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', given, BINARY], []


def settled_mib(server: Server, goal: float) -> float:
    deadline = time.monotonic() + 40
    while heavy.memory_mib(server) > goal and time.monotonic() < deadline:
        time.sleep(0.5)
    return heavy.memory_mib(server)


def limited(folder: Path) -> None:
    """large, slow, vanishing and idle clients together, in 512 MiB"""
    seconds = float(os.environ.get("SOAK_SECONDS") or 600)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    program, flags = confine(folder)
    flags += ["--max-loop-iterations", str(serving.FOREVER), "--sequence-timeout", "10"]
    mix: list[tuple[Client, float]] = [(small, 0.01), (sequence, 0.02), (sequence, 0.02)]
    mix += [(large_body, 0.3)] * 8 + [(large_run, 0.3), (large_reply, 0.5), (slow_reader, 0)] * 2
    mix += [(compressed, 2), (leaver, 0.5), (leaver, 0.5), (crowd, 5), (probe, 0.1)]
    with serve(heavy.put_models(folder / "models"), *flags, program=program) as server:
        drive(server, [(small, 0.01), (probe, 0.1)], 1)
        idle = heavy.memory_mib(server)
        results = drive(server, mix, seconds)
        # Both loads take turns, so that noise falls on them alike.
        loads = {3: Counter[str](), 30: Counter[str]()}
        spent = dict.fromkeys(loads, 0.0)
        for count in [*loads] * 3:
            start = time.monotonic()
            loads[count] += drive(server, [(large_body, 0)] * count, max(seconds / 60, 3))
            spent[count] += time.monotonic() - start
        peak, after = heavy.memory_mib(server, "VmHWM"), settled_mib(server, 1.2 * idle)
        held = serving.metric(server, "tensord_in_flight_bytes")
    for name, count in sorted(results.items()):
        print(f"        {count:7} {name}")
    wrong = {k: n for k, n in (results + loads[3] + loads[30]).items() if "WRONG" in k}
    judge(f"answers that were wrong or lost: {wrong or 'none'}", holds=not wrong)
    served = [small, sequence, large_body, large_run, large_reply, slow_reader]
    starved = [client.__name__ for client in served if not results[f"{client.__name__} right"]]
    judge(f"kinds of client that were never served: {starved or 'none'}", holds=not starved)
    judge(f"memory peaked at {peak:.0f} MiB of {LIMIT_MIB}", holds=peak < LIMIT_MIB)
    claim = f"{idle:.1f} MiB before and {after:.1f} MiB after, with {held:.0f} bytes in flight"
    judge(claim, holds=after <= 1.2 * idle and held == 0)
    capacity, during = (loads[count]["large_body right"] / spent[count] for count in loads)
    claim = f"{capacity:.2f} large bodies a second with 3 clients, and {during:.2f} with 30"
    judge(claim, holds=during > 0.8 * capacity)
