"""Where things are stored and sent, from the environment. Unlike a config, none changes a result.

Every secret comes in here, and no field that may hold one has a repr.
"""

import math
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from auditor.core import buckets
from auditor.core.cache import Cache
from auditor.core.config import local_path
from auditor.core.errors import InputError

MISSED_HEARTBEATS = 6


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str | None = field(default=None, repr=False)
    broker_url: str | None = field(default=None, repr=False)
    cache_home: Path | None = None
    heartbeat: float = 10
    """In seconds. It also paces polling and sweeping."""
    heartbeat_url: str | None = field(default=None, repr=False)
    public_url: str = "http://127.0.0.1:8000"
    webhook_urls: tuple[str, ...] = field(default=(), repr=False)
    webhook_secret: str | None = field(default=None, repr=False)
    apprise_urls: tuple[str, ...] = field(default=(), repr=False)
    allowed_roots: tuple[str, ...] = ()
    allowed_hub: tuple[str, ...] = ()
    max_tokens_per_request: float = 1e9
    server_command: tuple[str, ...] = field(default=(), repr=False)
    server_wait: float = 1800
    """Seconds for a launched server to become healthy."""
    artifacts_url: str | None = None

    @property
    def stale_after(self) -> float:
        """The seconds of silence after which a worker is taken for dead."""
        return MISSED_HEARTBEATS * self.heartbeat

    @property
    def cache(self) -> Cache:
        return Cache(self.cache_home or self.home)

    @classmethod
    def from_environment(cls) -> "Settings":
        home = local_path(_text("HOME") or ".auditor").resolve()
        if home.exists() and not home.is_dir():
            raise InputError(f"AUDITOR_HOME is {home}, which is not a folder.")
        roots = filter(None, re.split(r":(?!//)", _text("ALLOWED_ROOTS") or ""))
        public_url = (_text("PUBLIC_URL") or cls.public_url).rstrip("/")
        if not re.fullmatch(r"https?://[^\s@?#]+", public_url):
            raise InputError("AUDITOR_PUBLIC_URL should be like https://auditor.example.org.")
        heartbeat_url = _text("HEARTBEAT_URL")
        if heartbeat_url and not re.fullmatch(r"https?://[^\s/?#]\S*", heartbeat_url):
            raise InputError("AUDITOR_HEARTBEAT_URL should be like https://example.org/ping/KEY.")
        return cls(
            home,
            database_url=_text("DATABASE_URL"),
            broker_url=_text("BROKER_URL"),
            cache_home=local_path(cache).resolve() if (cache := _text("CACHE")) else None,
            heartbeat=_number("HEARTBEAT", cls.heartbeat),
            heartbeat_url=heartbeat_url,
            public_url=public_url,
            webhook_urls=tuple((_text("WEBHOOK_URL") or "").split()),
            webhook_secret=_text("WEBHOOK_SECRET"),
            apprise_urls=tuple((_text("APPRISE_URL") or "").split()),
            allowed_roots=tuple(map(_root, roots)),
            artifacts_url=_url("ARTIFACTS", url) if (url := _text("ARTIFACTS")) else None,
            allowed_hub=tuple((_text("ALLOWED_HUB") or "").replace(",", " ").split()),
            max_tokens_per_request=_number("MAX_TOKENS_PER_REQUEST", cls.max_tokens_per_request),
            server_command=_server_command(),
            server_wait=_number("SERVER_WAIT", cls.server_wait),
        )


def _text(name: str) -> str | None:
    return os.environ.get(f"AUDITOR_{name}", "").strip() or None


def _server_command() -> tuple[str, ...]:
    text = _text("SERVER_COMMAND") or ""
    with suppress(ValueError):
        if not text or ("{model}" in text and "{port}" in text):
            return tuple(shlex.split(text))
    raise InputError(
        "AUDITOR_SERVER_COMMAND should have {model} and {port}, and close its quotes, as in: "
        "vllm serve {model} --host 127.0.0.1 --port {port}"
    )


def _root(text: str) -> str:
    return _url("ALLOWED_ROOTS", text) if buckets.is_url(text) else str(local_path(text).resolve())


def _url(name: str, text: str) -> str:
    try:
        return buckets.checked(text)
    except InputError as error:
        raise InputError(f"AUDITOR_{name}: {error}") from None


def _number(name: str, default: float) -> float:
    try:
        value = float(_text(name) or default)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f'AUDITOR_{name} should be a number above 0, not "{_text(name)}".')
    return value
