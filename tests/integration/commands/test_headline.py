"""The README's figures for speed follow from the manual's figures for each model."""

import re
import statistics

import pytest

from tests.bench import report
from tests.bench import results as names
from tests.bench.results import Result, Run
from tests.support import ROOT

PAGE = (ROOT / "docs/performance.md").read_text()
HEADLINE = PAGE.split(report.BEGIN)[1].split("![")[0].strip()


def test_the_summary_has_the_median_the_worst_and_what_is_left_out() -> None:
    times = {"a": (1, 40, 30), "b": (1, 3, 2), "c": (2, 1.5, 1), "tiny": (0.04, 0.01, 0.02)}
    entrants = names.TENSORD, names.LITERT, names.OPENVINO
    results = [
        Result(name, names.FLOAT, "fp32", ms=dict(zip(entrants, ms, strict=True)))
        for name, ms in times.items()
    ]
    text = " ".join(report.markdown(Run("A CPU", "amx", {}, {}, 7, results), "a.svg").split())
    assert "with AMX, on one core of A CPU" in text
    assert "| TFLite, float (3) | 3.00x | 0.75x | 2.00x | 0.50x |" in text
    assert "they are `tiny` (0.25x)." in text


def test_the_readme_shows_the_manuals_summary() -> None:
    assert "median" in HEADLINE and HEADLINE in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("group", names.GROUPS)
def test_the_summary_follows_from_each_models_ratios(group: str) -> None:
    section = PAGE.split(f"### {group}\n")[1].split("###")[0]
    rows = re.findall(r"^\| (`.*?`)( †)? .* ([\d.]+)x \| ([\d.]+)x \|$", section, re.MULTILINE)
    counted = [(float(own), float(faster)) for _, is_small, own, faster in rows if not is_small]
    expected = [
        f(column) for column in zip(*counted, strict=True) for f in (statistics.median_low, min)
    ]
    shown = HEADLINE.split(f"| {group} ({len(counted)}) |")[1].splitlines()[0]
    assert [*map(float, re.findall(r"[\d.]+", shown))] == pytest.approx(expected, abs=0.011)
    for name, is_small, _, faster in rows:
        assert not is_small or f"{name} ({faster}x)" in " ".join(HEADLINE.split())
