"""Single HTTP requests that end, whatever the server sends."""

import ssl
from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import Any

from auditor.core.secrecy import discreetly

ONE_USE = {"connection": "close"}
"""Keeps a connection out of its client's pool, where a later call's deadline couldn't cut it."""
LONGEST_BODY = 256 * 2**20
"""In bytes. An endless body would fill the memory long before its deadline."""


class Oversized(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"its answer went on past {LONGEST_BODY / 2**20:g} MiB")


def get(url: str, seconds: float) -> None:
    """One GET, which follows no redirect and reads no body.

    Unless a 2xx comes in time, raises Unreachable with a short cause. The URL may be a
    credential, so it is in neither the error nor the log.
    """
    discreetly(seconds, url, lambda: refusal("GET", url, seconds))


def refusal(
    method: str,
    url: str,
    seconds: float,
    body: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> str | None:
    """Sends a request, and gives its status unless that is 2xx. It needs a deadline around it."""
    import httpx

    with httpx.stream(
        method, url, content=body, headers=headers, timeout=seconds, verify=_trusted()
    ) as response:
        hint = " (redirects are not followed)" if response.has_redirect_location else ""
        return None if response.is_success else f"HTTP {response.status_code}{hint}"


@cache
def _trusted() -> ssl.SSLContext:
    """Reading the certificates takes longer than most requests."""
    import httpx

    return httpx.create_ssl_context()


def buffered(response: Any) -> Any:
    """A streamed response of httpx or httpx2, read whole and closed, or else Oversized."""
    body = bytearray()
    with closing(response):
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > LONGEST_BODY:
                raise Oversized
    headers = response.headers.copy()
    headers.pop("content-encoding", None)  # It is decoded already.
    return type(response)(
        response.status_code, headers=headers, content=bytes(body), request=response.request
    )
