"""Frames, limits, access, time and stopping."""

import contextlib
import gzip
import json
import signal
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import h2.exceptions
import h2.settings
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hyperframe import frame
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests import support
from tests.integration.fuzz.test_short_of_memory import PROGRAM, shortages
from tests.support import rpc
from tests.support import serving as s

GOOD = rpc.framed(rpc.row("double", 1))
GZIP = [("grpc-encoding", "gzip")]


def code_of(call: Any, *arguments: Any, **options: Any) -> str:
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return str(error.code().name)
    return "OK"


def doubled(outcome: rpc.Outcome) -> list[float]:
    assert outcome.code == "OK"
    data = gzip.decompress(outcome.data[5:]) if outcome.data[0] else outcome.data[5:]
    return rpc.floats(service_pb2.ModelInferResponse.FromString(data))


def call_once(port: int, data: bytes, method: str) -> Any:
    with contextlib.closing(rpc.Wire(port)) as wire:
        return wire.call(data, method, GZIP)


def cancellations(served: rpc.Served, model: str) -> float:
    labels = 'reason="CANCELED"', f'model="{model}"'
    return s.metric(served.http, "nv_inference_request_failure", *labels)


def until_nothing_is_held(served: rpc.Served) -> None:
    s.until(lambda: s.metric(served.http, "tensord_in_flight_bytes") == 0)


def test_bad_calls_get_their_status_and_harm_no_other(served: rpc.Served, wire: rpc.Wire) -> None:
    bystander = wire.open()
    wire.send(bystander, GOOD[:9], end=False)
    packed = gzip.compress(GOOD[5:])
    cases: list[tuple[bytes, list[tuple[str, str]], str]] = [
        (GOOD, [(":path", "/no.Such/Method")], "UNIMPLEMENTED"),
        (b"", [], "UNIMPLEMENTED"),
        (GOOD * 2, [], "UNIMPLEMENTED"),
        (GOOD, [("grpc-encoding", "snappy")], "UNIMPLEMENTED"),
        (GOOD[:-1], [], "INTERNAL"),
        (GOOD[:3], [], "INTERNAL"),
        (GOOD, [("grpc-timeout", "soon")], "INTERNAL"),
        (rpc.framed(b"\x0a\x7f"), [], "INTERNAL"),
        (rpc.framed(b"\x0a\x06double\x2a\x02\x0a\x7f"), [], "INTERNAL"),
        (rpc.framed(packed, 1), [], "INTERNAL"),
        (rpc.framed(packed, 2), GZIP, "INTERNAL"),
        (rpc.framed(packed[:-4], 1), GZIP, "INTERNAL"),
        (rpc.framed(b"", 1), GZIP, "INTERNAL"),
        (b"\0\xff\xff\xff\xff", [], "RESOURCE_EXHAUSTED"),
        (rpc.framed(b"\x78\x00" * 20_000), [], "RESOURCE_EXHAUSTED"),
        (GOOD, [("padding", "a" * 17_000)], "RESOURCE_EXHAUSTED"),
        (GOOD, [("grpc-timeout", "1n")], "OK DEADLINE_EXCEEDED"),
    ]
    for data, headers, codes in cases:
        outcome = wire.call(data, extra=headers)
        assert outcome.headers[":status"] == "200" and outcome.code in codes.split(), outcome
        assert "gzip" in outcome.headers["grpc-accept-encoding"]
    bomb = rpc.framed(gzip.compress(bytes(1 << 20)), 1)
    assert wire.call(bomb, "ServerLive", GZIP).code == "RESOURCE_EXHAUSTED"
    assert wire.call(GOOD, extra=[("content-type", "text/plain")]).headers[":status"] == "415"
    assert wire.call(GOOD, extra=[(":method", "PUT")]).headers[":status"] == "405"

    wire.send(bystander, GOOD[9:], piece=1)
    assert doubled(wire.wait(bystander)) == [2]
    outcome = wire.call(rpc.framed(packed, 1), extra=GZIP)
    assert outcome.data[0] == 1 and doubled(outcome) == [2]
    assert doubled(wire.call(GOOD, extra=GZIP)) == [2]
    until_nothing_is_held(served)


