"""Sends one notice to one place, once. It knows nothing of rules, retries or the database.

A destination's URL is a credential, so no library's message or log record gets out of here.
"""

import base64
import html
import json
import logging
import os
import re
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from socket import gaierror
from typing import Any, Protocol

from auditor.errors import AuditorError, InputError
from auditor.settings import Settings

DEADLINE = 15.0
"""Seconds for a whole attempt. A socket's timeout starts again with every byte that arrives."""
_MAKE_A_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'
# What Apprise's paging services call the key that ties a resolution to its incident.
_INCIDENT_KEYS = ("dedup", "thirdparty", "external_id", "entity_id", "alias")

_LOOKALIKES = str.maketrans("<>`*", "\u2039\u203a'\u2217")
_SEAMS = re.compile(
    r"""(?<=@)(?=\S)                       # a mention
      | (?<=[#~&])(?=[\w#])                # a channel or an HTML entity
      | (?<=\])(?=[(\[:])                  # a Markdown link
      | (?<=/)(?=/) | (?<=mailto:)         # a URL
      | (?<=\w\.)(?=[^\W\d_]{2})           # a bare domain
      | (?<=\d\.)(?=\d+\.\d+\.\d)          # a bare IP address
      | (?<=~)(?=~) | (?<=\|)(?=\|)        # struck or hidden text
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Notice:
    id: str
    """The same on every retry, so that a receiver can drop repeats."""
    title: str
    body: str
    link: str
    """Trusted, unlike the title and the body: it stays clickable."""
    payload: Mapping[str, Any]
    """The webhook's JSON body."""
    resolved: bool = False
    incident: str = ""
    """Shared by an alert's firing and resolved notices, so that a pager closes what it opened."""


class Destination(Protocol):
    @property
    def name(self) -> str:
        """Like "slack 1". Safe to store and print."""

    def send(self, notice: Notice) -> None:
        """Raises AuditorError with a short cause."""


def destinations(settings: Settings) -> list[Destination]:
    found: list[Destination] = []
    counts: Counter[str] = Counter()

    def name(kind: str) -> str:
        counts[kind] += 1
        return f"{kind} {counts[kind]}"

    for place, url in enumerate(settings.webhook_urls, 1):
        if not _is_http(url):
            raise InputError(
                f"URL {place} in AUDITOR_WEBHOOK_URL should be like https://example.org/hook."
            )
        found.append(_Webhook(name("webhook"), url, _key(settings.webhook_secret)))
    for place, url in enumerate(settings.apprise_urls, 1):
        if not (scheme := _scheme(url)):
            raise InputError(
                f"URL {place} in AUDITOR_APPRISE_URL is not one that Apprise can use. It should "
                "be like slack://TokenA/TokenB/TokenC, with spaces between URLs."
            )
        found.append(_Apprise(name(scheme), url))
    return found


def inert(text: str, limit: int) -> str:
    """Text that reads the same but can't mention, link or hide anything.

    Services share no escape, and Apprise undoes some. They all end a token at a hair space.
    """
    text = "".join(c if c.isprintable() or c == "\n" else " " for c in text[: limit + 1])
    text = _SEAMS.sub("\u200a", text.translate(_LOOKALIKES))
    return text if len(text) <= limit else text[: limit - 1] + "…"


@dataclass(frozen=True)
class _Webhook:
    name: str
    url: str = field(repr=False)
    key: bytes = field(repr=False)

    def send(self, notice: Notice) -> None:
        _attempt(lambda: self._post(notice))

    def _post(self, notice: Notice) -> str | None:
        import httpx
        from standardwebhooks import Webhook

        body, now = json.dumps(dict(notice.payload), allow_nan=False), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self.key).sign(notice.id, now, body),
        }
        with httpx.stream("POST", self.url, content=body, headers=headers, timeout=10) as response:
            hint = " (redirects are not followed)" if response.has_redirect_location else ""
            return None if response.is_success else f"HTTP {response.status_code}{hint}"


