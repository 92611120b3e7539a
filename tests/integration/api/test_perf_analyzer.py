"""Triton's load generator, which reads metadata, configuration and statistics unchecked."""

import csv
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import Server

# A command, so that it can start with the loader of a newer C library.
COMMAND = os.environ.get("TENSORD_TEST_PERF_ANALYZER") or shutil.which("perf_analyzer")


@pytest.mark.skipif(not COMMAND, reason="needs PyPI's perf-analyzer, which needs glibc 2.38")
@pytest.mark.parametrize("flags", ["-b 4", "--async --input-tensor-format json"])
def test_a_run_has_server_statistics(server: Server, tmp_path: Path, flags: str) -> None:
    report = tmp_path / "report.csv"
    command = (
        f"{COMMAND} -u 127.0.0.1:{server.port} -m pair -f {report} --concurrency-range 2 {flags}"
        " --measurement-interval 200 --stability-percentage 999"
    )
    result = subprocess.run(shlex.split(command), capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result
    assert "Successful request count" in result.stdout
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert float(row["Server Queue"]) + float(row["Server Compute Infer"]) > 0
