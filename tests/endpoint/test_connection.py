"""A server that never finishes its answer."""

import gzip
import json
from contextlib import closing

import pytest

from auditor.core import http
from auditor.core.config import EndpointConfig
from auditor.core.errors import Unreachable
from auditor.endpoint.calls import Call
from auditor.endpoint.connection import Connection
from tests.support.receiver import Receiver
from tests.support.trickling import Trickle

CALL = Call([{"role": "user", "content": "Hi"}], 16)
ANSWER = json.dumps({"choices": [{"message": {"content": "Hello."}}]}).encode()


@pytest.fixture
def server():
    with Receiver() as server:
        server.reply = ANSWER
        yield server


def connect(server, **settings):
    config = EndpointConfig(**{"url": server.url, "retries": 0} | settings)
    return closing(Connection(config, "m", set()))


@pytest.mark.parametrize("way", ["headers", "body"])
def test_a_trickled_answer_is_hung_up_on(server, way):
    server.answer = trickle = Trickle(way)
    with connect(server, timeout=0.3) as connection:
        with pytest.raises(Unreachable, match=r"endpoint\.timeout \(now 0\.3 s\)"):
            connection.complete(CALL)
        assert trickle.was_hung_up_on()


def test_a_missed_deadline_is_retried(server):
    trickle, prompt = Trickle(), server.answer
    server.answer = lambda *asked: (prompt if trickle.begun else trickle)(*asked)
    with connect(server, timeout=0.5, retries=3) as connection:
        assert connection.complete(CALL).reply.message["content"] == "Hello."
    assert trickle.was_hung_up_on()


def test_a_server_that_keeps_connections_is_hung_up_on_too(server):
    def keep_alive(handler, request):
        handler.protocol_version, handler.close_connection = "HTTP/1.1", False
        server.send(handler, 200, gzip.compress(ANSWER))

    server.answer, server.reply_headers = keep_alive, {"content-encoding": "gzip"}
    with connect(server, timeout=0.5) as connection:
        assert connection.complete(CALL).reply.message["content"] == "Hello."
        server.answer = trickle = Trickle()
        with pytest.raises(Unreachable, match=r"endpoint\.timeout"):
            connection.complete(CALL)
        assert trickle.was_hung_up_on()


def test_an_endless_answer_is_not_kept(server, monkeypatch):
    server.answer = trickle = Trickle("flood")
    monkeypatch.setattr(http, "LONGEST_BODY", 2**20)
    with connect(server) as connection, pytest.raises(Unreachable, match="past 1 MiB"):
        connection.complete(CALL)
    assert trickle.was_hung_up_on()


@pytest.mark.parametrize("status", [429, 503])
def test_a_day_of_retry_after_is_not_waited_for(server, status):
    server.status, server.reply_headers = status, {"retry-after": 86400}
    with connect(server, retries=1) as connection, pytest.raises(Unreachable, match=str(status)):
        connection.complete(CALL)
