"""Checks many generated graphs on all cores, or repeats one and saves its files."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.generated import recipes, summary
from tests.generated.compare import Report, check

GRAPHS_PER_SERVER = 250
ONNX_PER_TFLITE = 4
PROFILE_EVERY = 20


def check_many(seed: int, count: int) -> Report:
    report, context = Report(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        jobs = [
            pool.submit(check, name, seed, range(total)[first:][:GRAPHS_PER_SERVER], PROFILE_EVERY)
            for name, total in (("onnx", count), ("tflite", count // ONNX_PER_TFLITE))
            for first in range(0, total, GRAPHS_PER_SERVER)
        ]
        for done, job in enumerate(jobs, 1):
            report.add(job.result())
            if done % 10 == 0:
                print(f"{report.total['graphs']} graphs, {len(report.failures)} failed", flush=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=50_000, help="of ONNX graphs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--graph", help="only this one, such as onnx-17")
    parser.add_argument("--save", type=Path, default=Path("build/generated"), help="its folder")
    parser.add_argument("--shown", type=int, default=1, help="graphs for each kind of failure")
    options = parser.parse_args()
    if options.graph:
        name, _, index = options.graph.partition("-")
        if name not in recipes.TURNS or not index.isdecimal():
            parser.error("a graph's name is like onnx-17 or tflite-17")
        options.save.mkdir(parents=True, exist_ok=True)
        report = check(name, options.seed, [int(index)], 1, options.save)
        print(f"{recipes.draw(name, options.seed, int(index))}\nIts files are in {options.save}\n")
    else:
        report = check_many(options.seed, options.count)
    print(summary.failures(report, options.seed, options.shown), summary.counts(report), sep="\n")
    print(
        f"\nSeed {options.seed}: {len(report.failures)} of {report.total['graphs']} graphs differ"
    )
    return 1 if report.failures or not report.total["compared"] else 0


if __name__ == "__main__":
    sys.exit(main())
