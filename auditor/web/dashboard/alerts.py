"""Alerts, and the items behind one."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response

from auditor.alerts.wording import describe, ending, last_good, recent, reference
from auditor.analysis import changed_phrases
from auditor.analysis.changed_items import missed_now
from auditor.analysis.outline import load_outline
from auditor.analysis.pressure import contrast
from auditor.reports.figures.training import over_training
from auditor.store import alerts, audits
from auditor.web import routes
from auditor.web.access import Stored
from auditor.web.dashboard.figures import show_with_figures
from auditor.web.dashboard.pages import go_to, show

router = APIRouter()
_LATER = 4


@router.get("/alerts")
def list_alerts(
    request: Request,
    store: Stored,
    paging: routes.Paged,
    run: str | None = None,
    state: Literal["firing", "resolved"] | None = None,
) -> Response:
    page = routes.list_alerts(store, paging, run, state)
    covered = [] if page.items else routes.list_coverage(store, run)
    return show(request, "alerts", page=page, run=run, state=state, coverage=covered)


@router.get("/alerts/{alert}")
def show_alert(request: Request, store: Stored, alert: int) -> Response:
    with store.transaction() as db:
        found = alerts.get(db, alert)
        told, look = describe(found, ""), found.content.look
        memory, suites = request.app.state.stretches, [told.suite] if told.suite else []
        outline = load_outline(db, found.run, store.settings, memory, only=suites)
        audit = audits.get(db, told.audit) if told.audit else None
        steps = [step for audited in outline.suites.values() for step in audited.steps]
        steps = [step for step in steps if step > (told.step or 0)]
        if told.state == "resolved":  # What came after its end is another matter, good or bad.
            end = found.content.end
            steps = [step for step in steps if end is not None and step <= end]
        # The first too, in case the last have other settings.
        exact = outline.points(db, {told.baseline_step or 0, *steps[:_LATER], *steps[-_LATER:]})
        pair = contrast(db, told) if told.kind == "pressure" else None
    history, pressure, stretches = outline.history, outline.pressure, outline.stretches
    figures = {s: over_training(history, s, (), pressure, stretches.get(s, ())) for s in suites}
    others = [a for a in history.alerts if look and a.step == told.step and a.id != alert]
    if pair:
        values = {"alert": told, "look": look, "audit": audit, "others": others, "pair": pair}
        return show_with_figures(request, "pressure", figures, last_good=last_good, **values)
    curves = [curve for curve in exact if look and curve.series == look.series]
    points = [point for curve in curves for point in curve.points if point.current]
    later = [point for point in points if steps and steps[0] <= point.step <= steps[-1]]
    return show_with_figures(
        request,
        "alert",
        figures,
        alert=told,
        look=look,
        before=look and reference(look),
        after=look and recent(look, told.step),
        audit=audit,
        baseline=next((p.audit for p in points if p.step == told.baseline_step), None),
        later=later[-_LATER:],
        ending=ending(found.content) if told.state == "resolved" else None,
        wording=changed_phrases.of_alert(store, found),
        last_good=last_good,
        others=others,
    )


@router.get("/alerts/{alert}/items")
def show_changed_items(request: Request, store: Stored, alert: int, page: int = 1) -> Response:
    with store.transaction() as db:
        told, changes = describe(alerts.get(db, alert), ""), missed_now(db, alert, page)
    return show(request, "changes", alert=told, changes=changes)


@router.post("/alerts/{alert}/acknowledge")
def acknowledge(store: Stored, alert: int) -> Response:
    return go_to(f"/alerts/{routes.acknowledge_alert(store, alert).id}")
