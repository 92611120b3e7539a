"""One server for the gRPC tests, with the models of the HTTP tests and a few that take time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import tritonclient.grpc as triton

from tests.integration.api.conftest import fill_repository
from tests.support import rpc
from tests.support import serving as s


@pytest.fixture(scope="session")
def small_models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    files = {"double": s.times(2), "spin": s.spinner(), "total": s.running_total()}
    folder = tmp_path_factory.mktemp("small")
    return s.put(folder, {f"{name}.tflite": content for name, content in files.items()})


@pytest.fixture(scope="session")
def echoes(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("echoes")
    fill_repository(folder)
    return folder


@pytest.fixture(scope="session")
def served(echoes: Path, small_models: Path) -> Iterator[rpc.Served]:
    with rpc.serve(echoes, small_models, "--model-control", "--shared-memory") as running:
        yield running


@pytest.fixture
def client(served: rpc.Served) -> Iterator[Any]:
    with triton.InferenceServerClient(served.address, channel_args=rpc.OPTIONS) as connected:
        yield connected


@pytest.fixture
def wire(served: rpc.Served) -> Iterator[rpc.Wire]:
    connection = rpc.Wire(served.port)
    yield connection
    connection.close()
