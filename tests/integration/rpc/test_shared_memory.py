"""Triton's system shared memory, over both transports."""

import contextlib
import os
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient import utils
from tritonclient.utils import InferenceServerException, shared_memory

from tests.integration.api.test_openapi import validate
from tests.support import Array, Serve, rpc, strings, type_name

SIZE = 1 << 20


class Region:
    """An object of this test's own, which is registered as "r" from its byte 64 on."""

    def __init__(self, library: Any, client: Any) -> None:
        self.library, self.client = library, client
        self.key = f"/tensord-test-{uuid.uuid4().hex}"
        self.path = Path("/dev/shm", self.key[1:])
        self.handle = shared_memory.create_shared_memory_region("r", self.key, 64 + SIZE)

    def infer(self, model: str, x: Array, size: int, at: int = 0, room: int = SIZE // 2) -> Any:
        given = self.library.InferInput("x", list(x.shape), type_name(x.dtype))
        given.set_shared_memory("r", size, at)
        wanted = self.library.InferRequestedOutput("y")
        wanted.set_shared_memory("r", room, SIZE // 2)
        return self.client.infer(model, [given], outputs=[wanted])

    def refusal(self, *arguments: Any, **options: Any) -> str:
        with pytest.raises(InferenceServerException) as caught:
            self.infer(*arguments, **options)
        return str(caught.value.message())


@pytest.fixture(params=["http", "grpc"])
def region(request: pytest.FixtureRequest, served: rpc.Served, client: Any) -> Iterator[Region]:
    with contextlib.ExitStack() as stack:
        if request.param == "http":
            address = f"127.0.0.1:{served.http.port}"
            client = stack.enter_context(tritonclient.http.InferenceServerClient(address))
        made = Region(getattr(tritonclient, request.param), client)
        stack.callback(shared_memory.destroy_shared_memory_region, made.handle)
        client.unregister_cuda_shared_memory()
        client.register_system_shared_memory("r", made.key, SIZE, 64)
        yield made
        client.unregister_system_shared_memory()


def test_tensors_pass_through_it(region: Region, rng: np.random.Generator) -> None:
    x = rng.normal(size=[2, 30_000]).astype("f4")
    shared_memory.set_shared_memory_region(region.handle, [x], 64 + 3)
    response = region.infer("free", x, x.nbytes, 3).get_response()
    y = shared_memory.get_contents_as_numpy(region.handle, np.float32, x.shape, 64 + SIZE // 2)
    assert np.array_equal(y.copy(), x) and len(str(response)) < 2000
    del y

    texts = strings([[b"one", b"", b"\xff"]])
    packed = utils.serialize_byte_tensor(texts)
    shared_memory.set_shared_memory_region(region.handle, [packed], 64)
    region.infer("BYTES", texts, len(packed.item()))
    assert region.path.read_bytes()[64 + SIZE // 2 :].startswith(packed.item())


def test_regions_are_listed_and_removed(served: rpc.Served, client: Any, region: Region) -> None:
    assert "system_shared_memory" in client.get_server_metadata().extensions
    expected = {"name": "r", "key": region.key, "offset": 64, "byte_size": SIZE}
    document = served.http.get("/openapi.json").json()
    for path in "status", "region/r/status":
        (listed,) = served.http.get(f"/v2/systemsharedmemory/{path}").checked().json()
        validate(document, {"$ref": "#/components/schemas/Region"}, listed)
        assert listed == expected
    listed = client.get_system_shared_memory_status().regions["r"]
    assert {name: getattr(listed, name) for name in expected} == expected

    for name, key, size, offset, text in (
        ("r", region.key, 8, 0, "registered already"),
        ("q", region.key, SIZE, 65, "which has"),
        ("q", region.key, 2**63 - 1, 2**63 - 1, "in range"),
        ("q", region.key, 0, 0, "at least one byte"),
        ("q", region.key + "-absent", 8, 0, "No such file"),
        ("q", "/../shm" + region.key, 8, 0, "cannot open"),
    ):
        with pytest.raises(InferenceServerException, match=text):
            region.client.register_system_shared_memory(name, key, size, offset)
    region.client.unregister_system_shared_memory("r")
    with pytest.raises(InferenceServerException, match="no shared memory region 'r'"):
        region.client.get_system_shared_memory_status("r")
    assert "no shared memory region 'r'" in region.refusal("FP32", np.ones([1, 3], "f4"), 12)


def test_bounds_are_kept(region: Region) -> None:
    x = np.ones([1, 3], "f4")
    assert "expected 12" in region.refusal("FP32", x, 16)
    assert "pass the end" in region.refusal("FP32", x, 12, SIZE - 11)
    assert "pass the end" in region.refusal("FP32", x, 12, 2**63 - 1024)
    assert "number of bytes" in region.refusal("FP32", x, 12, -4)
    assert "pass the end" in region.refusal("FP32", x, 12, room=SIZE // 2 + 1)
    assert "it has 12 bytes" in region.refusal("FP32", x, 12, room=11)
    os.truncate(region.path, SIZE // 4)
    assert "which has" in region.refusal("FP32", x, 12)
    os.truncate(region.path, 0)
    assert "has shrunk" in region.refusal("FP32", x, 12)
    assert region.path.stat().st_size == 0


@pytest.mark.concurrency
def test_a_client_that_meddles_harms_only_itself(served: rpc.Served, region: Region) -> None:
    """The lengths of strings are what a server that read in place would check and then trust."""
    texts, done = strings([[b"a" * 50_000] * 3]), threading.Event()
    packed = utils.serialize_byte_tensor(texts).item()
    registration = {"key": region.key, "offset": 64, "byte_size": SIZE}

    def meddle() -> None:
        with region.path.open("r+b", buffering=0) as file:
            while not done.is_set():
                file.truncate(0)
                file.truncate(64 + SIZE)
                served.http.post("/v2/systemsharedmemory/region/r/unregister").checked()
                os.pwrite(file.fileno(), b"\xff" * 4, 64)
                served.http.post("/v2/systemsharedmemory/region/r/register", registration).checked()
                os.pwrite(file.fileno(), packed, 64)
                done.wait(0.001)

    meddler, outcomes = threading.Thread(target=meddle), []
    meddler.start()
    try:
        while len(outcomes) < 100 or (len(set(outcomes)) < 2 and len(outcomes) < 5000):
            try:
                region.infer("BYTES", texts, len(packed))
                outcomes.append("answered")
            except InferenceServerException as error:
                assert error.status() in ("400", "StatusCode.INVALID_ARGUMENT")
                outcomes.append("refused")
    finally:
        done.set()
        meddler.join()
    assert set(outcomes) == {"answered", "refused"} and region.client.is_server_ready()


def test_it_is_off_unless_asked_for(serve: Serve, small_models: Path) -> None:
    server = serve(small_models)
    assert "system_shared_memory" not in server.get("/v2").json()["extensions"]
    shared = {"shared_memory_region": "r", "shared_memory_byte_size": 4}
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "parameters": shared}
    for path, body in (
        ("systemsharedmemory/region/r/register", {"key": "/tensord-test-absent", "byte_size": 4}),
        ("models/double/infer", {"inputs": [tensor]}),
    ):
        reply = server.post(f"/v2/{path}", body)
        assert reply.status == 501 and "--shared-memory" in reply.json()["error"]
