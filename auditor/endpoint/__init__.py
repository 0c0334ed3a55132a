"""A model behind an OpenAI-compatible server. It knows messages, not suites or verdicts."""

import json
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from auditor.core.cache import Cache
from auditor.core.config import EndpointConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.usage import Meter, unmetered
from auditor.endpoint.calls import Call, Completion, Reply

if TYPE_CHECKING:
    from auditor.endpoint.connection import Connection

log = logging.getLogger(__name__)

_RESERVED = ("messages", "model", "n", "seed", "stream")
_STREAK = 16
"""After so many failures in a row, the server is tested before it is asked for more."""


def most_greetings(calls: int, lost: int) -> int:
    """The requests that `ask` may add, to test a server that gave no reply to `lost` of these."""
    return lost // _STREAK + (0 < calls == lost)


class Endpoint:
    def __init__(
        self,
        config: EndpointConfig,
        model: str,
        cache: Cache,
        meter: Meter = unmetered,
        identity: object = None,
    ) -> None:
        """`identity` is whatever else, as JSON, tells these weights from others of that name."""
        for name in config.extra_body:
            if name in _RESERVED:
                raise InputError(f'endpoint.extra_body can\'t set "{name}". Remove it.')
        self._config, self._model, self._cache, self._meter = config, model, cache, meter
        # Not the URL: a server that comes back elsewhere still has the same model.
        self._identity = content_key("chat", model, config.revision, identity, config.extra_body)
        self._conceded: set[str] = set()

    def ask(self, calls: Sequence[Call]) -> list[Reply]:
        """In the order of the calls. Whatever this raises, the replies so far are cached.

        A call may fail alone. If the server fails whatever it is asked, that is an error.
        """
        keys = [content_key(self._identity, call.fields(), call.seed) for call in calls]
        replies = {k: Reply(**json.loads(value)) for k, value in self._cache.get(set(keys)).items()}
        wanted = {key: call for key, call in zip(keys, calls, strict=True) if key not in replies}
        if wanted:
            with closing(self._connect()) as connection:
                replies |= self._fetch(connection, wanted)
                lost = [r.failure for r in replies.values() if r.failure and not r.too_long]
                if len(lost) == len(replies):
                    connection.greet(calls[0])
            if lost:
                message = '"%s" gave no reply to %d of %d requests (first, %s).'
                log.warning(message, self._model, len(lost), len(replies), lost[0])
        return [replies[key] for key in keys]

    def ping(self) -> None:
        """Checks that the server answers and has the model, at the cost of a token at most."""
        with closing(self._connect()) as connection:
            connection.ping()

    def _connect(self) -> "Connection":
        from auditor.endpoint.connection import Connection

        return Connection(self._config, self._model, self._conceded)

    def _fetch(self, connection: "Connection", calls: Mapping[str, Call]) -> dict[str, Reply]:
        """After a failure, starts nothing more but keeps what is under way, as it is paid for."""
        arrivals: SimpleQueue[tuple[str, Completion | Reply | Exception]] = SimpleQueue()

        def send(key: str) -> None:
            try:
                arrivals.put((key, connection.complete(calls[key])))
            except Exception as error:
                arrivals.put((key, error))

        waiting, running, streak = deque(calls), 0, 0
        replies: dict[str, Reply] = {}
        failures: list[Exception] = []
        self._meter(0, 0, 0)
        while running or (waiting and not failures):
            room = waiting and not failures and running < self._config.concurrency
            if room and arrivals.empty():
                # Not a pool, whose threads Python waits for even after Ctrl-C.
                Thread(target=send, args=(waiting.popleft(),), daemon=True).start()
                running += 1
                continue
            key, outcome = arrivals.get()
            running -= 1
            try:
                reply = replies[key] = self._keep(key, calls[key], outcome)
                streak = streak + 1 if reply.failure and not reply.too_long else 0
                if streak == _STREAK and not failures:
                    streak = 0
                    connection.greet(calls[key])
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return replies

    def _keep(self, key: str, call: Call, outcome: Completion | Reply | Exception) -> Reply:
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, Reply):
            return outcome
        reply = outcome.reply
        # The server may come back without the fault, or with another filter.
        if not reply.failure:
            self._cache.put({key: json.dumps(vars(reply)).encode()})
        self._meter(1, *outcome.cost(call))
        return reply
