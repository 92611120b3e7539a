"""Fixtures for every integration test. tests/support has the tools themselves."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests import support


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
