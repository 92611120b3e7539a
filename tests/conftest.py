"""Fixtures for every integration test. tests/support has the tools themselves."""

import contextlib
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests import support
from tests.support import coverage


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Holds a test to its `covers` marks."""
    coverage.unproven.clear()
    coverage.unproven.update(claim[:2] for claim in coverage.claims(item))
    yield
    if coverage.unproven:
        unproven = sorted(coverage.unproven)
        pytest.fail(f"marked as covered, but no model ran: {unproven}", pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The manual counts a test's marks whether it runs or not."""
    report = yield
    if report.skipped and coverage.claims(item):
        report.outcome, report.longrepr = "failed", "marked as covered, but skipped"
        vars(report).pop("wasxfail", None)
    return report


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """Seeded by the test's name, and by TENSORD_TEST_SEED for those who want other cases."""
    seed = int(os.environ.get("TENSORD_TEST_SEED", "0"))
    return np.random.default_rng([seed, zlib.crc32(request.node.name.encode())])


@pytest.fixture
def serve() -> Iterator[Callable[..., support.Server]]:
    """Starts servers as `support.serve` does, and stops them when the test ends."""
    with contextlib.ExitStack() as running:

        def start(*arguments: Any, **options: Any) -> support.Server:
            return running.enter_context(support.serve(*arguments, **options))

        yield start


@pytest.fixture(scope="session")
def real_models() -> Path:
    folder = os.environ.get("TENSORD_TEST_MODELS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TENSORD_TEST_MODELS does not name a folder of real models")
    return Path(folder)
