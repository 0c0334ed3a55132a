"""A real HTTP server on loopback that records what it is sent."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    headers: dict[str, str]
    """With lower-case names."""
    body: bytes

    def json(self):
        return json.loads(self.body)


class Receiver:
    """`with Receiver() as receiver`. While it is down, its port refuses connections."""

    def __init__(self, status=200, up=True):
        self.status, self.reply, self.reply_headers = status, b"ok", {}
        self.requests: list[Request] = []
        self.port, self._server = 0, None
        self._reserve()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        if up:
            self.up()

    def answer(self, handler, request):
        """Replace this to answer in another way."""
        self.send(handler, self.status, self.reply)

    def send(self, handler, status, body):
        handler.send_response(status)
        for name, value in {"content-length": len(body), **self.reply_headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(body)

    def up(self):
        if self._server:
            return
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Request({k.lower(): v for k, v in self.headers.items()}, body)
                receiver.requests.append(request)
                with suppress(ConnectionError):
                    receiver.answer(self, request)

            do_GET = do_HEAD = do_PUT = do_POST

            def log_message(self, *_):
                pass

        self._reserved.close()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def down(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
            self._reserve()

    def _reserve(self):
        # Bound but not listening, so that the port isn't handed to anyone else meanwhile.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", self.port))
        self.port = self._reserved.getsockname()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()
        self._reserved.close()
