"""Answers that never end, for a `Receiver` to give."""

import threading
import time
from itertools import count


class Trickle:
    """`receiver.answer = Trickle(way)`. Each answer goes on until the client hangs up."""

    def __init__(self, way="body"):
        self._send = getattr(self, f"_{way}")
        self._changed = threading.Condition()
        self.begun = self.ended = 0

    def __call__(self, handler, _):
        with self._changed:
            self.begun += 1
        try:
            self._send(handler)
        finally:
            with self._changed:
                self.ended += 1
                self._changed.notify_all()

    def was_hung_up_on(self):
        with self._changed:
            return self._changed.wait_for(lambda: 0 < self.begun == self.ended, timeout=20)

    def _headers(self, handler):
        _drip(handler, b"HTTP/1.1 200 OK\r\nx-slow: ")

    def _body(self, handler):
        # With no length, a body that is cut off looks whole.
        _drip(handler, b"HTTP/1.1 200 OK\r\n\r\n")

    def _flood(self, handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            handler.wfile.write(b" " * 2**16)

    def _redirects(self, handler):
        time.sleep(0.1)
        handler.send_response(307)
        handler.send_header("location", f"{handler.path.partition('?')[0]}?hop={next(_HOPS)}")
        handler.send_header("content-length", "0")
        handler.end_headers()


_HOPS = count()


def _drip(handler, start):
    handler.wfile.write(start)
    while True:
        time.sleep(0.02)
        handler.wfile.write(b" ")