def test_floods_lose_only_their_own_connection(served: rpc.Served, wire: rpc.Wire) -> None:
    block = b"\x83\x86\x84\x01\x01a"  # POST, http, / and an authority.
    resets = b"".join(
        frame.HeadersFrame(stream, block, flags=["END_HEADERS"]).serialize()
        + frame.RstStreamFrame(stream, error_code=8).serialize()
        for stream in range(1, 30_000, 2)
    )
    continuations = frame.HeadersFrame(1, block).serialize()
    continuations += frame.ContinuationFrame(1, b"").serialize() * 20
    for flood in resets, continuations, frame.DataFrame(99, b"a").serialize():
        with contextlib.closing(rpc.Wire(served.port)) as other:
            with contextlib.suppress(ConnectionError):
                other.socket.sendall(flood)
            other.await_close()
    assert doubled(wire.call(GOOD)) == [2]
    assert wire.h2.remote_settings.max_concurrent_streams == 256


@pytest.mark.concurrency
def test_calls_that_are_cut_at_random_leave_nothing(
    served: rpc.Served, rng: np.random.Generator
) -> None:
    large = rpc.infer_request("free", x=np.ones([2, 20_000], "f4")).SerializeToString()
    messages = [GOOD, rpc.framed(large), rpc.framed(gzip.compress(large), 1), rpc.framed(b"")]
    paths = [rpc.TRITON + name for name in ("ModelInfer", "ModelStreamInfer", "ModelConfig")]
    paths.append("/grpc.health.v1.Health/Watch")
    for _ in range(12):
        with contextlib.closing(rpc.Wire(served.port)) as wire:
            assert doubled(wire.call(GOOD)) == [2]
            window = int(rng.choice([0, 3, 1000, 1 << 20]))
            wire.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
            for _ in range(20):
                timeout = ("grpc-timeout", str(rng.choice(["300u", "2m", "1H"])))
                stream = wire.open(extra=[(":path", str(rng.choice(paths))), timeout, *GZIP])
                picks = rng.integers(0, len(messages), rng.choice([1, 1, 4]))
                data = b"".join(messages[pick] for pick in picks)
                data = data[: rng.integers(len(data))] if rng.random() < 0.2 else data
                with contextlib.suppress(h2.exceptions.StreamClosedError):
                    wire.send(stream, data, end=rng.random() < 0.8)
                    if rng.random() < 0.3:
                        wire.wait(wire.open("NoSuchMethod"))
                    if rng.random() < 0.4:
                        wire.h2.reset_stream(stream)
    until_nothing_is_held(served)


def test_a_stream_that_is_not_read_is_not_fed(served: rpc.Served, wire: rpc.Wire) -> None:
    message = rpc.framed(rpc.infer_request("free", x=np.ones([2, 1000], "f4")))
    assert doubled(wire.call(GOOD)) == [2]
    wire.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
    stream, count = wire.open("ModelStreamInfer"), 0
    for _ in range(8):
        while wire.h2.local_flow_control_window(stream) >= len(message):
            wire.h2.send_data(stream, message)
            count += 1
        wire.wait(wire.open("NoSuchMethod"))  # A round trip, which brings any new window.
    assert 256 < count <= 256 + (1 << 20) // len(message) + 1
    wire.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 1 << 20})
    wire.h2.end_stream(stream)
    outcome = wire.wait(stream)
    assert outcome.code == "OK" and outcome.data.count(message[-8000:]) == count
    until_nothing_is_held(served)


def test_large_messages_wait_for_the_budget(echoes: Path) -> None:
    x = np.arange(1 << 20, dtype="f4").reshape(2, -1)
    with rpc.serve(echoes / "free", "--max-in-flight", "20M") as served:
        calls = [served.triton.ModelInfer.future(rpc.infer_request("free", x=x)) for _ in range(12)]
        assert all(call.result().raw_output_contents == [x.tobytes()] for call in calls)
        too_large = rpc.infer_request("free", x=np.tile(x, 6))
        assert code_of(served.triton.ModelInfer, too_large) == "RESOURCE_EXHAUSTED"
        until_nothing_is_held(served)


