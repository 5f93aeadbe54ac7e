"""The stand-in for the Hub, with weights on a second server that misbehaves as a CDN may."""

import itertools
import re
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from . import hub as stand_in


class Cdn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _CdnHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.fault_headers = itertools.repeat(None), {"Retry-After": 0}
        """For each request in turn: one of the Hub's faults, "whole", "expire", or None."""
        self.files, self.requests, self._numbers = {}, [], itertools.count()

    def link(self, file):
        self.files[path := f"/{next(self._numbers)}"] = file
        return self.url + path


@contextmanager
def redirected(hub):
    with stand_in.serving(Cdn) as cdn:

        class Redirecting(hub.RequestHandlerClass):
            def _send_file(self, repo_id, file, commit):
                is_large = file.suffix in (".safetensors", ".bin", ".gguf")
                if not is_large or (self.command == "HEAD" and not hub.redirects_head):
                    return super()._send_file(repo_id, file, commit)
                hub.weight_requests.append((self.path, self.headers["Authorization"]))
                headers = {
                    "Location": cdn.link(file),
                    "X-Repo-Commit": commit,
                    "X-Linked-ETag": f'"{stand_in.sha(file.read_bytes())}"',
                    "X-Linked-Size": file.stat().st_size,
                }
                return self._send(302, b"", headers)

        hub.RequestHandlerClass, hub.weight_requests, hub.cdn = Redirecting, [], cdn
        hub.redirects_head = True
        yield


class _CdnHandler(stand_in.Answering):
    def do_GET(self):
        self.fault = next(self.server.faults, None)
        self.server.requests.append(self.headers)
        if self.fault == "expire":
            self.server.files.clear()
        if not (file := self.server.files.get(self.path)):
            return self._send(403, b"Expired", {})
        data = file.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not wanted or self.fault == "whole":
            return self._send(200, data, {})
        headers = {"Content-Range": f"bytes {wanted[1]}-{wanted[2]}/{len(data)}"}
        return self._send(206, data[int(wanted[1]) : int(wanted[2]) + 1], headers)
