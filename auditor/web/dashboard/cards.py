"""A system card's section: the form that chooses its models, and the card itself."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, Response

from auditor.core.errors import InputError
from auditor.reports import html
from auditor.reports.card import files
from auditor.reports.card.card import load_card
from auditor.reports.card.entrants import MOST
from auditor.reports.card.layout import compose
from auditor.reports.formats import format_of
from auditor.store import Store, audits
from auditor.web.access import Stored
from auditor.web.dashboard.downloads import SANDBOXED
from auditor.web.dashboard.pages import show

router = APIRouter()
_Each = Annotated[list[str], Query(default_factory=list)]


@router.get("/card")
def show_card(
    request: Request,
    store: Stored,
    run: _Each,
    step: _Each,
    name: _Each,
    monitor: str = "",
    format: str = "html",
    action: str = "",
) -> Response:
    """The form, until its `action` is to preview or to download."""
    blanks = [""] * len(run)
    rows = list(zip(run, [*step, *blanks], [*name, *blanks], strict=False))
    if not action:
        return _form(request, store, rows)
    chosen = [row for row in rows if row[0]]
    try:
        format = format_of(format, among=files.FORMATS)
        if bad := [at for _, at, _ in chosen if at and not (at.isascii() and at.isdigit())]:
            raise InputError(f'A step is a whole number, not "{bad[0]}".')
        places, names = [f"{own}@{at}" for own, at, _ in chosen], [row[2] for row in chosen]
        card = load_card(store, places, names, monitor.strip() or None)
    except InputError as error:
        return _form(request, store, rows, str(error))
    if action != "download":
        return HTMLResponse(html.render(compose(card)), headers=SANDBOXED)
    saved = SANDBOXED | {"Content-Disposition": "attachment; filename=card.zip"}
    return Response(files.archive(card, format), media_type="application/zip", headers=saved)


def _form(
    request: Request, store: Store, rows: list[tuple[str, str, str]], error: str | None = None
) -> Response:
    with store.transaction() as db:
        runs = list(audits.run_names(db).values())
    status = HTTPStatus.BAD_REQUEST if error else HTTPStatus.OK
    rows = [*rows, *[("", "", "")] * MOST][:MOST]
    return show(request, "card", status, runs=runs, rows=rows, error=error)