def test_slow_and_idle_clients_are_dropped(small_models: Path) -> None:
    limits = ("--request-timeout", "0.2", "--idle-timeout", "0.3")
    with rpc.serve(small_models, *limits) as served, contextlib.ExitStack() as stack:
        slow, deaf = (stack.enter_context(contextlib.closing(rpc.Wire(served.port))) for _ in "ab")
        deaf.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
        unread, unfinished = deaf.open(), slow.open()
        deaf.send(unread, GOOD)
        slow.send(unfinished, GOOD[:-1], end=False)
        assert slow.wait(unfinished).code == "DEADLINE_EXCEEDED"
        assert deaf.wait(unread).reset == 8
        until_nothing_is_held(served)
        s.until(lambda: s.metric(served.http, "tensord_grpc_connections") == 0)


@pytest.mark.concurrency
def test_deadlines_and_cancellation_stop_the_work(small_models: Path) -> None:
    endless = rpc.row("spin", 2e9)
    with rpc.serve(small_models, "--workers", 1, "--max-loop-iterations", 2**31) as served:
        running = served.triton.ModelInfer.future(endless)
        s.until(lambda: s.metric(served.http, "tensord_in_flight_bytes") > 0)
        s.until_waiting(served.http, 0)
        waiting = served.triton.ModelInfer.future(rpc.row("double", 1))
        s.until_waiting(served.http, 1)
        waiting.cancel()
        s.until(lambda: cancellations(served, "double") == 1)
        running.cancel()
        s.until(lambda: cancellations(served, "spin") == 1)
        with contextlib.closing(rpc.Wire(served.port)) as wire:  # It has no clock of its own.
            outcome = wire.call(rpc.framed(endless), extra=[("grpc-timeout", "100m")])
            assert outcome.code == "DEADLINE_EXCEEDED"
            assert doubled(wire.call(GOOD)) == [2]
            wire.send(wire.open(), rpc.framed(endless))
            s.until(lambda: s.metric(served.http, "tensord_in_flight_bytes") > 0)
        s.until(lambda: cancellations(served, "spin") == 3)
        assert s.metric(served.http, "nv_inference_exec_count", 'model="double"') == 1
        until_nothing_is_held(served)


def test_any_allocation_may_fail(small_models: Path, tmp_path: Path) -> None:
    faults = np.memmap(tmp_path / "faults", np.int64, "w+", shape=3)
    env = {"TENSORD_FAULTS": str(faults.filename)}
    config = rpc.framed(service_pb2.ModelConfigRequest(name="double"))
    packed = rpc.framed(gzip.compress(GOOD[5:]), 1)
    calls = [(GOOD, "ModelInfer"), (packed * 2, "ModelStreamInfer"), (config, "ModelConfig")]
    with rpc.serve(small_models, env=env, program=[PROGRAM]) as served:
        for data, method in calls:
            codes = []
            for outcome in shortages(faults, partial(call_once, served.port, data, method)):
                codes.append(outcome and outcome.headers and outcome.code)
                if codes[-1] == "OK" and method == "ModelInfer":
                    assert doubled(outcome) == [2]
            assert {code for code in codes if code} == {"OK", "UNAVAILABLE"}
        until_nothing_is_held(served)


