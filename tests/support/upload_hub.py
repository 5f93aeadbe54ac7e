"""The part of the Hub that takes uploads: files go to LFS, and are then committed."""

import base64
import json

from .hub import Hub, _Handler

TOKEN = "hf_writer"


class UploadHub(Hub):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Uploads
        self.blobs, self.committed, self.created = {}, {}, []
        self.room = float("inf")
        """How many more files it takes before it refuses."""


class _Uploads(_Handler):
    def do_GET(self):
        if self.path != "/api/whoami-v2":
            return super().do_GET()
        is_known = self.headers["Authorization"] == f"Bearer {TOKEN}"
        return self._answer({"name": "me"}, 200 if is_known else 401)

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
            for entry in (json.loads(line)["value"] for line in body.splitlines()[1:]):
                content = (
                    hub.blobs[entry["oid"]]
                    if "oid" in entry
                    else base64.b64decode(entry["content"])
                )
                hub.committed[entry["path"]] = content
            return self._answer(
                {"commitUrl": f"{hub.url}/me/model/commit/0", "commitOid": "0" * 40}
            )
        asked = json.loads(body)
        if self.path == "/api/repos/create":
            hub.created.append(asked)
            return self._answer({"url": f"{hub.url}/{asked['organization']}/{asked['name']}"})
        for file in asked.get("files", ()):
            file |= {
                "uploadMode": "lfs" if file["path"].endswith(".gguf") else "regular",
                "shouldIgnore": False,
            }
        for blob in asked.get("objects", ()):
            if blob["oid"] not in hub.blobs:
                blob["actions"] = {"upload": {"href": f"{hub.url}/{blob['oid']}"}}
        return self._answer(asked)

    def _answer(self, document, status=200):
        text = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
