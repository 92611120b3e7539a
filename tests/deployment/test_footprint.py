"""Start-up time and memory with MobileNetV2 uint8 and one worker. Needs an idle machine."""

import re
import time
from pathlib import Path
from statistics import median

from tests import support
from tests.deployment.shipped import MOBILENET, hot_dog

STARTS = 9
REQUESTS = 50


def one_start(real_models: Path) -> tuple[float, float, float, float]:
    image = hot_dog(real_models)
    started = time.perf_counter()
    with support.serve(real_models / f"{MOBILENET}.tflite", "--workers", 1) as server:
        ready = time.perf_counter() - started
        inputs = {server.metadata(MOBILENET)["inputs"][0]["name"]: image}
        times = []
        for _ in range(REQUESTS):
            started = time.perf_counter()
            server.infer(MOBILENET, inputs)
            times.append(time.perf_counter() - started)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    megabytes = int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * 1024 / 1e6
    return ready, megabytes, times[0], median(times)


def test_is_ready_soon_small_and_warm(real_models: Path) -> None:
    starts = [one_start(real_models) for _ in range(STARTS)]
    ready, megabytes, first, usual = map(median, zip(*starts, strict=True))
    print(f"\nMedians of {STARTS} starts: ready in {ready:.3f} s, {megabytes:.1f} MB resident,")
    print(f"first request {first * 1e3:.1f} ms, median request {usual * 1e3:.1f} ms")
    assert ready <= 0.2
    assert megabytes < 25
    assert first <= 2 * usual
