"""Who may read, and who may write."""

import base64
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from auditor.store import Store, tokens
from auditor.store.tokens import Token

_BEARER = HTTPBearer(auto_error=False, description="From `auditor token create`.")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="cot-auditor", Bearer'}


def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


Stored = Annotated[Store, Depends(_store)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]


def guard(request: Request, bearer: Bearer) -> None:
    """The JSON API's. It never reads the dashboard's cookie."""
    permit(request, identify(request, bearer))


def identify(request: Request, bearer: Bearer, mark: str | None = None) -> Token | None:
    """None on loopback until the first token is made: the server is open to its own machine."""
    # A browser repeats a Basic password on any site's behalf, so that can only read.
    secret = bearer.credentials if bearer else None if _writes(request) else _password(request)
    with _store(request).transaction() as db:
        token = tokens.marked(db, mark) if mark else None
        token = token or (tokens.find(db, secret) if secret else None)
        is_open = not token and request.app.state.loopback and not tokens.were_ever_made(db)
    if is_open and not _is_local(request):
        raise HTTPException(403, "Without tokens, only this machine's own programs may call.")
    if not is_open and not token:
        raise HTTPException(401, "Send a token as `Authorization: Bearer TOKEN`.", _CHALLENGE)
    return token


def permit(request: Request, token: Token | None) -> None:
    if token and _writes(request) and not token.can_write:
        raise HTTPException(403, "This token can only read.")


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def _writes(request: Request) -> bool:
    return request.method != "GET"


def _is_local(request: Request) -> bool:
    """Not from a web page, whether on another site or on a name rebound to here, nor a proxy."""
    headers, host = request.headers, request.headers.get("host", "")
    if "forwarded" in headers or "x-forwarded-for" in headers:
        return False
    with suppress(ValueError):
        origin = urlsplit(headers.get("origin", f"//{host}")).netloc
        return origin == host and is_loopback(urlsplit(f"//{host}").hostname)
    return False


def _password(request: Request) -> str | None:
    """For clients that can give only a password."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).decode().partition(":")[2]
    return None
