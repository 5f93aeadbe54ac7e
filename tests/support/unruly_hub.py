"""The stand-in for the Hub, with weights on a second server that misbehaves as a CDN may."""

import itertools
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import hub as stand_in


class Cdn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _CdnHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = itertools.repeat(None)
        """For each request in turn: a status, "drop", "cut", "short", "whole", or None."""
        self.files, self.requests = {}, []

    def link(self, file):
        self.files[f"/{len(self.files)}"] = file
        return f"{self.url}/{len(self.files) - 1}"


@contextmanager
def redirected(hub):
    with stand_in.serving(Cdn) as cdn:

        class Redirecting(hub.RequestHandlerClass):
            def _send_file(self, repo_id, file, commit):
                if self.command == "HEAD" or file.suffix not in (".safetensors", ".bin", ".gguf"):
                    return super()._send_file(repo_id, file, commit)
                hub.weight_requests.append((self.path, self.headers["Authorization"]))
                return self._send(302, b"", {"Location": cdn.link(file)})

        hub.RequestHandlerClass, hub.weight_requests, hub.cdn = Redirecting, [], cdn
        yield


class _CdnHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        data, fault = (
            Path(self.server.files[self.path]).read_bytes(),
            next(self.server.faults, None),
        )
        self.server.requests.append(self.headers)
        if fault == "drop":
            return
        status, headers = 200, {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if isinstance(fault, int):
            status, data, headers = fault, b"Slow down", {"Retry-After": 0}
        elif wanted and fault != "whole":
            status, headers = 206, {"Content-Range": f"bytes {wanted[1]}-{wanted[2]}/{len(data)}"}
            data = data[int(wanted[1]) : int(wanted[2]) + 1]
        sent = data[: len(data) // 2] if fault in ("cut", "short") else data
        self.send_response(status)
        for name, value in {
            "Content-Length": len(sent if fault == "short" else data),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *arguments):
        pass
