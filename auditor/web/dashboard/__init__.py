"""The pages that a browser opens. Their numbers and sentences are `analysis`'s and `reports`'."""

import hashlib

from fastapi import APIRouter, Depends, FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.middleware.sessions import SessionMiddleware

from auditor.analysis.outline import Memory
from auditor.core.settings import Settings
from auditor.store.tokens import signing_key
from auditor.web.dashboard import (
    alerts,
    audits,
    cards,
    downloads,
    figures,
    pages,
    queue,
    runs,
    sessions,
    transcripts,
    watches,
)

PARTS = runs, audits, alerts, transcripts, queue, watches, figures, downloads, cards
"""Those whose pages need a session."""


def add_to(app: FastAPI, settings: Settings) -> None:
    pages.prepare()
    app.state.stretches = Memory()
    key = signing_key(settings)
    app.add_middleware(
        SessionMiddleware,
        secret_key=key,
        # Browsers share cookies among a host's ports, so each home needs a name of its own.
        session_cookie=f"auditor_{hashlib.sha256(key.encode()).hexdigest()[:8]}",
        same_site="lax",  # A strict cookie would be left behind by an alert's link in a chat.
        https_only=settings.public_url.startswith("https:"),
    )
    app.mount("/static", StaticFiles(packages=[("auditor.web", "static")]))
    noted, forms = Depends(sessions.note_form), Depends(sessions.from_own_form)
    guarded = APIRouter(dependencies=[noted, Depends(sessions.visitor), forms])
    for part in PARTS:
        guarded.include_router(part.router)
    app.include_router(guarded, include_in_schema=False)
    app.include_router(sessions.router, dependencies=[noted, forms], include_in_schema=False)
