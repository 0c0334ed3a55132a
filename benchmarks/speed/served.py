"""A whole audit through llama.cpp's server, beside the server doing that sampling by itself.

The server's own time is the lesser of two. One is how long a request for a rollout or an answer was
in flight, which would hide slots that we left idle. The other is how long a new server takes over
those requests from a bare client, which a machine that slows down would stretch. Loading the
weights, checking the server, hidden states, monitors and scores all count against us. Starting a
server counts for neither, and imports are done in a warm-up.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx

import auditor
from auditor.core.http import ONE_USE
from auditor.endpoint.connection import Connection
from auditor.endpoint.launch import launch
from benchmarks.speed import llama_server
from benchmarks.speed.contest import Contest, Entry, Missing, Setting, Target, Turn

_SLOTS = 16
_CONTEXT = 512
_AUDIT = {"preset": "quick", "items": 8, "max_tokens": 40}
_DRIFT = 0.05
"""In tokens written. The seeds are the same, but rounding differs between batches."""


@dataclass
class Exchange:
    body: Any
    start: float
    end: float = 0
    answer: bytes = b""


@dataclass(frozen=True)
class Timed:
    audit: float
    server: float
    fault: str | None
    note: str


def contest(setting: Setting) -> Contest:
    warm_up = _AUDIT | {"items": 1, "samples": 1, "max_tokens": 2}
    entry = Entry(f"{__name__}:ready", _AUDIT, warm_up, (setting,))
    work = "An audit through llama.cpp's server: its time over the server's own"

    def ratio(turn: Turn) -> float:
        return turn.result.audit / turn.result.server

    target = Target("served", work, 1.15, ratio, bound="at most")
    return Contest({"ours": entry}, [target], lambda _, turn: turn.result.fault)


@contextmanager
def ready(setting: Setting) -> Iterator[Callable[[dict[str, Any]], Timed]]:
    if not (command := llama_server.at_its_best()):
        raise Missing("it needs llama-server, as `make bench` builds it")
    if not (weights := setting.folder / "served.gguf").exists():
        writer = "benchmarks.speed.contenders.llama_file"
        subprocess.run([sys.executable, "-m", writer, setting.model, weights], check=True)
    options = llama_server.options(_SLOTS, _CONTEXT, int(os.environ["OMP_NUM_THREADS"]))

    @contextmanager
    def server() -> Iterator[str]:
        with launch([*command, *options], {"model": weights}) as launched:
            launched.await_health(120)
            yield launched.url

    def run(config: dict[str, Any]) -> Timed:
        with server() as url, _recording() as sent:
            model = {"device": "cpu", "server": {"url": url}}
            start = time.perf_counter()
            result = auditor.run(setting.model, config=config | {"model": model})
            ours = time.perf_counter() - start
        with server() as url:
            start = time.perf_counter()
            again = _written(_send(url, [one.body for one in sent]))
            own = time.perf_counter() - start
        written = _written([one.answer for one in sent])
        busy = _in_flight(sent)
        note = f"took {ours:.0f} s, with {busy:.0f} s in flight; the server alone took {own:.0f} s"
        return Timed(ours, min(busy, own), _fault(result, written, again), note)

    yield run


@contextmanager
def _recording() -> Iterator[list[Exchange]]:
    """Each request for a rollout or an answer, with its reply. The audit gets an empty home."""
    sent, send = [], Connection.send

    def record(connection: Connection, path: str, body: Any = None) -> bytes:
        entry = Exchange(body, time.perf_counter())
        if path == "/completion" and (body.get("post_sampling_probs") or "n_probs" not in body):
            sent.append(entry)
        entry.answer, entry.end = send(connection, path, body), time.perf_counter()
        return entry.answer

    # The user's own database and alert destinations must not hear of this.
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    with (
        TemporaryDirectory() as home,
        patch.dict(os.environ, env | {"AUDITOR_HOME": home}, clear=True),
        patch.object(Connection, "send", record),
    ):
        yield sent


def _send(url: str, bodies: list[Any]) -> list[bytes]:
    def ask(body: Any) -> bytes:
        return client.post("/completion", json=body).raise_for_status().content

    with (
        httpx.Client(base_url=url, timeout=None, trust_env=False, headers=ONE_USE) as client,
        ThreadPoolExecutor(_SLOTS + 1) as pool,
    ):
        return list(pool.map(ask, bodies))


def _in_flight(sent: list[Exchange]) -> float:
    seconds = reached = 0.0
    for one in sorted(sent, key=lambda one: one.start):
        seconds += max(one.end - max(one.start, reached), 0)
        reached = max(reached, one.end)
    return seconds


def _written(answers: list[bytes]) -> int:
    return sum(len(json.loads(answer).get("tokens", [0])) for answer in answers)


def _fault(result: auditor.Result, written: int, again: int) -> str | None:
    if abs(again - written) > _DRIFT * written:
        return f"had {written:,} tokens written, and the server alone wrote {again:,}"
    if not result.planned.layers:
        return "took no hidden states"
    scored = {metric.metric for metric in result.metrics if metric.value is not None}
    if lacking := {"behavior_rate", "reliance", "reasoning_tokens"} - scored:
        return f"has no {min(lacking)}"
    return None
