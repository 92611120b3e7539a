"""Times boosted trees on one core, beside their libraries, ONNX Runtime and lleaves.

    python -m tests.bench.trees CACHE_FOLDER

Every entrant gets the same 1,000 rows, as one call and then one at a time, so that no branch
predictor can learn a row. tensord's time is that of the whole engine call. From a peer's is taken
the time of the same call on a model of one split, which removes Python and its own fixed costs.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightgbm
import lleaves
import numpy as np
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from tests.support import BINARY, Array
from tests.support.onnx_graphs import session

TREES, DEPTH, FEATURES = 300, 7, 60
TRAINING_ROWS, ROWS, ROUNDS = 20_000, 1000, 5
SIZES = (ROWS, 1)

# Runs all rows in calls of so many. Gives the nanoseconds of CPU, and the answers.
Pass = Callable[[int], tuple[float, Array]]


def timed(calls: Callable[[int], list[Callable[[], Any]]], answers: Array | None = None) -> Pass:
    """The calls return their answers, or else leave them in `answers`."""

    def run(size: int) -> tuple[float, Array]:
        prepared = calls(size)
        start = time.thread_time_ns()
        returned = [call() for call in prepared]
        spent = time.thread_time_ns() - start
        return spent, np.ravel(returned) if answers is None else answers.copy()

    return run


def bound(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return lambda: function(*arguments)


def xgboost_pass(booster: Any, x: Array) -> Pass:
    return timed(
        lambda size: [bound(booster.inplace_predict, part) for part in np.split(x, ROWS // size)]
    )


def onnx_runtime_pass(booster: Any, x: Array) -> Pass:
    is_light = isinstance(booster, lightgbm.Booster)
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    model = convert(booster, initial_types=[("x", FloatTensorType([None, FEATURES]))])
    run = session(model.SerializeToString(), optimised=True).run
    return timed(lambda size: [bound(run, None, {"x": part}) for part in np.split(x, ROWS // size)])


def lightgbm_pass(booster: Any, x: Array) -> Pass:
    """One row goes through the C interface that LightGBM has for that."""
    library, fast = lightgbm.libpath._LIB, ctypes.c_void_p()
    status = library.LGBM_BoosterPredictForMatSingleRowFastInit(
        booster._handle, 0, 0, -1, 0, FEATURES, b"num_threads=1", ctypes.byref(fast)
    )
    assert status == 0
    answers, length = np.zeros(ROWS), ctypes.byref(ctypes.c_int64())
    predict = library.LGBM_BoosterPredictForMatSingleRowFast
    places = [
        [ctypes.c_void_p(array[i:].ctypes.data) for array in (x, answers)] for i in range(ROWS)
    ]
    singly = timed(lambda _: [bound(predict, fast, row, length, y) for row, y in places], answers)
    together = timed(lambda _: [lambda: booster.predict(x, num_threads=1)])
    return lambda size: singly(size) if size == 1 else together(size)


def lleaves_pass(path: Path, x: Array) -> Pass:
    """Straight into the compiled function."""
    model = lleaves.Model(model_file=str(path))
    digest = hashlib.sha256(path.read_bytes() + cpu_name().encode()).hexdigest()[:16]
    model.compile(cache=str(path.with_suffix(f".{digest}.o")))
    doubles, answers = x.astype(np.float64), np.zeros(ROWS)
    pointers = [
        array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in (doubles, answers)
    ]
    return timed(
        lambda size: [
            bound(model._c_entry_func, *pointers, at, at + size) for at in range(0, ROWS, size)
        ],
        answers,
    )


def tensord_pass(path: Path, x: Array, stack: contextlib.ExitStack) -> Pass:
    table, answers = path.with_suffix(".table"), path.with_suffix(".answers")
    x.tofile(table)
    command = [BINARY.parent / "tests" / "bench" / "trees_driver", path, table, answers]
    driver = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )

    def run(size: int) -> tuple[float, Array]:
        assert driver.stdin and driver.stdout
        print(size, file=driver.stdin, flush=True)
        return float(driver.stdout.readline()), np.fromfile(answers, np.float32)

    return run


@dataclass
class Entrant:
    name: str
    whole: Pass
    stump: Pass | None = None
    best: dict[tuple[int, bool], float] = field(default_factory=dict)

    def take_turn(self, size: int, expected: Array) -> None:
        for is_stump, run in ((False, self.whole), (True, self.stump)):
            for _ in range(2 if run else 0):  # The first warms the caches.
                assert run
                spent, answers = run(size)
                self.best[size, is_stump] = min(spent, self.best.get((size, is_stump), spent))
                if not is_stump:
                    np.testing.assert_allclose(answers, expected, 1e-4, 1e-4, err_msg=self.name)

    def microseconds(self, size: int) -> float:
        return (self.best[size, False] - self.best.get((size, True), 0)) * size / ROWS / 1e3


def examples(rows: int, seed: int) -> tuple[Array, Array]:
    """Every feature matters, alone and with its neighbour."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, FEATURES)).astype(np.float32)
    y = (np.sin(2 * x) + x * np.roll(x, 1, axis=1)) @ np.linspace(0.05, 0.3, FEATURES)
    return x, y + rng.normal(size=rows) / 4


