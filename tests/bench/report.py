"""The part of docs/performance.md that `make bench` writes."""

import functools
import re
import statistics
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.bench import results as names
from tests.bench.results import Result, Run, geometric_mean

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"

TEXT_LENGTH, IMAGE_SIZE = 128, 224
# Of an output's standard deviation. They tell a wrong answer from another rounding, and no more.
FLOAT_TOLERANCE, QUANTISED_TOLERANCE = 0.01, 0.2

Ratio = Callable[[Result], float | None]


def around_markers(page: Path) -> tuple[str, str]:
    """The page up to the end of its first marker, and from the start of its second."""
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} needs a line {BEGIN} and then a line {END}")
    return before + begin, end + after


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty in every row."""
    kept = [i for i in range(len(titles)) if any(row[i] for row in rows)]
    lines = [titles, ["---", *["---:"] * (len(titles) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line[i] for i in kept)} |" for line in lines)


def title(result: Result) -> str:
    return "`" + re.sub(r"[`|\r\n]", "?", result.name) + "`"


def milliseconds(result: Result, entrant: str) -> str:
    ms = result.ms.get(entrant)
    if ms is None:
        return result.faults.get(entrant, "")
    return f"{ms:.{3 if ms < 1 else 2 if ms < 10 else 1}f}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def share_of_peak(run: Run, result: Result) -> str:
    peak = max((tier.get(result.arithmetic, 0) for tier in run.peaks.values()), default=0)
    if not peak or not result.macs:
        return ""
    return f"{2 * result.macs / result.ms[names.TENSORD] / 1e6 / peak:.0%}"


def group_table(
    results: Sequence[Result], columns: dict[str, Callable[[Result], str]], ratios: dict[str, Ratio]
) -> str:
    """A row for each model, and one for the means of the ratios."""
    rows = [
        [
            title(result) + ("" if result.is_averaged else " †"),
            *(cell(result) for cell in columns.values()),
            *(times(ratio(result)) for ratio in ratios.values()),
        ]
        for result in results
    ]
    averaged = [result for result in results if result.is_averaged]
    if len(averaged) > 1:
        means = [times(geometric_mean(map(ratio, averaged))) for ratio in ratios.values()]
        rows.append(
            ["**Geometric mean**", *[""] * len(columns), *(m and f"**{m}**" for m in means)]
        )
    return table(["Model", *columns, *ratios], rows)


def time_columns(*entrants: str) -> dict[str, Callable[[Result], str]]:
    def column(entrant: str) -> Callable[[Result], str]:
        return lambda result: milliseconds(result, entrant)

    return {entrant: column(entrant) for entrant in entrants}


def one_thread(run: Run, results: Sequence[Result]) -> str:
    peer = results[0].native_peer
    columns = time_columns(names.TENSORD, peer, names.OPENVINO)
    columns["tensord, of peak"] = lambda result: share_of_peak(run, result)
    ratios: dict[str, Ratio] = {
        f"Against {peer}": lambda result: result.ratio(peer),
        "Against the faster": lambda result: result.ratio(result.faster_peer),
    }
    return group_table(results, columns, ratios)


def median_and_worst(results: Sequence[Result], ratio: Ratio) -> list[str]:
    """Of two in the middle it takes the lower, since a group may have only those two."""
    known = [value for value in map(ratio, results) if value is not None]
    return [times(statistics.median_low(known)), times(min(known))] if known else ["", ""]


def summary(run: Run) -> str:
    """What the README's headline shows. One model far ahead would lift a mean, but not these."""
    ratios: list[Ratio] = [lambda r: r.ratio(r.native_peer), lambda r: r.ratio(r.faster_peer)]
    rows = []
    for group, results in run.groups().items():
        if counted := [result for result in results if result.is_averaged]:
            cells = [cell for ratio in ratios for cell in median_and_worst(counted, ratio)]
            rows.append([f"{group} ({len(counted)})", *cells])
    titles = ["Models", "Against LiteRT or ONNX Runtime: median", "worst"]
    titles += ["Against the faster of it and OpenVINO: median", "worst"]
    small = [
        f"{title(result)} ({times(result.ratio(result.faster_peer)) or 'no time'})"
        for result in run.results
        if not result.is_averaged
    ]
    kernels = "AMX" if run.tier == "amx" else f"its {run.tier} kernels"
    left_out = f"""
        Models that a peer runs in under {names.SHORTEST_AVERAGED_MS * 1000:.0f} microseconds are
        left out. Against the faster peer, they are {", ".join(small)}.
    """
    blocks = [
        paragraph(f"How many times as fast tensord is, with {kernels}, on one core of {run.cpu}:"),
        table(titles, rows) if rows else "",
        paragraph(left_out) if small else "",
    ]
    return "\n\n".join(filter(None, blocks))


