"""Sends one notice to one place, once. It knows nothing of rules, retries or the database.

A destination's URL is a credential, so no library's message or log record gets out of here.
"""

import base64
import html
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

from auditor.core.errors import InputError
from auditor.core.http import refusal
from auditor.core.secrecy import discreetly, unlogged
from auditor.core.settings import Settings

DEADLINE = 15.0
"""Seconds for a whole attempt."""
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
        discreetly(DEADLINE, self.url, lambda: self._post(notice))

    def _post(self, notice: Notice) -> str | None:
        from standardwebhooks import Webhook

        body, now = json.dumps(dict(notice.payload), allow_nan=False), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self.key).sign(notice.id, now, body),
        }
        return refusal("POST", self.url, DEADLINE, body, headers)


@dataclass(frozen=True)
class _Apprise:
    name: str
    url: str = field(repr=False)

    def send(self, notice: Notice) -> None:
        discreetly(DEADLINE, self.url, lambda: self._notify(notice))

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
        with unlogged() as said:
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
    with unlogged(), suppress(Exception):
        return str(_service(url).url(privacy=True)).partition(":")[0]
    return None
