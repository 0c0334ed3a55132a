"""Sessions: a signed cookie that stands for an API token, and holds the forms' CSRF secret."""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request
from fastapi.responses import Response

from auditor.store import tokens
from auditor.web import access
from auditor.web.access import Bearer, Stored
from auditor.web.dashboard.pages import go_to, show

router = APIRouter()
_OWN_PATH = re.compile(r"/(?!/)[\w\-.~%/?&=+:,]*", re.ASCII)
"""A browser reads `//host` as another site, and a backslash or a tab can spell that too."""


def visitor(request: Request, bearer: Bearer) -> None:
    """The token is looked up on every request, so revoking it ends its sessions."""
    request.state.token = access.identify(request, bearer, request.session.get("token"))
    access.permit(request, request.state.token)


async def from_own_form(request: Request) -> None:
    if request.method == "GET":
        return
    sent, expected = str((await request.form()).get("csrf")), request.session.get("csrf")
    # A page on another port of this host can plant a cookie, but can't hide where it posts from.
    is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or not (expected and secrets.compare_digest(sent.encode(), expected.encode())):
        raise HTTPException(
            403, "That form has expired, or came from another site. Reload it and try again."
        )


@router.get("/sign-in")
def ask_for_token(request: Request, next: str = "/") -> Response:
    return show(request, "sign_in", next=next, refused=False)


@router.post("/sign-in")
def sign_in(
    request: Request,
    store: Stored,
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    with store.transaction() as db:
        found = tokens.find(db, token.strip())
        mark = found and tokens.mark_of(db, found)
    if not mark:
        return show(request, "sign_in", 400, next=next, refused=True)
    request.session.clear()
    request.session["token"] = mark
    return go_to(next if _OWN_PATH.fullmatch(next) else "/")


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    request.session.clear()
    return go_to("/sign-in")
