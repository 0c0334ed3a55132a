"""The JSON routes. Each is a few lines over what the commands also call."""

from operator import attrgetter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends
from sqlalchemy import Connection

from auditor.alerts import coverage
from auditor.alerts.coverage import Coverage
from auditor.alerts.wording import Alert, describe
from auditor.analysis import changed_phrases
from auditor.analysis.changed_phrases import ChangedPhrases
from auditor.analysis.history import History, load_history
from auditor.analysis.result import load_result
from auditor.core.config import AuditConfig
from auditor.core.errors import NotFound
from auditor.pipeline import lifecycle
from auditor.service import broker, status, submissions, watcher
from auditor.service.requests import Request
from auditor.service.status import AuditStatus, Service, WatchStatus
from auditor.store import Store, alerts, audits, watches
from auditor.store.audits import Audit
from auditor.web import limits
from auditor.web.access import Stored, guard
from auditor.web.bodies import NewAudit, NewBaseline, NewWatch, Page, Paging, Problem, Run, Silence

router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(guard)],
    responses={code: {"model": Problem} for code in (400, 401, 403, 404, 422, 503)},
)
Paged = Annotated[Paging, Depends()]
AuditState = Literal["queued", "running", "finished", "failed", "cancelled", "duplicate"]
_ID = attrgetter("id")


@router.get("/status", tags=["service"])
def get_status(store: Stored) -> Service:
    """Audits by state, the queues, and the workers that are alive."""
    with store.transaction() as db:
        return status.of_service(store, db)


@router.post("/audits", status_code=202, tags=["audits"])
def submit_audit(store: Stored, body: NewAudit) -> AuditStatus:
    """The same files with the same config give the audit that they already have."""
    request = limits.vet(store.settings, body.model, body.config)
    limits.refuse_missing(store.settings, body.model, "Check its spelling.")
    # Copying weights would outlast the request, so they are pinned only where they can be linked.
    audit = submissions.submit(
        store, body.model, request, body.run, body.step, copy=False, replace=body.replace
    )
    return _changed(store, audit)


@router.get("/audits", tags=["audits"])
def list_audits(
    store: Stored, paging: Paged, run: str | None = None, state: AuditState | None = None
) -> Page[AuditStatus]:
    with store.transaction() as db:
        found = audits.page(db, _run_id(db, run), state, paging.before, paging.limit + 1)
        return paging.page([status.of_audit(db, audit, store.settings) for audit in found], _ID)


@router.get("/audits/{audit}", tags=["audits"])
def get_audit(store: Stored, audit: int) -> AuditStatus:
    with store.transaction() as db:
        return status.of_audit(db, audits.get(db, audit), store.settings)


@router.get("/audits/{audit}/result", tags=["audits"])
def get_result(store: Stored, audit: int) -> dict[str, Any]:
    """What `auditor run --json` prints."""
    with store.transaction() as db:
        found = audits.get(db, audit)
        while found.same_as:
            found = audits.get(db, found.same_as)
        if not found.is_scored:
            raise NotFound(f"Audit {found.id} has no result: its state is {found.state}.")
        return load_result(db, found.id).to_dict()


@router.post("/audits/{audit}/cancel", tags=["audits"])
def cancel_audit(store: Stored, audit: int) -> AuditStatus:
    return _changed(store, submissions.cancel(store, audit))


@router.post("/audits/{audit}/retry", status_code=202, tags=["audits"])
def retry_audit(store: Stored, audit: int) -> AuditStatus:
    return _changed(store, submissions.retry(store, audit, copy=False))


@router.post("/watches", status_code=201, tags=["watches"])
def start_watch(store: Stored, body: NewWatch) -> WatchStatus:
    """`auditor watch`, run with no folder, polls it."""
    config = body.config or AuditConfig()
    request = limits.vet_watch(store.settings, body.source, config, body.every, body.follows)

    def start(given: Request | None) -> WatchStatus:
        place = store, body.source, body.run
        return status.of_watch(watcher.start(*place, given, body.every, request, body.replace))

    watch = start(request if body.config else None)
    # One that exists keeps its settings, unless they are for the other kind.
    return start(request) if {watch.follows, body.follows} == {"checkpoints", "logs"} else watch


