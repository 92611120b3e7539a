"""A report as text."""

import textwrap
from collections import defaultdict

from tests.generated.compare import Failure, Report

COLUMNS = ("graphs", "skipped", "failed", "profiled", "rewritten")
COLUMNS_OF_REQUESTS = ("compared", "refusals", "doubted", "batched", "sliced")


def failures(report: Report, seed: int, shown: int = 1) -> str:
    """The smallest graphs of each group, and the names of some others."""
    groups: dict[str, list[Failure]] = defaultdict(list)
    for failure in sorted(report.failures, key=lambda failure: failure.text.count("\n")):
        groups[f"{failure.pattern}: {failure.kind} ({'; '.join(failure.modes)})"].append(failure)
    lines = []
    for title, group in sorted(groups.items()):
        lines.append(f"{title}: {len(group)} graphs: {' '.join(f.name for f in group[:12])}")
        for failure in group[:shown]:
            repeat = f"make -C build check-generated SEED={seed} GRAPH={failure.name}"
            lines.append(textwrap.indent(f"{failure.detail}\n{failure.text}\n{repeat}\n", "    "))
    return "\n".join(lines)


def counts(report: Report) -> str:
    columns = (*COLUMNS, *COLUMNS_OF_REQUESTS)
    lines = [f"{'':28}{'Graphs':>10}{'Requests':>{10 * len(COLUMNS)}}"]
    lines.append(" " * 28 + "".join(f"{column:>10}" for column in columns))
    for pattern, row in [*sorted(report.counts.items()), ("all", report.total)]:
        lines.append(f"{pattern:28}" + "".join(f"{row[column]:10}" for column in columns))
    lines.append("\nSkipped, or compared without their values:")
    lines += [f"{count:8} {reason}" for reason, count in sorted(report.skips.items())]
    fused = ", ".join(f"{op} {count}" for op, count in report.fused.most_common())
    return "\n".join([*lines, "", textwrap.fill(f"Steps that the passes brought: {fused}", 100)])
