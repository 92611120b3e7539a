"""The shipped HAProxy configuration, in front of two real replicas on loopback."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pytest
import yaml

from tests import support
from tests.deployment.shipped import DEMO_REQUEST, DEMO_ROUTE, running
from tests.support import rpc

CLIENTS = 8
MOST_REQUESTS = 200_000  # From each client.
COMPOSE = yaml.safe_load((support.ROOT / "docker/compose.yaml").read_text())


class Replica:
    """Runs with the Compose file's arguments."""

    def __init__(self, port: int, grpc_port: int) -> None:
        self.port, self.grpc_port = port, grpc_port
        self.life = contextlib.ExitStack()

    def start(self) -> None:
        arguments = [*COMPOSE["x-replica"]["command"][1:], "--grpc-port", self.grpc_port]
        self.server = self.life.enter_context(support.serve(*arguments, port=self.port))

    def answered(self) -> int:
        (stats,) = self.server.get("/v2/models/digits/stats").checked().json()["model_stats"]
        return stats["inference_count"]

    def wait_for_traffic(self) -> None:
        deadline = time.monotonic() + 30
        while self.answered() < 200:
            assert time.monotonic() < deadline, "the balancer sends this replica nothing"
            time.sleep(0.05)


@pytest.fixture
def replicas() -> Iterator[list[Replica]]:
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(support.reserved_port()) for _ in range(4)]
        pair = [Replica(*ports[:2]), Replica(*ports[2:])]
        for replica in pair:
            stack.enter_context(replica.life)
            replica.start()
        yield pair


@pytest.fixture
def grpc_port() -> Iterator[int]:
    with support.reserved_port() as port:
        yield port


@pytest.fixture
def balancer(replicas: list[Replica], grpc_port: int, tmp_path: Path) -> Iterator[support.Server]:
    with support.reserved_port() as port, open(tmp_path / "log", "w") as log:
        ports = {"LISTEN": port, "REPLICA1": replicas[0].port, "REPLICA2": replicas[1].port}
        ports["LISTEN_GRPC"] = grpc_port
        ports |= {f"REPLICA{i + 1}_GRPC": replica.grpc_port for i, replica in enumerate(replicas)}
        env = os.environ | {name: f"127.0.0.1:{number}" for name, number in ports.items()}
        command = ["/usr/sbin/haproxy", "-db", "-f", support.ROOT / "docker/haproxy.cfg"]
        with running(command, env=env, stderr=log) as process:
            server = support.Server(process, port, tmp_path / "log")
            server.wait_for("/v2/health/ready")
            yield server


def client(balancer: support.Server, done: threading.Event) -> None:
    """Asks on one connection and never retries, so that any failure shows."""
    with contextlib.closing(balancer.connect()) as connection:
        for _ in range(MOST_REQUESTS):
            connection.request("POST", DEMO_ROUTE, DEMO_REQUEST)
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status == 200 and b":7:seven" in body, body
            if done.is_set():
                return
    raise AssertionError("the load ended before the restarts did")


def grpc_client(port: int, done: threading.Event) -> None:
    (tensor,) = json.loads(DEMO_REQUEST)["inputs"]
    x = np.array(tensor["data"], support.numpy_type(tensor["datatype"])).reshape(tensor["shape"])
    request = rpc.infer_request("digits", **{tensor["name"]: x})
    request.parameters["classification"].int64_param = 1
    options = [("grpc.enable_retries", 0), *rpc.OPTIONS]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        infer = channel.unary_unary(rpc.TRITON + "ModelInfer")
        for _ in range(MOST_REQUESTS):
            assert b":7:seven" in infer(request.SerializeToString(), timeout=30)
            if done.is_set():
                return
    raise AssertionError("the load ended before the restarts did")


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_no_request_fails_while_the_replicas_restart_in_turn(
    balancer: support.Server, replicas: list[Replica], grpc_port: int, transport: str
) -> None:
    done = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        ask = partial(client, balancer) if transport == "http" else partial(grpc_client, grpc_port)
        clients = [pool.submit(ask, done) for _ in range(CLIENTS)]
        try:
            for replica in replicas:
                replica.wait_for_traffic()
                replica.life.close()
                time.sleep(0.5)
                replica.start()
                replica.wait_for_traffic()
        finally:
            done.set()
            for future in clients:
                future.result()


def test_a_sequence_stays_on_one_replica_and_sequences_spread(
    balancer: support.Server, replicas: list[Replica]
) -> None:
    for _ in range(5):
        for sequence in "ab":
            balancer.post(DEMO_ROUTE, DEMO_REQUEST, {"X-Sequence-Id": sequence}).checked()
        balancer.post(DEMO_ROUTE, DEMO_REQUEST, {"X-Sequence-Id": "a"}).checked()
    assert sorted(replica.answered() for replica in replicas) == [5, 10]
