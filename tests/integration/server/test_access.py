"""Keys, origins and TLS."""

import http.client
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support import BINARY, refusal
from tests.support import serving as s
from tests.support.server import Serve, reserved_port


def test_keys_guard_all_but_health_and_the_static_pages(serve: Serve, tmp_path: Path) -> None:
    s.put(tmp_path, {"keys": "\ufeff# team\r\n first \r\n\r\nsecond"})
    server = serve("--api-key-file", tmp_path / "keys", env={"TENSORD_API_KEYS": "third, fourth"})
    for header in "Bearer first", "bearer  second", "Bearer third", "Bearer fourth":
        assert server.get("/v2", {"Authorization": header}).status == 200
    for header in "Bearer firs", "Bearer firstfirst", "Bearer", "Basic first", "Bearer # team":
        assert server.get("/v2", {"Authorization": header}).status == 401
    for path in "/metrics", "/v2/models/digits", "/v2/models/digits/ready", "/v2/models/x", "/x":
        reply = server.get(path)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert server.post("/v2/models/digits/infer", bytes(5_000_000)).status == 401
    for path in "/v2/health/live", "/v2/health/ready", "/ui", "/openapi.json":
        assert server.get(path).status == 200
    assert "first" not in server.log


def test_a_key_file_with_no_key_does_not_leave_the_server_open(tmp_path: Path) -> None:
    s.put(tmp_path, {"m.tflite": s.times(2), "keys": "# none yet\n"})
    assert "has no key" in refusal(tmp_path, "--api-key-file", str(tmp_path / "keys"))


def test_pages_from_other_origins_need_permission(serve: Serve) -> None:
    server = serve("--allow-origin", "https://a.example/, https://b.example", "--api-keys", "k")
    key = {"Authorization": "Bearer k"}
    assert server.get("/v2", key | {"Origin": server.url}).status == 200
    for origin in "https://a.example.org", "http://a.example", "null":
        reply = server.get("/v2", key | {"Origin": origin})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)
    renamed = {"Origin": "http://127.0.0.1.example", "Host": "127.0.0.1.example"}
    assert server.get("/v2", key | renamed).status == 403

    allowed = {"Origin": "https://a.example"}
    asking = allowed | {"Access-Control-Request-Headers": "authorization"}
    preflight = server.request("OPTIONS", "/v2/models/digits/infer", None, asking)
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    for reply in preflight, server.get("/v2", key | allowed), server.get("/v2", allowed):
        assert reply.headers["Access-Control-Allow-Origin"] == "https://a.example"


def test_sighup_reloads_the_keys_unless_they_are_bad(serve: Serve, tmp_path: Path) -> None:
    server = serve("--api-key-file", s.put(tmp_path, {"keys": "old"}) / "keys", "--api-keys", "k")
    for text, logged in ("new", "reloaded the API keys"), ("\n", "keeping the old API keys"):
        s.put(tmp_path, {"keys": text})
        server.process.send_signal(signal.SIGHUP)
        s.until(lambda: logged in server.log)  # noqa: B023
        replies = [server.get("/v2", {"Authorization": f"Bearer {k}"}) for k in ("old", "new", "k")]
        assert [reply.status for reply in replies] == [401, 200, 200]


def make_certificate(folder: Path) -> tuple[Path, Path]:
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), *names], check=True, capture_output=True)
    return key, certificate


def test_sighup_reloads_the_certificate_unless_it_is_bad(tmp_path: Path) -> None:
    key, certificate = make_certificate(tmp_path)
    old_key, old = key.read_bytes(), ssl.create_default_context(cafile=certificate)
    with reserved_port() as port:
        flags = ["--port", str(port), "--tls-cert", certificate, "--tls-key", key]
        command = [BINARY, "serve", *flags, "--request-timeout", "0.5"]

        def connect(trust: ssl.SSLContext) -> http.client.HTTPSConnection:
            client = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=trust)
            client.connect()
            return client

        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("ready at" in line for line in process.stderr)
                clients = [connect(old)]
                make_certificate(tmp_path)
                for logged in "reloaded the TLS certificate", "keeping the old TLS certificate":
                    process.send_signal(signal.SIGHUP)
                    assert logged in next(line for line in process.stderr if "TLS" in line)
                    clients.append(connect(ssl.create_default_context(cafile=certificate)))
                    key.write_bytes(old_key)
                for client in clients:
                    client.request("GET", "/v2")
                    assert b"tensord" in client.getresponse().read()
                clients[0].request("POST", "/v2/models/digits/infer", b"{", {"Content-Length": "9"})
                assert clients[0].getresponse().status == 408
                for client in clients:
                    client.close()
            finally:
                process.terminate()
            assert process.wait(60) == 0, process.stderr.read()


def expect_one_reply_to_each_long_head(port: int, trust: ssl.SSLContext) -> None:
    content = s.body(1, padding=5000)
    for size in *range(31_000, 33_000, 41), 100_000:
        head = s.head("double/infer", len(content), f"X-Long: {'b' * size}", "Connection: close")
        plain = socket.create_connection(("127.0.0.1", port), 60)
        with trust.wrap_socket(plain, server_hostname="127.0.0.1") as client:
            client.sendall(head + content)
            text = b"".join(iter(client.recv, b""))
        assert text.count(b"HTTP/1.1 ") == 1, size
        assert text[9:12] in [b"200"] * (size < 31_744) + [b"431"] * (size > 31_000), size


def test_tls(tmp_path: Path) -> None:
    key, certificate = make_certificate(tmp_path)
    s.put(tmp_path, {"double.tflite": s.times(2)})
    swapped = ["--tls-cert", str(key), "--tls-key", str(certificate)]
    assert "cannot serve TLS" in refusal(tmp_path, *swapped)

    trust = ssl.create_default_context(cafile=certificate)
    with reserved_port() as port:
        flags = ["--port", str(port), "--tls-cert", certificate]
        command = [BINARY, "serve", tmp_path, *flags, "--tls-key", key]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any(f"ready at https://127.0.0.1:{port}" in line for line in process.stderr)
                client = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=trust)
                for padding in 0, 300_000:
                    client.request("POST", "/v2/models/double/infer", s.body(21, padding=padding))
                    assert b'"data":[42' in client.getresponse().read()
                expect_one_reply_to_each_long_head(port, trust)
                plain = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
                plain.request("GET", "/v2")
                with pytest.raises((OSError, http.client.HTTPException)):
                    plain.getresponse()
                subprocess.run([BINARY, "health", *flags], check=True)
            finally:
                process.terminate()
            assert process.wait(60) == 0, process.stderr.read()


def test_a_target_in_absolute_form_names_the_host(serve: Serve) -> None:
    server = serve()
    expected = server.metadata("digits")
    for start in server.url, "HTTPS://[::1]:1":
        assert server.get(f"{start}/v2/models/digits?x=/y").json() == expected
    assert server.get(server.url).json() == server.get("/").json()
    assert server.get("http://user@localhost/v2", {"Host": "localhost"}).status == 400
    own_page = {"Origin": "http://localhost", "Host": "localhost"}
    assert server.get("http://localhost/v2", own_page).status == 200
    assert server.get("http://example.test/v2", own_page).status == 403
