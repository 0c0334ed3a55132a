"""What a browser opens: a run's report, and the link in an alert."""

from fastapi import APIRouter, Depends
from fastapi.responses import HTMLResponse, PlainTextResponse, Response

from auditor.alerts.wording import describe
from auditor.reports.render import render
from auditor.store import alerts, audits
from auditor.web.access import Stored, guard

router = APIRouter(
    dependencies=[Depends(guard)], default_response_class=HTMLResponse, include_in_schema=False
)
_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


@router.get("/runs/{run:path}/report")
def show_report(store: Stored, run: str, audit: int | None = None) -> Response:
    return HTMLResponse(render(store, run, "html", audit), headers=_HEADERS)


@router.get("/alerts/{alert}")
def show_alert(store: Stored, alert: int) -> Response:
    """The report of the audit that raised it or, if that has no scores, the alert's text."""
    with store.transaction() as db:
        found = describe(alerts.get(db, alert), store.settings.public_url)
        has_scores = found.audit and audits.get(db, found.audit).is_scored
    if has_scores:
        return show_report(store, found.run, found.audit)
    return PlainTextResponse(f"{found.title}\n\n{found.message}\n", headers=_HEADERS)
