"""A stand-in for the Hub on loopback, serving folders as repositories."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")
_FILE = re.compile(r"/((?:datasets/)?[^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}
        """id → revision → folder. A dataset's id begins with "datasets/"."""
        self.tokens = {}
        """id → the token that opens it, for those that are gated"""
        self.downloads, self.ranges = [], []
        self.etag = sha
        """Names a file's bytes. The real Hub gives the SHA-256 of a large one."""
        self.faults = defaultdict(lambda: iter(()))
        """kind of request → its faults in turn: a status, "drop", "cut", "short" or "html"."""
        self.fault_headers = {}
        self.url = f"http://127.0.0.1:{self.server_port}"


@contextmanager
def serving(server=Hub):
    with server() as hub:
        thread = threading.Thread(target=hub.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
            thread.join()


def sha(data):
    return hashlib.sha1(data).hexdigest()


class Answering(BaseHTTPRequestHandler):
    fault = None

    def _send(self, status, body, headers):
        if self.fault == "drop":
            return
        if self.fault == "html":
            status, body, headers = 200, b"<html>Sign in</html>", {"Content-Type": "text/html"}
        elif isinstance(self.fault, int):
            status, body, headers = self.fault, b"Not now", self.server.fault_headers
        sent = body[: len(body) // 2] if self.fault in ("cut", "short") else body
        length = len(sent if self.fault == "short" else body)
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(sent)

    def log_message(self, *arguments):
        pass


class _Handler(Answering):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        match = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not match or match[1] not in self.server.repositories:
            return self._send(401, b"", {"X-Error-Code": "RepoNotFound"})
        repo_id, kind, revision = match.groups()[:3]
        request = "tree" if kind == "tree" else "commit"
        if kind == "resolve":
            is_range = re.fullmatch(r"bytes=\d+-\d+", self.headers["Range"] or "")
            request = "head" if self.command == "HEAD" else "range" if is_range else "download"
        self.fault = next(self.server.faults[request], None)
        folders = self.server.repositories[repo_id]
        commits = {name: sha(bytes(folder)) for name, folder in folders.items()}
        name = next((n for n in folders if (revision or "main") in (n, commits[n])), None)
        if name is None:
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve":
            return self._send_file(repo_id, folders[name] / match[4], commits[name])
        answer = {"id": repo_id, "sha": commits[name]}
        if kind == "tree":
            answer = [
                {
                    "type": "file",
                    "path": str(file.relative_to(folders[name])),
                    "size": file.stat().st_size,
                    "oid": sha(file.read_bytes()),
                }
                for file in folders[name].rglob("*.*")
            ]
        return self._send(200, json.dumps(answer).encode(), {})

    do_HEAD = do_GET

    def _send_file(self, repo_id, file, commit):
        token = self.server.tokens.get(repo_id)
        if token and self.headers["Authorization"] != f"Bearer {token}":
            return self._send(401, b"", {"X-Error-Code": "GatedRepo"})
        if not file.is_file():
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = file.read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{self.server.etag(data)}"'}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            self.server.ranges.append(range(int(wanted[1]), int(wanted[2]) + 1))
            return self._send(206, data[int(wanted[1]) : int(wanted[2]) + 1], headers)
        if self.command == "GET":
            self.server.downloads.append(file.name)
        return self._send(200, data, headers)


@contextmanager
def as_the_hub(monkeypatch, home, server=Hub):
    """Serve, and point huggingface_hub at the server, in this process and in its children."""
    from huggingface_hub import constants

    from glmtool.storage.hub import retries

    with serving(server) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(home))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        hub.waits = []
        monkeypatch.setattr(retries, "_pause", lambda seconds, _: hub.waits.append(seconds))
        yield hub
