"""How `make bench` judges answers and reports times, on figures made up for the purpose."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.bench import chart, report
from tests.bench import results as names
from tests.bench.engines import agrees, output_of, peak_programs
from tests.bench.results import Result, Run
from tests.support import BINARY


@pytest.fixture
def run() -> Run:
    def result(name: str, tensord: float, litert: float, openvino: float = 0) -> Result:
        ms = {names.TENSORD: tensord, names.LITERT: litert}
        faults = {} if openvino else {names.OPENVINO: names.DIFFERS}
        ms |= {names.OPENVINO: openvino} if openvino else {}
        return Result(name, names.EIGHT_BIT, "int8", 50_000_000, ms, faults)

    results = [result("<win>", 1, 32, 8), result("loss", 2, 1), result("tiny", 0.001, 0.04)]
    return Run("A CPU", "avx2", {}, {"avx2": {"int8": 400, "fp32": 100}}, 7, results)


def test_ratios_are_against_the_faster_peer_that_is_right(run: Run) -> None:
    lines = report.markdown(run, "chart.svg").splitlines()
    assert "| `<win>` | 1.00 | 32.0 | 8.00 | 25% | 32.00x | 8.00x |" in lines
    assert "| `loss` | 2.00 | 1.00 | differs | 12% | 0.50x | 0.50x |" in lines
    assert "| **Geometric mean** |  |  |  |  | **4.00x** | **2.00x** |" in lines


def test_the_chart_shows_losses_and_leaves_out_tiny_models(run: Run) -> None:
    words = {element.text for element in ElementTree.fromstring(chart.svg(run))}
    assert {"<win>", "32.00x", "0.50x", "OpenVINO: differs"} <= words and "tiny" not in words


def test_only_a_page_with_both_markers_is_written(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text(f"a\n{report.BEGIN}\nold\n{report.END}\nb\n")
    assert report.around_markers(page) == (f"a\n{report.BEGIN}", f"{report.END}\nb\n")
    page.write_text(f"{report.END}\n{report.BEGIN}\nprose\n")
    with pytest.raises(ValueError, match="needs a line"):
        report.around_markers(page)


def test_wrong_answers_are_told_from_rounding(rng: np.random.Generator) -> None:
    right = rng.normal(size=100)
    assert agrees([right + 0.005], [right], [right], 0.01)
    assert agrees([right + 0.25], [right], [right + 0.1], 0.01)
    for wrong in (right + 0.02, right[::-1], right * np.nan, right[:-1]):
        assert not agrees([wrong], [right], [right], 0.01)


def test_every_vector_tier_has_a_program_for_its_peak() -> None:
    tiers = output_of(BINARY, "--version").splitlines()[1].split(": ")[1].split()
    for tier in tiers[1:]:
        programs = peak_programs(tiers, tier).values()
        assert programs and all(program.is_file() for program in programs), tier
