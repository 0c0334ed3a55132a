"""A Hub on loopback, where every repository has the same files at one commit."""

import hashlib
import json
from urllib.parse import urlsplit

from huggingface_hub import constants

from tests.support.receiver import Receiver


class FakeHub(Receiver):
    def __init__(self):
        super().__init__()
        self.commit, self.files = "a" * 40, {"config.json": b"{}"}
        self.deliver = None
        """Answers in its place when a file's content is asked for."""

    def stand_in(self, monkeypatch, cache):
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{self.port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        for name, value in [
            ("HF_HUB_OFFLINE", False),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
            ("HF_HUB_DISABLE_TELEMETRY", True),
        ]:
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setenv(name, str(value))

    def answer(self, handler, request):
        path = urlsplit(handler.path).path
        if "/resolve/" in path:
            self._file(
                handler, request, self.files[path.partition("/resolve/")[2].partition("/")[2]]
            )
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": _hash(content)}
                for name, content in self.files.items()
            ]
            self.send(handler, 200, json.dumps(tree).encode())
        elif "/revision/" in path:
            self.send(handler, 200, json.dumps({"id": "org/name", "sha": self.commit}).encode())
        else:
            self.send(handler, 404, b"")

    def _file(self, handler, request, content):
        if self.deliver and handler.command == "GET":
            self.deliver(handler, request)
            return
        handler.send_response(200)
        handler.send_header("x-repo-commit", self.commit)
        handler.send_header("etag", _hash(content))
        handler.send_header("content-length", str(len(content)))
        handler.end_headers()
        if handler.command == "GET":
            handler.wfile.write(content)


def _hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