def test_unread_replies_count_against_the_budget(small_models: Path) -> None:
    path = [(":path", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")]
    with (
        rpc.serve(small_models, "--max-in-flight", "100K") as served,
        contextlib.closing(rpc.Wire(served.port)) as wire,
    ):
        wire.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
        for _ in range(20):
            wire.send(last := wire.open(extra=path), rpc.framed(b"\x1a\x0finference.proto") * 50)
        assert wire.wait(last).code == "UNAVAILABLE"
        wire.close()
        until_nothing_is_held(served)


def test_keys_metrics_and_the_access_log(small_models: Path) -> None:
    key = [("authorization", "Bearer sesame")]
    flags = ("--api-keys", "sesame", "--access-log", "--log-format", "json")
    with rpc.serve(small_models, *flags) as served:
        infer, request = served.triton.ModelInfer, rpc.row("double", 1)
        request.id = "mine"
        assert code_of(infer, request) == "UNAUTHENTICATED"
        assert (
            code_of(infer, request, metadata=[("authorization", "Bearer s")]) == "UNAUTHENTICATED"
        )
        assert code_of(infer, request, metadata=key) == "OK"
        assert code_of(list, served.triton.ModelStreamInfer(iter([request]))) == "UNAUTHENTICATED"
        check = health_pb2_grpc.HealthStub(served.channel).Check
        assert code_of(check, health_pb2.HealthCheckRequest()) == "OK"
        assert code_of(check, health_pb2.HealthCheckRequest(service="double")) == "NOT_FOUND"
        load = service_pb2.RepositoryModelLoadRequest(model_name="double")
        assert code_of(served.triton.RepositoryModelLoad, load, metadata=key) == "PERMISSION_DENIED"

        metrics = served.http.get("/metrics", {"Authorization": "Bearer sesame"}).body.decode()
        assert 'tensord_grpc_calls_total{code="UNAUTHENTICATED"} 3\n' in metrics
        assert 'tensord_grpc_calls_total{code="OK"} 2\n' in metrics
        s.until(lambda: "RepositoryModelLoad" in served.http.log)
        lines = [json.loads(line) for line in served.http.log.splitlines()]
        calls = [line for line in lines if line.get("path") == rpc.TRITON + "ModelInfer"]
        assert [call["status"] for call in calls] == [401, 401, 200]
        assert calls[2]["id"] == "mine" and calls[2]["infer_ms"] >= 0 and calls[2]["bytes_out"]


def test_tls_and_a_new_certificate(echoes: Path, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"

    def renew() -> Any:
        making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t"
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run([*making.split(), *names], check=True, capture_output=True)
        return grpc.ssl_channel_credentials(certificate.read_bytes())

    def ask(trust: Any) -> None:
        x = np.arange(1 << 20, dtype="f4").reshape(2, -1)
        with grpc.secure_channel(address, trust, rpc.OPTIONS) as channel:
            infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
            response = infer(rpc.infer_request("free", x=x), timeout=30, wait_for_ready=True)
        assert response.raw_output_contents == [x.tobytes()]

    trust, log = renew(), tmp_path / "log"
    flags = ["--port=0", "--grpc-port=0", "--tls-cert", certificate, "--tls-key", key]
    with log.open("w") as output:
        process = subprocess.Popen(
            [support.BINARY, "serve", echoes / "free", *flags], stderr=output
        )
    try:
        s.until(lambda: "ready at" in log.read_text())
        address = log.read_text().split("gRPC is on ")[1].split()[0]
        ask(trust)
        with grpc.insecure_channel(address, rpc.OPTIONS) as plain:
            assert code_of(plain.unary_unary(rpc.TRITON + "ServerLive"), b"") == "UNAVAILABLE"
        trust = renew()
        process.send_signal(signal.SIGHUP)
        s.until(lambda: "reloaded the TLS certificate" in log.read_text())
        ask(trust)
    finally:
        process.terminate()
        assert process.wait(30) == 0, log.read_text()


def test_it_is_off_unless_asked_for(serve: support.Serve, small_models: Path) -> None:
    server = serve(small_models)
    assert "gRPC" not in server.log and b"grpc" not in server.get("/metrics").body
    assert "with --grpc-port" in support.refusal(small_models, "--grpc-port", server.port)


def test_calls_wait_for_the_first_load(tmp_path: Path) -> None:
    weights = [np.ones([1024, 1024], "f4")] * 2
    s.put(
        tmp_path,
        {f"{name}.tflite": s.dense(weights) for name in "abc"} | {"double.tflite": s.times(2)},
    )
    with rpc.serve(tmp_path, wait_for="/v2/health/live") as served:
        assert rpc.floats(served.triton.ModelInfer(rpc.row("double", 1), timeout=30)) == [2]


def test_stopping_finishes_calls_and_then_ends_streams(small_models: Path) -> None:
    with rpc.serve(small_models, "--grace-period", "0.5") as served:
        watch = health_pb2_grpc.HealthStub(served.channel).Watch(health_pb2.HealthCheckRequest())
        next(watch)
        may_send, may_end = threading.Event(), threading.Event()

        def requests() -> Any:
            yield rpc.row("double", 1)
            may_send.wait(30)
            yield rpc.row("double", 2)
            may_end.wait(30)

        replies = served.triton.ModelStreamInfer(requests())
        assert rpc.floats(next(replies).infer_response) == [2]
        served.http.process.terminate()
        assert code_of(list, watch) == "UNAVAILABLE"
        may_send.set()
        assert rpc.floats(next(replies).infer_response) == [4]
        with pytest.raises(grpc.RpcError, match="the server is stopping"):
            next(replies)
        may_end.set()
        assert served.http.process.wait(30) == 0


@pytest.mark.concurrency
def test_a_rolling_restart_loses_no_call(small_models: Path) -> None:
    """The client balances by itself. It retries only what a GOAWAY says was never begun."""
    done = threading.Event()

    def load(first: int) -> None:
        for value in range(first, first + 200_000):
            assert rpc.floats(infer(rpc.row("double", value), timeout=30)) == [2 * value]
            if done.is_set():
                return
        raise AssertionError("the load ended before the restarts did")

    def start(index: int) -> rpc.Served:
        return lives[index].enter_context(rpc.serve(small_models, grpc_port=ports[index]))

    def await_traffic(replica: rpc.Served) -> None:
        s.until(lambda: s.metric(replica.http, "nv_inference_request_success") >= 100)

    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(support.reserved_port()) for _ in range(2)]
        lives = [stack.enter_context(contextlib.ExitStack()) for _ in ports]
        replicas = [start(0), start(1)]
        options = [("grpc.lb_policy_name", "round_robin"), *rpc.OPTIONS]
        options += [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        target = "ipv4:" + ",".join(replica.address for replica in replicas)
        channel = stack.enter_context(grpc.insecure_channel(target, options))
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        pool = stack.enter_context(ThreadPoolExecutor(8))
        clients = [pool.submit(load, 1000 * i) for i in range(8)]
        try:
            for index in 0, 1, 0, 1:
                for replica in replicas:
                    await_traffic(replica)
                lives[index].close()
                replicas[index] = start(index)
            await_traffic(replicas[1])
        finally:
            done.set()
            for client in clients:
                client.result()


def test_calls_on_their_way_are_taken_after_the_warning(small_models: Path) -> None:
    def frames() -> Any:
        reader = wire.socket.makefile("rb")
        while header := reader.read(9):
            found, size = frame.Frame.parse_frame_header(memoryview(header))
            found.parse_body(memoryview(reader.read(size)))
            yield found

    with rpc.serve(small_models) as served, contextlib.closing(rpc.Wire(served.port)) as wire:
        assert doubled(wire.call(GOOD)) == [2]
        served.http.process.terminate()
        arriving = frames()
        warning = {type(f): f for f in (next(arriving), next(arriving))}
        assert warning[frame.GoAwayFrame].last_stream_id == 2**31 - 1
        wire.send(late := wire.open(), GOOD)
        ping = warning[frame.PingFrame].opaque_data
        wire.socket.sendall(frame.PingFrame(0, ping, flags=["ACK"]).serialize())
        rest = {type(f): f for f in arriving}
        assert rest[frame.GoAwayFrame].last_stream_id == late
        assert rest[frame.DataFrame].data.endswith(struct.pack("f", 2))
        wire.close()
        assert served.http.process.wait(30) == 0
