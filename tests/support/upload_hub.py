"""The part of the Hub that takes uploads: files go to LFS, and are then committed."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from .hub import Hub, _Handler, sha

TOKEN, READER, SCOPED = "hf_writer", "hf_reader", "hf_scoped"
_SCOPES = [
    {"entity": {"type": "user", "name": "me"}, "permissions": ["repo.content.read"]},
    {"entity": {"type": "org", "name": "team"}, "permissions": ["repo.write"]},
]
_ACCESS = {
    TOKEN: ({"role": "write"}, ("me", "team")),
    READER: ({"role": "read"}, ()),
    SCOPED: ({"role": "fineGrained", "fineGrained": {"scoped": _SCOPES}}, ("team",)),
}
"""token → how whoami describes it, and the owners that it may write for"""
_ORGS = [{"name": "team", "roleInOrg": "write"}, {"name": "club", "roleInOrg": "read"}]
_PATH = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve/[^/]+|[^/]+)/(.+))?")


@dataclass
class Repository:
    files: dict[str, bytes] = field(default_factory=dict)
    private: bool = False
    commits: int = 0

    @property
    def head(self):
        return sha(repr(self).encode())


class UploadHub(Hub):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Uploads
        self.blobs = {}
        self.targets = {}
        """id → Repository, for those that take uploads"""
        self.room = float("inf")
        """How many more files it takes before it refuses."""

    def publish(self, repo_id, files):
        self.targets[repo_id] = Repository(dict(files))
        return self.targets[repo_id]


def _sibling(name, data):
    lfs = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
    return {"rfilename": name, "size": len(data), "lfs": lfs if name.endswith(".gguf") else None}


class _Uploads(_Handler):
    def do_GET(self):
        if self.path == "/api/whoami-v2":
            token = self._access()[0]
            account = {"name": "me", "orgs": _ORGS, "auth": {"accessToken": token}}
            return self._answer(account, 200 if token else 401)
        repo_id, action, name = self._route()
        if (target := self.server.targets.get(repo_id)) is None:
            return super().do_GET()
        if action == "auth-check":
            return self._answer({}, 200 if self._may_write(repo_id) else 403)
        if action:
            headers = {"X-Repo-Commit": target.head, "ETag": f'"{sha(target.files[name])}"'}
            return self._send(200, target.files[name], headers)
        siblings = [_sibling(*file) for file in target.files.items()]
        return self._answer(
            {"id": repo_id, "sha": target.head, "private": target.private, "siblings": siblings}
        )

    do_HEAD = do_GET

    def do_PUT(self):
        data, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        hub.room -= 1
        if hub.room >= 0:
            assert self.path[1:] not in hub.blobs, "sent twice"
            hub.blobs[self.path[1:]] = data
        self._answer({}, 200 if hub.room >= 0 else 400)

    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if "/commit/" in self.path:
            return self._commit(self._route()[0], *map(json.loads, body.splitlines()))
        asked = json.loads(body)
        if self.path == "/api/repos/create":
            if not self._may_write(repo_id := f"{asked['organization']}/{asked['name']}"):
                return self._answer({}, 403)
            status = 409 if repo_id in hub.targets else 200
            hub.targets.setdefault(repo_id, Repository(private="visibility" in asked))
            return self._answer({"url": f"{hub.url}/{repo_id}"}, status)
        for file in asked.get("files", ()):
            file |= {
                "uploadMode": "lfs" if file["path"].endswith(".gguf") else "regular",
                "shouldIgnore": False,
            }
        for blob in asked.get("objects", ()):
            if blob["oid"] not in hub.blobs:
                blob["actions"] = {"upload": {"href": f"{hub.url}/{blob['oid']}"}}
        return self._answer(asked)

    def _commit(self, repo_id, header, *changes):
        hub, target = self.server, self.server.targets[repo_id]
        if not self._may_write(repo_id):
            return self._answer({}, 403)
        if header["value"].get("parentCommit", target.head) != target.head:
            return self._answer({}, 412)
        for kind, entry in ((change["key"], change["value"]) for change in changes):
            if kind == "deletedFile":
                del target.files[entry["path"]]
            elif kind == "lfsFile":
                target.files[entry["path"]] = hub.blobs[entry["oid"]]
            else:
                target.files[entry["path"]] = base64.b64decode(entry["content"])
        target.commits += 1
        url = f"{hub.url}/{repo_id}/commit/{target.head}"
        return self._answer({"commitUrl": url, "commitOid": target.head})

    def _route(self):
        found = _PATH.fullmatch(unquote(urlsplit(self.path).path))
        return found.groups() if found else (None, None, None)

    def _access(self):
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        return _ACCESS.get(token, (None, ()))

    def _may_write(self, repo_id):
        return repo_id.partition("/")[0] in self._access()[1]

    def _answer(self, document, status=200):
        text = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