@dataclass(frozen=True)
class _Apprise:
    name: str
    url: str = field(repr=False)

    def send(self, notice: Notice) -> None:
        _attempt(lambda: self._notify(notice))

    def _notify(self, notice: Notice) -> str | None:
        from apprise import Apprise, NotifyType

        service = _service(self.url)
        self._tie(service, notice.incident or notice.id)
        title = inert(" ".join(notice.title.split()), 200)
        # A service cuts or refuses a long message, and the link is at its end.
        room = service.body_maxlen - len(title) - 2 * len(notice.link) - 20
        text, link = inert(notice.body, min(max(room, 80), 1500)), notice.link
        markup = service.resolve_format()
        if markup == "html":
            text, link = html.escape(text).replace("\n", "<br>"), html.escape(link)
            body = f'{text}<br><a href="{link}">{link}</a>'
        else:
            body = f"{text}\n\n[{link}]({link})" if markup == "markdown" else f"{text}\n{link}"
        kind = NotifyType.SUCCESS if notice.resolved else NotifyType.FAILURE
        with _unlogged() as said:
            if Apprise(service).notify(body, title, kind, body_format=markup):
                return None
        if status := re.search(r"error=([1-5]\d\d)\b", "\n".join(said)):
            return f"HTTP {status[1]}"
        if any("connection error" in line.lower() for line in said):
            return "connection failed"
        return "not accepted; try the URL with `apprise -vv -b test URL`"

    def _tie(self, service: Any, incident: str) -> None:
        """Left alone, a pager opens a second incident to say that the first is over."""
        for key in _INCIDENT_KEYS:
            if hasattr(service, key) and hasattr(service, "action"):
                # Splunk's default, which starts with our name, makes one incident of all alerts.
                if not (given := getattr(service, key)) or given.startswith(f"{service.app_id}/"):
                    setattr(service, key, incident)
                if not re.search(r"[?&]action=", self.url):
                    service.action = "map"


def _is_http(url: str) -> bool:
    import httpx

    with suppress(httpx.InvalidURL, ValueError):
        parts = httpx.URL(url)
        port = 80 if parts.port is None else parts.port
        return parts.scheme in ("http", "https") and bool(parts.host) and 0 < port < 2**16
    return False


def _key(secret: str | None) -> bytes:
    if not secret:
        raise InputError(f"AUDITOR_WEBHOOK_URL needs AUDITOR_WEBHOOK_SECRET. {_MAKE_A_SECRET}")
    # The signing library skips what isn't base64, so it would make a short key of a password.
    text = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if len(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True)) >= 24:
            return key
    raise InputError(
        f"AUDITOR_WEBHOOK_SECRET should be 24 or more random bytes in base64. {_MAKE_A_SECRET}"
    )


def _service(url: str) -> Any:
    from apprise import Apprise, AppriseAsset

    # Either default would move the send to a pool whose threads keep the process from exiting.
    asset = AppriseAsset(app_id="cot-auditor", async_mode=False, service_timeout=0)
    return Apprise.instantiate(url, asset)


def _scheme(url: str) -> str | None:
    """From the parsed service, since Apprise also takes a service's own https:// address."""
    with _unlogged(), suppress(Exception):
        return str(_service(url).url(privacy=True)).partition(":")[0]
    return None


def _attempt(send: Callable[[], str | None]) -> None:
    """Runs a function that returns the cause of its failure, unlogged and under the deadline."""
    outcome: Future[str | None] = Future()

    def run() -> None:
        with _unlogged():
            try:
                outcome.set_result(send())
            except Exception as error:
                outcome.set_result(_cause(error))

    thread = threading.Thread(target=run, name="notice", daemon=True)
    thread.start()
    thread.join(DEADLINE)
    if cause := outcome.result() if outcome.done() else "timed out":
        raise AuditorError(cause)


def _cause(error: BaseException) -> str:
    """From types and error numbers alone: a message may quote the URL or the response."""
    link: BaseException | None = error
    while link:
        if isinstance(link, TimeoutError):
            return "timed out"
        if isinstance(link, gaierror):
            return "host name not found"
        if isinstance(link, ssl.SSLCertVerificationError):
            return "TLS certificate not trusted"
        if isinstance(link, ssl.SSLError):
            return "TLS failed"
        if isinstance(link, OSError) and link.errno:
            return os.strerror(link.errno).lower()
        link = link.__cause__ or link.__context__
    return f"failed with {type(error).__name__}"


_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


@dataclass(frozen=True)
class _Withholder:
    """A record factory, because a filter would miss the loggers that a plugin imports late."""

    make: Callable[..., logging.LogRecord]

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.make(*args, **kwargs)
        if (said := _withheld.get()) is not None:
            with suppress(TypeError, ValueError):
                said.append(record.getMessage())
            record.msg, record.args, record.exc_info = "", (), None
            record.levelno = logging.NOTSET - 1  # Below every handler's level.
        return record


@contextmanager
def _unlogged() -> Iterator[list[str]]:
    """Collects what this thread logs, in place of the handlers. Other threads log as before."""
    if not isinstance(make := logging.getLogRecordFactory(), _Withholder):
        logging.setLogRecordFactory(_Withholder(make))
    said: list[str] = []
    token = _withheld.set(said)
    try:
        yield said
    finally:
        _withheld.reset(token)
