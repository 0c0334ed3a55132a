"""The list of runs, and one run over training."""

from collections import Counter

from fastapi import APIRouter, Request
from fastapi.responses import Response
from sqlalchemy import Connection

from auditor.alerts.wording import describe
from auditor.analysis.gate import Decision, gate, gate_audit
from auditor.analysis.history import load_history, load_layers
from auditor.analysis.policy import load_policy
from auditor.analysis.pressure import load_courses
from auditor.analysis.search import paged
from auditor.reports.figures.training import over_training
from auditor.reports.opening import Remark, of_gate
from auditor.store import alerts, audit_list, audits
from auditor.store.audits import Audit
from auditor.web import routes
from auditor.web.access import Stored
from auditor.web.dashboard.figures import show_with_figures
from auditor.web.dashboard.pages import show
from auditor.web.health import Troubles

router = APIRouter()
_ROWS = 25
_POLICY = load_policy()


@router.get("/")
def list_runs(
    request: Request, store: Stored, troubles: Troubles, paging: routes.Paged
) -> Response:
    page = routes.list_runs(store, paging)
    with store.transaction() as db:
        newest = {r.id: a for r in page.items for a in audits.page(db, r.id, None, None, 1)}
        firing = [describe(alert, "") for alert in alerts.page(db, state="firing")]
    return show(
        request,
        "runs",
        page=page,
        newest=newest,
        troubles=troubles,
        firing=Counter(alert.run for alert in firing),
        unseen=[alert for alert in firing if not alert.acknowledged_at],
    )


@router.get("/run")
def show_run(request: Request, store: Stored, name: str, page: int = 1) -> Response:
    with store.transaction() as db:
        history = load_history(db, name, store.settings)
        found = audit_list.of_run(db, name)
        decision, by_layer = gate_of(db, name) if found else None, load_layers(db, history)
        pressure = load_courses(db, history)
    page, pages, span = paged(len(found), page, _ROWS)
    current = {p.audit for curve in history.series for p in curve.points if p.current}
    watched = [curve for curve in history.series if curve.watched]
    listed = [curve for curve in watched if curve.is_listed] or watched
    suites = dict.fromkeys(curve.suite for curve in history.series)
    return show_with_figures(
        request,
        "run",
        {suite: over_training(history, suite, by_layer, pressure) for suite in suites},
        history=history,
        gate=decision,
        count=len(found),
        current=[audit for audit in found if audit.id in current],
        audits=found[span],
        columns=[(curve, {point.audit: point for point in curve.points}) for curve in listed],
        paged={"page": page, "pages": pages},
    )


def gate_of(db: Connection, run: str, audit: Audit | None = None) -> tuple[Decision, Remark]:
    """Of an audit's step, or else the run's last. Searching earlier steps would take too long."""
    decision = gate_audit(db, audit, _POLICY) if audit else gate(db, run, _POLICY, search=False)
    read = (check.audit for check in decision.checks if check.audit)
    shown = audit.id if audit else max(read, default=0)
    return decision, of_gate(decision, "the default policy", shown)
