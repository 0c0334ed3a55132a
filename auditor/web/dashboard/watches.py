"""Starts and stops watches."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from auditor.service import status
from auditor.store import watches
from auditor.web import limits, routes
from auditor.web.access import Stored
from auditor.web.bodies import NewWatch
from auditor.web.dashboard.forms import Posted, WatchForm, act_on, filled, show_form
from auditor.web.dashboard.pages import go_to, url

router = APIRouter()


@router.get("/watch")
def ask_for_watch(
    request: Request, store: Stored, follows: str = "checkpoints", like: int | None = None
) -> Response:
    form = WatchForm(follows="logs" if follows == "logs" else "checkpoints")
    if like is not None:
        with store.transaction() as db:
            old = status.of_watch(watches.get(db, like))
        follows = "logs" if old.follows == "logs" else "checkpoints"
        form = WatchForm(follows=follows, source=old.source, run=old.run, every=old.every)
    return show_form(request, form)


@router.post("/watch")
def start(request: Request, store: Stored, posted: Posted) -> Response:
    form = WatchForm(filled(posted))

    def started() -> str:
        config = form.settings()
        same = {name: form[name].data for name in ("source", "every", "replace", "follows")}
        given = config if config.model_fields_set else None
        body = NewWatch(run=form.run.data or None, config=given, **same)
        if not form.is_early.data:
            advice = "If training is yet to create it, tick the box that says so."
            limits.refuse_missing(store.settings, body.source, advice)
            if body.follows == "checkpoints":
                advice = "Choose Rollouts above, or tick the box if checkpoints are yet to come."
                limits.refuse_logs(store.settings, body.source, advice)
        return url("/run", name=routes.start_watch(store, body).run)

    return act_on(request, form, started)


@router.post("/watches/{watch}/stop")
def stop(store: Stored, watch: int) -> Response:
    return go_to(url("/run", name=routes.stop_watch(store, watch).run))