@router.get("/watches", tags=["watches"])
def list_watches(store: Stored, paging: Paged, run: str | None = None) -> Page[WatchStatus]:
    with store.transaction() as db:
        found = watches.page(db, _run_id(db, run), paging.before, paging.limit + 1)
    return paging.page([status.of_watch(watch) for watch in found], _ID)


@router.post("/watches/{watch}/stop", tags=["watches"])
def stop_watch(store: Stored, watch: int) -> WatchStatus:
    """The audits that it has submitted go on."""
    with store.transaction(brief=True) as db:
        return status.of_watch(watcher.set_state(db, watch, "stopped"))


@router.get("/runs", tags=["runs"])
def list_runs(store: Stored, paging: Paged) -> Page[Run]:
    with store.transaction() as db:
        names = audits.run_names(db, paging.before, paging.limit + 1)
        found = []
        for run_id, name in names.items():
            covered = list(coverage.of_run(db, store.settings, run_id, name))
            found.append(Run(run_id, name, audits.count_by_state(db, run_id), covered))
    return paging.page(found, _ID)


@router.get("/coverage", tags=["alerts"])
def list_coverage(store: Stored, run: str | None = None) -> list[Coverage]:
    """Whether each suite of each run could raise an alert."""
    with store.transaction() as db:
        return coverage.of_runs(db, store.settings, _run_id(db, run))


@router.get("/runs/{run:path}/history", tags=["runs"])
def get_history(store: Stored, run: str) -> History:
    """Each series over training, refitted and frozen, with baselines, gaps, alerts and coverage."""
    with store.transaction() as db:
        return load_history(db, run, store.settings)


@router.put("/runs/{run:path}/baseline", status_code=204, tags=["runs"])
def move_baseline(store: Stored, run: str, body: NewBaseline) -> None:
    """Every audit of the run is then compared again."""
    with store.transaction(brief=True) as db:
        lifecycle.move_baseline(db, run, body.step)
    broker.nudge(store)


@router.get("/alerts", tags=["alerts"])
def list_alerts(
    store: Stored,
    paging: Paged,
    run: str | None = None,
    state: Literal["firing", "resolved"] | None = None,
) -> Page[Alert]:
    with store.transaction() as db:
        found = alerts.page(db, _run_id(db, run), state, paging.before, paging.limit + 1)
    return paging.page([describe(alert, store.settings.public_url) for alert in found], _ID)


@router.get("/alerts/{alert}", tags=["alerts"])
def get_alert(store: Stored, alert: int) -> Alert:
    with store.transaction() as db:
        return describe(alerts.get(db, alert), store.settings.public_url)


@router.get("/alerts/{alert}/wording", tags=["alerts"])
def get_wording(store: Stored, alert: int) -> ChangedPhrases | None:
    """The phrases that left the reasoning and those that arrived. Null if it compares none."""
    with store.transaction() as db:
        found = alerts.get(db, alert)
    return changed_phrases.of_alert(store, found)


@router.post("/alerts/{alert}/acknowledge", tags=["alerts"])
def acknowledge_alert(store: Stored, alert: int) -> Alert:
    with store.transaction(brief=True) as db:
        return describe(alerts.acknowledge(db, alert), store.settings.public_url)


@router.post("/alerts/{alert}/silence", tags=["alerts"])
def silence_alert(store: Stored, alert: int, body: Silence) -> Alert:
    """Holds back its notices, and those of later alerts like it in the same run."""
    with store.transaction(brief=True) as db:
        return describe(alerts.silence(db, alert, body.hours), store.settings.public_url)


def _run_id(db: Connection, run: str | None) -> int | None:
    return None if run is None else audits.run_named(db, run)


def _changed(store: Store, audit: Audit) -> AuditStatus:
    broker.nudge(store)
    with store.transaction() as db:
        return status.of_audit(db, audit, store.settings)
