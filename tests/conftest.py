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
    coverage.compared.clear()
    yield
    unproven = {claim[:2] for claim in coverage.claims(item)} - coverage.compared
    if coverage.compared and unproven:
        pytest.fail(f"marked as covered, but no case has: {sorted(unproven)}", pytrace=False)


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
