"""Compares tensord with the oracle, passes on with off, and concurrent requests with lone ones."""

import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.generated import recipes
from tests.generated.cases import Case, make_all
from tests.generated.client import CRASHED, MAX_BATCH, Answer, Mode, Served, ask, encode
from tests.generated.verdict import TOLERANCE, Verdict, close
from tests.support import BINARY, Array

NO_PASSES = ("--disable-passes", "all")
MODES = (Mode("alone"), Mode("no passes", NO_PASSES), Mode("concurrent", (), True))
EXACT_MODES = tuple(Mode(f"exact, {m.name}", ("--exact", *m.flags), m.is_concurrent) for m in MODES)
LOST_REFUSALS = ("answered", "refused, unlike when alone with passes")


@dataclass
class Failure:
    name: str
    pattern: str
    kind: str
    modes: list[str]
    detail: str
    text: str


@dataclass
class Report:
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    skips: Counter[str] = field(default_factory=Counter)
    fused: Counter[str] = field(default_factory=Counter)  # Steps that passes bring, and aims met.
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: "Report") -> None:
        for pattern, counts in other.counts.items():
            self.counts[pattern].update(counts)
        self.skips.update(other.skips)
        self.fused.update(other.fused)
        self.failures += other.failures

    @property
    def total(self) -> Counter[str]:
        return sum(self.counts.values(), Counter[str]())


def difference(
    answer: Answer, expected: list[Array] | None, refusal: str, tolerance: float | None
) -> tuple[str, str] | None:
    """Its kind and its details. With no tolerance, values are not compared."""
    if answer.status == CRASHED or answer.status >= 500:
        return "crash" if answer.status == CRASHED else "server error", answer.error
    if answer.outputs is None:
        return None if expected is None else ("refused", f"{answer.status}: {answer.error}")
    if expected is None:
        return "answered", f"gave {[y.shape for y in answer.outputs]}, expected: {refusal}"
    given, wanted = ([f"{y.dtype}{list(y.shape)}" for y in ys] for ys in (answer.outputs, expected))
    if given != wanted:
        return "wrong shape", f"gave {given}, expected {wanted}"
    for number, (a, e) in enumerate(zip(answer.outputs, expected, strict=True)):
        if tolerance is None or a.tobytes() == e.tobytes():
            continue
        if (wrong := ~close(a, e, tolerance)).any():
            where = (
                f"{wrong.sum()} of {wrong.size} in output {number}, from {np.argwhere(wrong)[0]}"
            )
            return "wrong values", f"{where}: {a[wrong][:4]}, expected {e[wrong][:4]}"
    return None


def faults_of(
    case: Case, verdict: Verdict, answers: dict[Mode, Answer]
) -> dict[str, tuple[str, str]]:
    """By mode. Where the oracle cannot judge, the modes must still agree with each other."""
    tolerance = None if verdict.doubt else TOLERANCE[case.is_half]
    faults = {}
    for mode, answer in answers.items():
        is_exact = mode in EXACT_MODES
        fault = None
        if not verdict.is_wrong:
            has_its_bits = is_exact or not case.is_quantised
            fault = difference(
                answer, verdict.outputs, verdict.refusal, tolerance if has_its_bits else None
            )
        if not fault and (verdict.is_wrong or (case.is_quantised and not is_exact)):
            alone = answers[(EXACT_MODES if is_exact else MODES)[0]]
            fault = difference(answer, alone.outputs, alone.error, tolerance)
            fault = fault and (f"{fault[0]}, unlike when alone with passes", fault[1])
        if fault and not (verdict.may_be_answered and fault[0] in LOST_REFUSALS):
            faults[mode.name] = fault
    return faults


def judge(case: Case, answers: dict[Mode, list[Answer]], report: Report) -> None:
    counts, failure = report.counts[case.pattern], None
    for number, (feed, verdict) in enumerate(case.requests):
        if verdict.doubt:
            report.skips[f"requests: {verdict.doubt}"] += 1
        counts[
            "doubted" if verdict.doubt else "refusals" if verdict.outputs is None else "compared"
        ] += 1
        first = next(iter(feed.values()))
        rows, together = len(first) if first.ndim else 1, answers[MODES[2]][number]
        counts["batched"] += together.batch_size > max(rows, 1)
        counts["sliced"] += rows > MAX_BATCH and 1 < together.batch_size <= MAX_BATCH
        faults = faults_of(
            case, verdict, {mode: listed[number] for mode, listed in answers.items()}
        )
        if not faults:
            continue
        kind, detail = next(iter(faults.values()))
        if not failure or (kind.startswith("wrong") and not failure.kind.startswith("wrong")):
            shapes = ", ".join(f"{name}{list(x.shape)}" for name, x in feed.items())
            detail = f"request {number}, {shapes}: {detail}"
            failure = Failure(case.name, case.pattern, kind, list(faults), detail, case.text)
    if failure:
        counts["failed"] += 1
        report.failures.append(failure)


def steps_of(path: Path, *flags: str) -> list[str] | None:
    command = [str(BINARY), "bench", str(path), "--profile", "--json", "--runs", "1"]
    result = subprocess.run([*command, "--warm-up", "0", *flags], capture_output=True)
    return None if result.returncode else [s["op"] for s in json.loads(result.stdout)["profile"]]


def count_fusions(graph: Served, report: Report) -> None:
    with_passes, without = steps_of(graph.path), steps_of(graph.path, *NO_PASSES)
    if with_passes is not None and without is not None:
        report.counts[graph.case.pattern].update(profiled=1, rewritten=with_passes != without)
        report.fused.update(
            {"depth-first" if "+" in op else op for op in set(with_passes) - set(without)}
        )
    aim = recipes.recipe_of(graph.case.format, graph.case.index).aim
    if aim and with_passes and steps_of(graph.path, "--disable-passes", aim) != with_passes:
        report.fused[aim] += 1


def check(
    format_name: str,
    seed: int,
    indices: Sequence[int],
    profile_every: int,
    keep: Path | None = None,
) -> Report:
    """Profiling takes two processes a graph, so it is done in one round of turns out of so many."""
    report, graphs = Report(), []
    with tempfile.TemporaryDirectory() as folder:
        for case in make_all(format_name, seed, indices):
            report.counts[case.pattern].update(graphs=1, skipped=int(bool(case.skipped)))
            if case.skipped:
                report.skips[f"graphs: {case.skipped}"] += 1
                continue
            path = (keep or Path(folder)) / f"{case.name}.{format_name}"
            path.write_bytes(case.content)
            graphs.append(
                Served(case, path, [encode(case.name, feed) for feed, _ in case.requests])
            )
            for number, (feed, _) in enumerate(case.requests if keep else []):
                for name, x in feed.items():
                    np.save(path.with_name(f"{case.name}-{number}-{name}.npy"), x)
            is_due = case.index // len(recipes.TURNS[format_name]) % profile_every == 0
            aim = recipes.recipe_of(format_name, case.index).aim
            if is_due or (aim and not report.fused[aim]):
                count_fusions(graphs[-1], report)
        answers: dict[str, dict[Mode, list[Answer]]] = defaultdict(dict)
        for mode in (*MODES, *EXACT_MODES):
            chosen = [graph for graph in graphs if mode in MODES or graph.case.is_quantised]
            for graph, listed in zip(chosen, ask(chosen, mode), strict=True):
                answers[graph.case.name][mode] = listed
    for graph in graphs:
        judge(graph.case, answers[graph.case.name], report)
    return report
