"""The lint of includes, on small trees that break each of its rules."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def lint(root: Path, includes: dict[str, str]) -> subprocess.CompletedProcess[str]:
    for source, header in includes.items():
        (root / source).parent.mkdir(parents=True, exist_ok=True)
        (root / source).write_text(f"#include {header}\n")
    command = [sys.executable, ROOT / "scripts/check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


CHAIN = {
    "engine/ops/pool/a.c": '"engine/ops/reduce/b.h"',
    "engine/ops/reduce/b.c": '"engine/ops/tensor/c.h"',
    "engine/ops/tensor/c.h": '"engine/graph/op.h"',
}


def test_includes_that_point_one_way_pass(tmp_path: Path) -> None:
    result = lint(tmp_path, CHAIN)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "header", "message"),
    [
        ("engine/ops/tensor/d.c", '"engine/ops/pool/a.h"', "includes run in a circle"),
        ("engine/graph/d.c", '"engine/run/model.h"', "graph/ comes before run/"),
        ("engine/graph/d.c", '"api/core/request.h"', "engine/ comes before api/"),
        ("engine/d.c", '"engine/graph/op.h"', "d.c has no place"),
        ("api/core/d.c", "<uv.h>", "api/ may not know of uv.h"),
        ("base/d.c", '"d.h"', "not a path from the root"),
    ],
)
def test_a_wrong_include_fails(tmp_path: Path, source: str, header: str, message: str) -> None:
    result = lint(tmp_path, CHAIN | {source: header})
    assert result.returncode == 1
    assert message in result.stderr