def train(path: Path, trees: int, depth: int) -> Any:
    """Or loads what an earlier run trained."""
    is_light = path.suffix == ".txt"
    if not path.exists():
        x, y = examples(TRAINING_ROWS, seed=0)
        settings = {"max_depth": depth, "learning_rate": 0.1, "nthread": 1}
        if is_light:
            leaves = {"num_leaves": 2**depth, "min_data_in_leaf": 1, "verbose": -1}
            lightgbm.train(settings | leaves, lightgbm.Dataset(x, y), trees).save_model(path)
        else:
            xgboost.train(settings, xgboost.DMatrix(x, y), trees).save_model(path)
    if is_light:
        return lightgbm.Booster(model_file=path)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def cpu_name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else os.uname().machine


def race(library: str, suffix: str, cache: Path, stack: contextlib.ExitStack) -> list[Entrant]:
    x = examples(ROWS, seed=1)[0]
    paths = [cache / f"{library}-{TREES}x{DEPTH}{suffix}", cache / f"{library}-stump{suffix}"]
    boosters = [train(paths[0], TREES, DEPTH), train(paths[1], 1, 1)]
    own = lightgbm_pass if library == "LightGBM" else xgboost_pass
    entrants = [
        Entrant("tensord", tensord_pass(paths[0], x, stack)),
        Entrant(library, own(boosters[0], x), own(boosters[1], x)),
        Entrant(
            "ONNX Runtime", onnx_runtime_pass(boosters[0], x), onnx_runtime_pass(boosters[1], x)
        ),
    ]
    if library == "LightGBM":
        entrants.append(Entrant("lleaves", lleaves_pass(paths[0], x), lleaves_pass(paths[1], x)))
    expected = entrants[1].whole(ROWS)[1]
    for _ in range(ROUNDS):
        for size in SIZES:
            for entrant in entrants:
                entrant.take_turn(size, expected)
    return entrants


def main() -> None:
    cache = Path(sys.argv[1])
    cache.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("xgboost-cpu", "lightgbm", "onnxruntime", "lleaves")
    )
    print(f"{TREES} trees of depth {DEPTH}, {FEATURES} features, on one core of {cpu_name()}.")
    print(f"{versions}.\n")
    print("| Model from | Engine | 1,000 rows, µs | Ratio | One row, µs | Ratio |")
    print("|---|---|---:|---:|---:|---:|")
    with contextlib.ExitStack() as stack:
        for library, suffix in (("XGBoost", ".ubj"), ("LightGBM", ".txt")):
            entrants = race(library, suffix, cache, stack)
            for entrant in entrants:
                cells = [library, entrant.name]
                for size in SIZES:
                    spent = entrant.microseconds(size)
                    cells += [
                        f"{spent:,.{int(size == 1)}f}",
                        f"{spent / entrants[0].microseconds(size):.1f}",
                    ]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
