"""A few hundred of the graphs of tests/generated. `make check-generated` runs many more."""

import os

import pytest

from tests.generated import recipes, summary
from tests.generated.compare import check

SEED = int(os.environ.get("TENSORD_TEST_SEED", "0"))


@pytest.mark.parametrize(
    ("format_name", "rounds", "fused"),
    [
        ("onnx", 12, {"ATTENTION", "GELU", "LAYER_NORM", "QUANTIZE"}),
        ("tflite", 6, {"depth-first"}),
    ],
    ids=["onnx", "tflite"],
)
def test_generated_graphs_agree(format_name: str, rounds: int, fused: set[str]) -> None:
    count = rounds * len(recipes.TURNS[format_name])
    report = check(format_name, SEED, range(count), profile_every=2)
    table, total = summary.counts(report), report.total
    if report.failures:
        pytest.fail(f"{summary.failures(report, SEED)}\n{table}", pytrace=False)

    # Agreement means little unless the graphs reach what they are meant to test.
    assert total["skipped"] < count / 20, table
    assert all(row["compared"] > row["doubted"] for row in report.counts.values()), table
    assert total["batched"] > count and total["sliced"] > count / 10, table
    assert total["rewritten"] > count / 20 and fused <= set(report.fused), table
    assert all(report.fused[r.aim] for r in recipes.TURNS[format_name] if r.aim), table
