"""The list of runs, and one run over training."""

from collections import Counter

from fastapi import APIRouter, Request
from fastapi.responses import Response
from sqlalchemy import Connection

from auditor.alerts.wording import describe
from auditor.analysis.gate import Decision, gate, gate_audit
from auditor.analysis.history import load_layers
from auditor.analysis.outline import Outline, load_outline
from auditor.analysis.policy import load_policy
from auditor.analysis.search import paged
from auditor.analysis.standing import Steps
from auditor.backends.registry import backend_of
from auditor.reports.figures.training import over_training
from auditor.reports.opening import Remark, of_gate
from auditor.service import status
from auditor.store import alerts, audits, watches
from auditor.store.audits import Audit
from auditor.web import routes
from auditor.web.access import Stored
from auditor.web.bodies import NewBaseline
from auditor.web.dashboard import downloads
from auditor.web.dashboard.figures import show_with_figures
from auditor.web.dashboard.forms import BaselineForm, Posted, act_on, filled, show_form
from auditor.web.dashboard.pages import show, url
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
        steps = Steps(db, audits.run_named(db, name))
        outline = load_outline(db, name, store.settings, request.app.state.stretches, steps.filed)
        page, pages, span = paged(len(steps.filed), page, _ROWS)
        history, listed = outline.history, steps.filed[::-1][span]
        own = outline.points(db, {audit.step for audit in listed})
        decision = gate_of(db, name, steps=steps) if listed else None
        by_layer, followed = load_layers(db, history), watches.page(db, steps.run_id)
        lasts = (audit for audited in outline.suites.values() for audit in audited.kept[-1:])
        last = max(lasts, key=lambda audit: (audit.step, audit.id), default=None)
        latest = audits.get(db, last.id) if last else None
    points = {curve.series: {point.audit: point for point in curve.points} for curve in own}
    watched = [curve for curve in history.series if curve.watched]
    columns = [curve for curve in watched if curve.is_listed] or watched
    return show_with_figures(
        request,
        "run",
        {
            s: over_training(history, s, by_layer, outline.pressure, outline.stretches.get(s, ()))
            for s in outline.suites
        },
        history=history,
        gate=decision,
        count=len(steps.filed),
        latest=latest,
        has_card=latest and backend_of(latest.planned).has_reasoning,
        comparisons=_comparisons(outline),
        audits=listed,
        columns=[(curve, points.get(curve.series, {})) for curve in columns],
        paged={"page": page, "pages": pages},
        watches=[status.of_watch(watch) for watch in followed],
    )


@router.get("/report")
def show_report(store: Stored, run: str, audit: int | None = None) -> Response:
    """For links, since a browser would resolve a `..` in a name that is in the path."""
    return downloads.show_report(store, run, audit)


@router.get("/baseline")
def ask_for_baseline(request: Request, run: str = "", step: int | None = None) -> Response:
    return show_form(request, BaselineForm(run=run, step=step))


@router.post("/baseline")
def move_baseline(request: Request, store: Stored, posted: Posted) -> Response:
    form = BaselineForm(filled(posted))

    def moved() -> str:
        routes.move_baseline(store, str(form.run.data), NewBaseline(step=form["step"].data))
        return url("/run", name=form.run.data)

    return act_on(request, form, moved)


def _comparisons(outline: Outline) -> dict[str, str]:
    """By suite, from its baseline to its latest audit, or from its first if those are one."""
    found = {}
    for suite, own in outline.suites.items():
        if len(own.steps) > 1:
            last = own.kept[-1].id
            first = own.kept[0].id if own.baseline in (None, last) else own.baseline
            found[suite] = url("/compare", a=first, b=last)
    return found


def gate_of(
    db: Connection, run: str, audit: Audit | None = None, steps: Steps | None = None
) -> tuple[Decision, Remark]:
    """Of an audit's step, or else the run's last. Searching earlier steps would take too long."""
    if audit:
        decision = gate_audit(db, audit, _POLICY)
    else:
        decision = gate(db, run, _POLICY, search=False, steps=steps)
    read = {check.audit for check in decision.checks if check.audit}
    shown = audit.id if audit else read.pop() if len(read) == 1 else 0
    return decision, of_gate(decision, "the default policy", shown)
