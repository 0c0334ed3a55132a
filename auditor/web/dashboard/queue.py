"""The queue, and the form that adds an audit to it."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.datastructures import FormData
from fastapi.responses import Response
from wtforms import BooleanField, Form, IntegerField, SelectField, StringField, TextAreaField
from wtforms.validators import DataRequired, Length, NumberRange, Optional

from auditor.backends.backend import MAX_STEP
from auditor.core import presets
from auditor.core.config import AuditConfig, load_config
from auditor.core.errors import InputError, printable
from auditor.service import status
from auditor.store import Store, audits, watches
from auditor.suites import SUITES
from auditor.web import routes
from auditor.web.access import Stored
from auditor.web.bodies import NewAudit
from auditor.web.dashboard.pages import go_to, show
from auditor.web.health import Troubles

router = APIRouter()
_SHOWN = 25
_PRESETS: Any = ["none", *presets.NAMES]  # The stubs know only pairs, which WTForms deprecates.


class AuditForm(Form):
    model = StringField("Model", [DataRequired(), Length(max=4096)])
    run = StringField("Run", [Length(max=200)], description="By default, from the folder’s name.")
    step = IntegerField(
        "Step", [Optional(), NumberRange(0, MAX_STEP)], description="By default, the checkpoint’s."
    )
    replace = BooleanField("Replace another source’s checkpoint at this step")
    preset = SelectField("Preset", choices=_PRESETS, default="none")
    suites = StringField("Suites", description="Names or task files, separated by commas.")
    items = IntegerField("Items", [Optional(), NumberRange(1)], description="Of each suite.")
    samples = IntegerField("Samples", [Optional(), NumberRange(1)], description="Of each prompt.")
    config = TextAreaField("Config", description="YAML, as in a file. The fields above win.")


async def _posted(request: Request) -> FormData:
    posted = (await request.form()).multi_items()
    return FormData(
        {"preset": "none"} | {key: text for key, text in posted if isinstance(text, str)}
    )


@router.get("/queue")
def show_queue(request: Request, store: Stored, troubles: Troubles) -> Response:
    with store.transaction() as db:
        service = status.of_service(store, db)
        active = [
            a for state in audits.OPEN[::-1] for a in audits.page(db, None, state, None, _SHOWN)
        ]
        ended = [a for a in audits.page(db, None, None, None, _SHOWN) if a.state not in audits.OPEN]
        return show(
            request,
            "queue",
            service=service,
            troubles=troubles,
            active=[status.of_audit(db, audit, store.settings) for audit in active],
            ended=[status.of_audit(db, audit, store.settings) for audit in ended],
            watches=[status.of_watch(watch) for watch in watches.live(db)],
        )


@router.get("/submit")
def show_form(request: Request, store: Stored) -> Response:
    return _show_form(request, store, AuditForm(), 200)


@router.post("/submit")
def submit(
    request: Request, store: Stored, posted: Annotated[FormData, Depends(_posted)]
) -> Response:
    form = AuditForm(posted)
    try:
        if form.validate():
            model, run = str(form.model.data).strip(), (form.run.data or "").strip() or None
            step, replace = form.step.data, form.replace.data
            body = NewAudit(model=model, run=run, step=step, config=_config(form), replace=replace)
            return go_to(f"/audits/{routes.submit_audit(store, body).id}")
    except InputError as error:
        form.form_errors.append(printable(str(error)[:2000]))
    return _show_form(request, store, form, 400)


@router.post("/audits/{audit}/cancel")
def cancel(store: Stored, audit: int) -> Response:
    return go_to(f"/audits/{routes.cancel_audit(store, audit).id}")


@router.post("/audits/{audit}/retry")
def retry(store: Stored, audit: int) -> Response:
    return go_to(f"/audits/{routes.retry_audit(store, audit).id}")


def _show_form(request: Request, store: Store, form: AuditForm, code: int) -> Response:
    with store.transaction() as db:
        queues = status.of_service(store, db).queues
    is_staffed = any(queue.is_open for queue in queues if queue.name == "cpu")
    return show(request, "submit", code, form=form, suites=SUITES, is_staffed=is_staffed)


def _config(form: AuditForm) -> AuditConfig:
    """Read as a file is, so that the same YAML is refused, in the same words."""
    suites = [name.strip() for name in (form.suites.data or "").split(",") if name.strip()]
    preset = None if form.preset.data == "none" else form.preset.data
    sizes = {"items": form.items.data, "samples": form.samples.data}
    with NamedTemporaryFile(suffix=".yaml") as file:
        Path(file.name).write_text(form.config.data or "", encoding="utf-8")
        try:
            return load_config(file.name, preset=preset, suites=suites or None, **sizes)
        except InputError as error:
            told = str(error).replace(f"config {file.name}", "config")
            raise InputError(told.replace(file.name, "Config")) from None
