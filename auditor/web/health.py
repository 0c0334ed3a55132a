"""Health checks, and Prometheus metrics from the database, which any replica can serve."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import select

from auditor.alerts import stalls
from auditor.alerts.delivery import undeliverable
from auditor.service import broker, status
from auditor.store import Store, alerts, audits, disk, watches
from auditor.web.access import Stored, guard
from auditor.web.bodies import Problem

router = APIRouter(tags=["service"])


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Problem}})
def is_ready(store: Stored) -> dict[str, str]:
    """Whether the database answers, and the broker if there is one."""
    with store.transaction() as db:
        db.execute(select(1))
    if store.settings.broker_url:
        broker.ping(store.settings.broker_url)
    return {"status": "ok"}


@router.get("/stallz", responses={503: {"model": Problem}})
def is_auditing(request: Request, store: Stored) -> dict[str, str]:
    """Fails while any run is stalled, or none could be known to be. It names no run or path."""
    if disk.shortage(store.settings):
        raise HTTPException(503, "The disk is full.")
    with store.transaction() as db:
        count = len(stalls.stalled_runs(db, store.settings))
    if count:
        raise HTTPException(503, f"Audits are stalled in {count} of the runs. See the dashboard.")
    if request.app.state.sweeper.trouble:
        raise HTTPException(503, "The last sweep failed. The log has the cause.")
    return {"status": "ok"}


def _troubles(request: Request, store: Stored) -> list[str]:
    """What is wrong with the service as a whole, which no alert may be able to say."""
    with store.transaction() as db:
        found = undeliverable(db, store.settings)
    if full := disk.shortage(store.settings):
        return [full, *found]
    if trouble := request.app.state.sweeper.trouble:
        return [f"Alerts may be missing, as the last sweep failed. {trouble}", *found]
    return found


Troubles = Annotated[list[str], Depends(_troubles)]


@router.get("/metrics", dependencies=[Depends(guard)], response_class=PlainTextResponse)
def metrics(store: Stored) -> Response:
    return Response(generate_latest(_Gauges(store)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Gauges:
    store: Store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self.store.transaction() as db:
            service, live = status.of_service(self.store, db), watches.live(db)
            firing = alerts.page(db, state="firing")
            stalled, names = stalls.stalled_runs(db, self.store.settings), audits.run_names(db)
        by_state = {(state,): count for state, count in service.audits.items()}
        yield _gauge("audits", "Audits, by state.", ["state"], by_state)
        for field, text in (
            ("queued", "Jobs that are ready for a worker."),
            ("running", "Jobs that a worker has."),
            ("workers", "Workers that are alive."),
        ):
            by_queue = {(queue.name,): getattr(queue, field) for queue in service.queues}
            yield _gauge(f"queue_{field}", text, ["queue"], by_queue)
        by_kind = Counter((alert.run, alert.content.kind) for alert in firing)
        yield _gauge("alerts_firing", "Alerts that are firing.", ["run", "kind"], by_kind)
        by_run = {(name,): run_id in stalled for run_id, name in names.items()}
        yield _gauge(
            "run_stalled", "1 if its audits are due and aren't happening.", ["run"], by_run
        )
        is_full = bool(disk.shortage(self.store.settings))
        yield _gauge("disk_full", "1 if AUDITOR_HOME has no room left.", [], {(): is_full})
        late = "Notices that a destination has refused so far, or that were given up on."
        yield _gauge("notices_undelivered", late, [], {(): service.undelivered})
        polled = {(w.run, str(w.id)): w.polled_at.timestamp() for w in live if w.polled_at}
        text = "When each watch was last polled."
        yield _gauge("watch_polled_timestamp_seconds", text, ["run", "watch"], polled)


def _gauge(
    name: str, text: str, labels: list[str], values: Mapping[Any, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"auditor_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