def other_modes(run: Run) -> list[str]:
    modes: list[tuple[str, str, list[str], dict[str, Ratio]]] = [
        (
            "With `--precision`",
            "Unless told otherwise, OpenVINO computes floats in bf16 on a CPU that has it.",
            [*names.REDUCED.values(), names.OPENVINO_DEFAULT],
            {
                f"{precision} against it": functools.partial(
                    Result.ratio, over=names.OPENVINO_DEFAULT, under=name
                )
                for precision, name in names.REDUCED.items()
            },
        ),
        (
            "With `--exact`",
            "",
            [names.EXACT],
            {"Time over the default's": lambda r: r.ratio(names.EXACT)},
        ),
        (
            "On lower tiers",
            f"""Only tensord is capped, by `TENSORD_CPU`, and each ratio is the capped time over
            that on {run.tier}. The peers are not capped, so they are not shown.""",
            list(names.CAPPED.values()),
            {
                f"{tier} over {run.tier}": functools.partial(Result.ratio, over=name)
                for tier, name in names.CAPPED.items()
            },
        ),
        (
            "On two threads",
            "One request at a time, on two cores.",
            [names.TWO_THREADS, names.LITERT_TWO_THREADS],
            {
                "Against one thread": lambda r: r.ratio(names.TENSORD, names.TWO_THREADS),
                "Against LiteRT": lambda r: r.ratio(names.LITERT_TWO_THREADS, names.TWO_THREADS),
            },
        ),
    ]
    ordered = [result for results in run.groups().values() for result in results]
    blocks = []
    for heading, remark, entrants, ratios in modes:
        if results := [r for r in ordered if (r.ms | r.faults).keys() & entrants]:
            columns = time_columns(*entrants)
            blocks += [f"### {heading}", paragraph(remark), group_table(results, columns, ratios)]
    return blocks


def method(run: Run) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    peaks = [[tier, f"{p['int8']:.0f}", f"{p['fp32']:.0f}"] for tier, p in run.peaks.items()]
    return [
        "### Method",
        paragraph(f"""
            `make bench` on {run.cpu}, tier {run.tier}, with {versions}. Each model gets one row of
            seeded noise, or a photo if it is an ONNX image model; free sizes are {TEXT_LENGTH} for
            text and {IMAGE_SIZE} for images. The engines take turns on one pinned core for
            {run.rounds} rounds. A turn starts by warming up, and a figure is the median of all the
            runs that follow.
        """),
        paragraph("""
            tensord runs as a server, and its time is the `infer` of `Server-Timing`, which includes
            copying the inputs. LiteRT has XNNPACK on, and its time is that of `invoke`. ONNX
            Runtime's is that of `run`, with all optimisations. OpenVINO's is the latency that it
            reports, compiled for fixed shapes and with floats kept at 32 bits but where it says
            "default".
        """),
        paragraph(f"""
            No time is given for an engine that *{names.FAILS}* to run a model, or whose answer
            *{names.DIFFERS}*. Answers are compared with those of LiteRT or ONNX Runtime, with and
            without XNNPACK or the optimisations. An output differs if its RMS distance from the
            nearer is more than twice theirs from each other, and also more than
            {FLOAT_TOLERANCE:.0%} of its standard deviation, or {QUANTISED_TOLERANCE:.0%} in a
            quantised model or at a reduced precision.
        """),
        paragraph("""
            The peak is one core's rate in a loop of the kernels' multiply-add with no loads,
            counted as two operations. A tier with no 8-bit dot product that is exact multiplies in
            16 bits. Shares count a direct computation's operations against the vector unit's peak,
            so a model can pass 100% with AMX or Winograd's methods.
        """),
        table(["Tier", "int8, GOP/s", "fp32, GFLOP/s"], peaks) if peaks else "",
    ]


def markdown(run: Run, chart_name: str) -> str:
    blocks = [
        summary(run),
        f"![How many times as fast as each peer tensord is, model by model]({chart_name})",
        paragraph(f"""
            Times are in milliseconds, on one thread unless it says otherwise. "Against" is the
            other's time over tensord's, so above 1 tensord is faster. † marks a model that a peer
            runs in under {names.SHORTEST_AVERAGED_MS * 1000:.0f} microseconds, which is left out of
            the means and the chart. Where a median falls between two models, it is the lower.
        """),
    ]
    for group, results in run.groups().items():
        blocks += [f"### {group}", one_thread(run, results)]
    return "\n\n".join(filter(None, [*blocks, *other_modes(run), *method(run)]))
