"""A test that claims more than it runs fails."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

CLAIMS = """
import numpy as np
import pytest

from tests.support import Case, Model, check, covers
from tests.support.oracle import MODES


def run(has_unused_node=False):
    m = Model()
    x = m.input(np.float32([1, -2]))
    if has_unused_node:
        m.op("ABS", x)
    m.output(m.op("NEG", x))
    check(Case(m, expected=[np.float32([-1, 2])]), MODES[:1])


@covers("NEG", "FP32")
def test_true(): run()

@covers("NEG ABS", "FP32")
def test_another_operator(): run()

@covers("NEG", "FP32 INT32")
def test_another_type(): run()

@covers("ABS", "FP32")
def test_an_unused_node(): run(has_unused_node=True)

@covers("NEG", "FP32")
def test_no_model(): pass

@covers("NEG", "FP32")
@pytest.mark.skip
def test_skipped(): run()
"""


def test_false_claims_fail(tmp_path: Path) -> None:
    (tmp_path / "test_claims.py").write_text(CLAIMS)
    command = [sys.executable, "-m", "pytest", "-v", "-c", ROOT / "pytest.ini", "--rootdir", "."]
    done = subprocess.run(
        [*command, "-p", "tests.conftest", "test_claims.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "::test_true PASSED" in done.stdout, done.stdout + done.stderr
    assert done.stdout.count(" PASSED") == 1 and "::test_skipped ERROR" in done.stdout
    for name, pair in {
        "another_operator": ("ABS", "FP32"),
        "another_type": ("NEG", "INT32"),
        "an_unused_node": ("ABS", "FP32"),
        "no_model": ("NEG", "FP32"),
    }.items():
        message = done.stdout.split(f"_ test_{name} _")[1].splitlines()[1]
        assert message == f"marked as covered, but no model ran: [{pair}]"
