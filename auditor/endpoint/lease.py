"""The use of a server that takes token ids, from starting it to leaving it as it was found."""

import logging
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import LifoQueue
from typing import Any, TypeVar
from uuid import uuid4

from auditor.core.cleanups import assured
from auditor.core.config import EndpointConfig, ServerConfig
from auditor.core.errors import InputError, Unreachable, printable
from auditor.core.settings import Settings
from auditor.endpoint.connection import Connection
from auditor.endpoint.dialects import DIALECTS, Dialect
from auditor.endpoint.launch import Launched, launch

log = logging.getLogger(__name__)

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[], object]]
_LOOK = 0.25
"""Seconds between looks at whether the server is still there to answer."""
_UNLOADING = {"timeout": 30, "retries": 2}


class Lease:
    """Any thread may `end` it, at any time. Whatever is waiting on the server then fails."""

    dialect: Dialect
    base: Dialect | None = None
    """The model beneath an adapter that this loaded."""
    context: int | None = None
    is_float32 = False
    root = ""
    """What it says that it loaded the model from, which may be a folder."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._held, self._lock = ExitStack(), threading.RLock()
        self._release = weakref.finalize(self, self._held.close)
        self._launched: Launched | None = None
        # The newest first: a forced answer shouldn't wait until its chain has left the cache.
        self._tasks: LifoQueue[_Task | None] = LifoQueue()

    @property
    def url(self) -> str:
        return self.dialect.connection.url

    def begin(self, name: str | None, model: Path, tokenizer: Path, adapter: Path | None) -> None:
        """Uses the model of that name, or else the only one, with the adapter loaded onto it."""
        url = self._config.url or self._launch({"model": model, "tokenizer": tokenizer})
        shared = self._config.model_dump(include=set(EndpointConfig.model_fields) - {"url"})
        reach = EndpointConfig(url=url.rstrip("/").removesuffix("/v1"), **shared)
        connection = self._hold(lambda: closing(_connect(reach)))
        with connection.exchange("/v1/models") as answer:
            cards = {str(card["id"]): dict(card) for card in answer["data"]}
        card = cards[name := _chosen(reach.url, cards, name)]
        if card.get("owned_by") not in DIALECTS:
            raise InputError(
                f"{reach.url} doesn't say that it is vLLM, SGLang or llama.cpp. For any other "
                "server, use model.endpoint."
            )
        self.dialect = DIALECTS[card["owned_by"]](connection, name, bool(card.get("parent")))
        card = cards.get(card.get("parent", ""), card)
        self.context, slots = self.dialect.limits(card)
        self.is_float32, self.root = self.dialect.is_float32(card), str(card.get("root") or "")
        # Beyond the slots, a request would only spend its timeout in the server's queue.
        for _ in range(min(reach.concurrency, slots + 1 if slots else reach.concurrency)):
            self._hold(partial(_sending, self._tasks))
        if adapter and not self.dialect.is_adapter and self.dialect.adapter_routes:
            self._load(reach, adapter)

    def end(self) -> None:
        with self._lock:
            self._release()

    def start(self, calls: Sequence[Callable[[], T]]) -> list[Future[T]]:
        """In order, and ahead of any that are waiting. Cancel those that are no longer wanted."""
        futures = [Future[T]() for _ in calls]
        for task in reversed([*zip(futures, calls, strict=True)]):
            self._tasks.put(task)
        return futures

    def finished(self, futures: Collection[Future[T]]) -> set[Future[T]]:
        """Waits for at least one."""
        while True:
            with self._lock:
                self._require_held()
                if ending := self._launched and self._launched.ending():
                    raise Unreachable(ending)
            if done := wait(futures, _LOOK, FIRST_COMPLETED).done:
                return done

    def ask(self, call: Callable[[], T]) -> T:
        return self.finished(self.start([call])).pop().result()

    def _launch(self, folders: dict[str, Path]) -> str:
        settings = Settings.from_environment()
        if not settings.server_command:
            raise InputError(
                "Set model.server.url, or set AUDITOR_SERVER_COMMAND wherever the audit runs."
            )
        self._launched = self._hold(partial(launch, settings.server_command, folders))
        self._launched.await_health(settings.server_wait)
        return self._launched.url

    def _load(self, reach: EndpointConfig, adapter: Path) -> None:
        # A name of its own: another worker may load the same adapter, and unload it sooner.
        base, name = self.dialect, f"cot-auditor-{uuid4().hex}"
        if not self._launched:
            route = f"{base.adapter_routes}unload_lora_adapter"
            self._hold(partial(assured, partial(_unload, reach, route, name)))
        body = {"lora_name": name, "lora_path": str(adapter)}
        try:
            base.connection.send(f"{base.adapter_routes}load_lora_adapter", body, retries=0)
        except InputError as error:
            raise InputError(
                f"The adapter wasn't loaded. {error} It needs {base.adapters_need}, and must be "
                "able to read the adapter's folder at the same path."
            ) from None
        self.base, self.dialect = base, replace(base, model=name, is_adapter=True)

    def _hold(self, make: Callable[[], AbstractContextManager[T]]) -> T:
        with self._lock:
            self._require_held()
            return self._held.enter_context(make())

    def _require_held(self) -> None:
        if not self._release.alive:
            raise Unreachable("The server was given up, as its audit had stopped.")


def _connect(reach: EndpointConfig) -> Connection:
    return Connection(reach, "", set(), section="model.server")


def _chosen(url: str, cards: dict[str, dict[str, Any]], name: str | None) -> str:
    bases = [listed for listed, card in cards.items() if not card.get("parent")]
    # vLLM lists one model under each of its aliases.
    if name is None and len({cards[listed].get("root") or listed for listed in bases}) == 1:
        return bases[0]
    if name in cards:
        return str(name)
    lack = f'has no model "{name}"' if name else "has no one model, so set model.server.name"
    raise InputError(f"{url} {lack}. It lists: {printable(', '.join(cards))[:300] or 'none'}.")


@contextmanager
def _sending(tasks: LifoQueue[_Task | None]) -> Iterator[None]:
    def send() -> None:
        while task := tasks.get():
            future, call = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)

    # Not a pool, whose threads Python waits for even after Ctrl-C.
    threading.Thread(target=send, daemon=True).start()
    try:
        yield
    finally:
        tasks.put(None)


def _unload(reach: EndpointConfig, route: str, name: str) -> None:
    with closing(_connect(reach.model_copy(update=_UNLOADING))) as connection:
        try:
            connection.send(route, {"lora_name": name})
        except Unreachable as error:
            log.warning("The adapter %s may still be loaded. %s", name, error)
        except InputError:  # It was never loaded, or the server has restarted.
            pass
