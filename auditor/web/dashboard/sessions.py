"""Sessions: a signed cookie that stands for an API token, and holds the forms' CSRF secret.

A form that is refused for its session is shown again as it was typed. It is never carried out
until it is sent anew with the current secret, and one from another site is not shown at all.
"""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from auditor.store import tokens
from auditor.web import access
from auditor.web.access import Bearer, Stored
from auditor.web.dashboard.forms import FORMS, Posted, filled, show_form
from auditor.web.dashboard.pages import go_to, show, url

router = APIRouter()
_OWN_PATH = re.compile(r"/(?!/)[\w\-.~%/?&=+:,]*", re.ASCII)
"""A browser reads `//host` as another site, and a backslash or a tab can spell that too."""
_KEPT = "kept-"
"""Begins the names of the fields that the sign-in form carries for another."""
_UNSENT = "Nothing has been sent yet, as your session had changed. Check this, and send it again."
_READ_ONLY = "That token can only read. Sign in with one that can write."


def note_form(request: Request, posted: Posted) -> None:
    """Before any refusal. Only what one of our own pages posted may be shown again."""
    request.state.posted = posted if _is_own(request) else {}


def visitor(request: Request, bearer: Bearer) -> None:
    """The token is looked up on every request, so revoking it ends its sessions."""
    request.state.token = access.identify(request, bearer, request.session.get("token"))
    access.permit(request, request.state.token)


def from_own_form(request: Request, posted: Posted) -> None:
    if request.method == "GET":
        return
    # Another tab may have signed in since this one's sign-in form was shown.
    names = ("csrf", "earlier") if request.url.path == "/sign-in" else ("csrf",)
    sent, known = posted.get("csrf", "").encode(), filter(None, map(request.session.get, names))
    if _is_foreign(request) or not any(secrets.compare_digest(sent, s.encode()) for s in known):
        raise HTTPException(
            403, "That form has expired, or came from another site. Reload it and try again."
        )


@router.get("/sign-in")
def ask_for_token(request: Request, store: Stored, next: str | None = None) -> Response:
    with store.transaction() as db:
        is_signed_in = tokens.marked(db, request.session.get("token", ""))
    return go_to(_own(next)) if next and is_signed_in else _ask(request, 200, next or "/", {})


@router.post("/sign-in")
def sign_in(request: Request, store: Stored, posted: Posted) -> Response:
    target, kept = _carried(posted)
    with store.transaction() as db:
        found = tokens.find(db, posted.get("token", "").strip())
        mark = found and tokens.mark_of(db, found)
    if not found:
        return _ask(request, 400, target, kept, "That token is unknown, or has been revoked.")
    if kept and not found.can_write:
        return _ask(request, 400, target, kept, _READ_ONLY)
    if request.session.get("token") != mark:  # A new secret would expire the other tabs' forms.
        earlier = request.session.get("csrf")
        request.session.clear()
        request.session.update(token=mark, earlier=earlier)
    if not kept:
        return go_to(_own(target))
    request.state.token = found
    return show_form(request, FORMS[target](filled(kept)), notice=_UNSENT)


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    request.session.clear()
    return go_to("/sign-in")


def show_problem(request: Request, status: int, detail: str) -> Response:
    path, posted = request.url.path, getattr(request.state, "posted", {})
    typed = _fields_of(path, posted)
    if status == HTTPStatus.UNAUTHORIZED and typed:
        return _ask(request, 403, path, typed, "You have been signed out.")
    if status == HTTPStatus.UNAUTHORIZED:
        wanted = path + (f"?{request.url.query}" if request.url.query else "")
        return go_to(url("/sign-in", next=wanted if request.method == "GET" else _back(request)))
    if status == HTTPStatus.FORBIDDEN and posted and path == "/sign-in":
        return _ask(request, status, *_carried(posted), "That form had expired. Sign in again.")
    if status == HTTPStatus.FORBIDDEN and typed and hasattr(request.state, "token"):
        if (token := request.state.token) and not token.can_write:
            return _ask(request, status, path, typed, _READ_ONLY)
        return show_form(request, FORMS[path](filled(typed)), status, _UNSENT)
    said = {"phrase": HTTPStatus(status).phrase, "detail": detail, "back": _back(request)}
    # Another site's post comes without the cookie, and a new one would end the session.
    return show(request, "problem", status, csrf=request.session.get("csrf", ""), **said)


def _ask(
    request: Request, status: int, target: str, kept: Mapping[str, str], refusal: str = ""
) -> Response:
    carried = {_KEPT + name: text for name, text in kept.items()}
    return show(request, "sign_in", status, next=target, kept=carried, refusal=refusal)


def _carried(posted: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """By the sign-in form: where it leads, and the fields of the form that is there."""
    kept = {key.removeprefix(_KEPT): text for key, text in posted.items() if key.startswith(_KEPT)}
    return (target := posted.get("next", "/")), _fields_of(target, kept)


def _fields_of(path: str, posted: Mapping[str, str]) -> dict[str, str]:
    form = FORMS[path]() if path in FORMS else ()
    return {field.name: posted[field.name] for field in form if field.name in posted}


def _is_foreign(request: Request) -> bool:
    # A page on another port of this host can plant a cookie, but can't hide where it posts from.
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _is_own(request: Request) -> bool:
    """Without the secret to go by. Over plain HTTP, a browser says only a post's origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    return "origin" not in request.headers or _here(request, request.headers["origin"])


def _here(request: Request, address: str) -> bool:
    ours = request.headers.get("host"), urlsplit(request.app.state.store.settings.public_url).netloc
    with suppress(ValueError):
        return urlsplit(address).netloc in filter(None, ours)
    return False


def _back(request: Request) -> str | None:
    """The page whose button was pressed."""
    if request.method == "GET" or not _here(request, page := request.headers.get("referer", "")):
        return None
    return _own(urlsplit(page)._replace(scheme="", netloc="").geturl())


def _own(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"
