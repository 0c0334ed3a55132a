"""One audit, and a comparison of two."""

from fastapi import APIRouter, Request
from fastapi.responses import Response
from sqlalchemy import Connection

from auditor.analysis.comparison import Comparison, compare, compare_steps
from auditor.analysis.result import Result, load_result
from auditor.analysis.standing import Steps
from auditor.core.errors import InputError
from auditor.reports import opening, report
from auditor.reports.figures.audit import of_audit
from auditor.reports.figures.differences import of_comparison
from auditor.reports.formats import FORMATS
from auditor.reports.opening import Remark
from auditor.reports.sections import tables
from auditor.reports.summary import Summary, summarise
from auditor.service import status
from auditor.store import audit_list, audits, looks, rollouts
from auditor.store.audits import Audit
from auditor.web.access import Stored
from auditor.web.dashboard.figures import show_with_figures
from auditor.web.dashboard.pages import show
from auditor.web.dashboard.runs import gate_of

router = APIRouter()
_CHOICES = 500


@router.get("/audits/{audit}")
def show_audit(request: Request, store: Stored, audit: int) -> Response:
    with store.transaction() as db:
        found = audits.get(db, audit)
        standing = status.of_audit(db, found, store.settings)
        if not found.is_scored:
            return show(request, "waiting", audit=standing, service=status.of_service(store, db))
        result, baselines = load_result(db, audit), looks.baselines_of(db, found.run_id)
        summaries, decision = summarise(result), gate_of(db, found.run, found)
        pruned = rollouts.PRUNED if rollouts.are_pruned(db, audit) else None
        changes = {s.suite: _changes(db, result, s, baselines.get(s.suite)) for s in summaries}
    return show_with_figures(
        request,
        "audit",
        {summary.suite: of_audit(summary) for summary in summaries},
        audit=standing,
        via=result.planned.via,
        gate=decision,
        summaries=summaries,
        changes=changes,
        baseline=next((b for suite, b in baselines.items() if suite in found.suites), None),
        pruned=pruned,
        formats=FORMATS,
        no_channel=opening.NO_CHANNEL,
        of_flaws=opening.of_flaws,
        tables=tables,
    )


@router.get("/compare")
def show_comparison(
    request: Request, store: Stored, a: int | None = None, b: int | None = None
) -> Response:
    comparison, refusal = None, None
    with store.transaction() as db:
        chosen = [audits.get(db, number) for number in (a, b) if number is not None]
        recent = audit_list.finished(db, _CHOICES)
        try:
            comparison = _compared(db, *chosen) if len(chosen) == 2 else None
        except InputError as error:
            refusal = str(error)
    choices = {*recent, *(audit_list.Listed(c.id, c.run, c.step, tuple(c.suites)) for c in chosen)}
    return show_with_figures(
        request,
        "comparison",
        {"all": of_comparison(comparison) if comparison else []},
        a=a,
        b=b,
        choices=sorted(choices, key=lambda audit: (audit.step, audit.id)),
        comparison=comparison,
        refusal=refusal,
    )


def _compared(db: Connection, before: Audit, after: Audit) -> Comparison:
    """Audits of different suites stand for their steps, which may share one."""
    is_same_step = (before.run_id, before.step) == (after.run_id, after.step)
    if is_same_step or not set(before.suites).isdisjoint(after.suites):
        return compare(db, before.id, after.id)
    return compare_steps(db, *(Steps(db, side.run_id).beside(side) for side in (before, after)))


def _changes(db: Connection, result: Result, now: Summary, base: Audit | None) -> list[Remark]:
    tested = looks.of_audit(db, result.audit)
    *first, changes = report.remarks(db, result, now, tested, base.id if base else None)
    return [*filter(None, first), *changes]
