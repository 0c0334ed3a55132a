"""The queue, and what adds an audit to it or takes one out."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from auditor.core.errors import InputError
from auditor.service import status
from auditor.store import audits, watches
from auditor.web import routes
from auditor.web.access import Stored
from auditor.web.bodies import NewAudit
from auditor.web.dashboard.forms import AuditForm, Posted, act_on, filled, show_form
from auditor.web.dashboard.pages import go_to, show
from auditor.web.health import Troubles

router = APIRouter()
_SHOWN = 25


@router.get("/queue")
def show_queue(request: Request, store: Stored, troubles: Troubles) -> Response:
    with store.transaction() as db:
        service = status.of_service(store, db)
        active = [
            a for state in audits.OPEN[::-1] for a in audits.page(db, None, state, None, _SHOWN)
        ]
        return show(
            request,
            "queue",
            service=service,
            troubles=troubles,
            active=[status.of_audit(db, audit, store.settings) for audit in active],
            ended=[status.of_audit(db, a, store.settings) for a in audits.last_ended(db, _SHOWN)],
            watches=[status.of_watch(watch) for watch in watches.live(db)],
        )


@router.get("/submit")
def ask_for_audit(request: Request) -> Response:
    return show_form(request, AuditForm())


@router.post("/submit")
def submit(request: Request, store: Stored, posted: Posted) -> Response:
    form = AuditForm(filled(posted))

    def submitted() -> str:
        same = {name: form[name].data for name in ("model", "step", "replace")}
        body = NewAudit(run=form.run.data or None, config=form.settings(), **same)
        return f"/audits/{routes.submit_audit(store, body).id}"

    return act_on(request, form, submitted)


@router.post("/audits/{audit}/cancel")
def cancel(store: Stored, audit: int) -> Response:
    return go_to(f"/audits/{routes.cancel_audit(store, audit).id}")


@router.post("/audits/{audit}/retry")
def retry(store: Stored, audit: int) -> Response:
    try:
        audit = routes.retry_audit(store, audit).id
    except InputError:
        # An earlier press may have been seen through already, and then the result is the answer.
        if routes.get_audit(store, audit).state in audits.STOPPED:
            raise
    return go_to(f"/audits/{audit}")
