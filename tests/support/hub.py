"""A stand-in for the Hugging Face hub on loopback, which fails to order."""

import contextlib
import hashlib
import json
import os
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

LFS_BYTES = 1000
PAGE_ENTRIES = 7
ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)")


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    # Only so many bytes are sent at first. The rest follow the event, or never.
    cut: int | None = None
    until: threading.Event | None = None


@dataclass
class Request:
    path: str
    headers: dict[str, str]  # With names in lower case.


Fault = Callable[[Answer], Answer]


def git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if len(data) >= LFS_BYTES else git_hash(data)


def _entry(path: str, data: bytes) -> dict[str, Any]:
    entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
    if len(data) < LFS_BYTES:
        return entry
    lfs = {"oid": checksum(data), "size": len(data), "pointerSize": 133}
    return entry | {"oid": git_hash(b"pointer" + data), "lfs": lfs}


class Hub:
    def __init__(self) -> None:
        self.url = ""
        self.requests: list[Request] = []
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, dict[str, str]] = {}
        self.faults: dict[str, list[Fault]] = {}
        self.closing = threading.Event()

    def add(self, model: str, files: dict[str, bytes], revision: str = "main") -> str:
        """Gives the commit."""
        commit = git_hash(repr([(path, checksum(data)) for path, data in files.items()]).encode())
        self.commits[commit] = files
        self.refs.setdefault(model, {}).update({revision: commit, commit: commit})
        return commit

    def fail(self, part_of_path: str, *faults: Fault) -> None:
        """Each fault changes the answer to one request, in turn."""
        self.faults[part_of_path] = list(faults)

    def downloads(self) -> list[str]:
        routes = (ROUTE.fullmatch(request.path) for request in self.requests)
        return [unquote(route[4]) for route in routes if route and route[2] == "resolve"]

    def variables(self, home: Path) -> dict[str, str]:
        """Overrides whatever could lead to another hub, cache, token or proxy."""
        inherited = (name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_")))
        own = {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "no_proxy": "*"}
        return dict.fromkeys(inherited, "") | own

    def answer(self, request: Request) -> Answer:
        self.requests.append(request)
        answer = self._sound_answer(request)
        for part, faults in self.faults.items():
            if part in request.path and faults:
                answer = faults.pop(0)(answer)
        return answer

    def _sound_answer(self, request: Request) -> Answer:
        url = urlsplit(request.path)
        route = ROUTE.fullmatch(url.path)
        if not route or route[1] not in self.refs:
            return Answer(404, headers={"X-Error-Code": "RepoNotFound"})
        model, kind, revision, path = map(unquote, route.groups())
        if not (commit := self.refs[model].get(revision)):
            return Answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]
        if kind == "revision":
            siblings = [{"rfilename": name} for name in files]
            return Answer(
                200, json.dumps({"id": model, "sha": commit, "siblings": siblings}).encode()
            )
        if kind == "tree":
            start = int(parse_qs(url.query).get("cursor", ["0"])[0])
            end = start + PAGE_ENTRIES
            page = [_entry(*file) for file in list(files.items())[start:end]]
            link = f'<{self.url}{url.path}?recursive=true&cursor={end}>; rel="next"'
            return Answer(
                200, json.dumps(page).encode(), {"Link": link} if end < len(files) else {}
            )
        headers = {"X-Repo-Commit": commit}
        if (data := files.get(path)) is None:
            return Answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{checksum(data)}"'
        if "range" not in request.headers:
            return Answer(200, data, headers)
        start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return Answer(206, data[start:], headers)


@contextlib.contextmanager
def running_hub(tls: ssl.SSLContext | None = None) -> Iterator[Hub]:
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = hub.answer(Request(self.path, headers))
            with contextlib.suppress(OSError):
                self.send_response(answer.status)
                for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(answer.body[: answer.cut])
                if answer.until and answer.until.wait(30):
                    self.wfile.write(answer.body[answer.cut :])

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        hub.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield hub
        finally:
            hub.closing.set()
            server.shutdown()
