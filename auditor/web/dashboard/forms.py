"""The forms that people type into, and how each is shown again with what was typed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, ClassVar

from fastapi import Depends, Request
from fastapi.datastructures import FormData
from fastapi.responses import Response
from wtforms import (
    BooleanField,
    Form,
    HiddenField,
    IntegerField,
    SelectField,
    StringField,
    TextAreaField,
)
from wtforms.validators import AnyOf, DataRequired, InputRequired, Length, NumberRange, Optional

from auditor.backends.backend import MAX_STEP
from auditor.core import presets
from auditor.core.config import AuditConfig, load_config
from auditor.core.errors import InputError, printable
from auditor.service import status
from auditor.suites import SUITES
from auditor.web.dashboard.pages import go_to, show

_PRESETS: Any = ["none", *presets.NAMES]  # The stubs know only pairs, which WTForms deprecates.
_TRIMMED = [lambda text: (text or "").strip()]


class _Configured(Form):
    run = StringField("Run", [Length(max=200)], _TRIMMED, "By default, from the folder’s name.")
    replace = BooleanField("Replace another source’s checkpoint at the same step")
    preset = SelectField("Preset", choices=_PRESETS, default="none")
    suites = StringField("Suites", description="Names or task files, separated by commas.")
    items = IntegerField("Items", [Optional(), NumberRange(1)], description="Of each suite.")
    samples = IntegerField("Samples", [Optional(), NumberRange(1)], description="Of each prompt.")
    config = TextAreaField("Config", description="YAML, as in a file. The fields above win.")

    def settings(self) -> AuditConfig:
        """Read as a file is, so that the same YAML is refused, in the same words."""
        suites = [name.strip() for name in (self.suites.data or "").split(",") if name.strip()]
        preset = None if self.preset.data == "none" else self.preset.data
        sizes = {"items": self.items.data, "samples": self.samples.data}
        with NamedTemporaryFile(suffix=".yaml") as file:
            Path(file.name).write_text(self.config.data or "", encoding="utf-8")
            try:
                return load_config(file.name, preset=preset, suites=suites or None, **sizes)
            except InputError as error:
                told = str(error).replace(f"config {file.name}", "config")
                raise InputError(told.replace(file.name, "Config")) from None


class AuditForm(_Configured):
    page: ClassVar = "submit"
    model = StringField("Model", [DataRequired(), Length(max=4096)], _TRIMMED)
    step = IntegerField(
        "Step", [Optional(), NumberRange(0, MAX_STEP)], description="By default, the checkpoint’s."
    )


class WatchForm(_Configured):
    page: ClassVar = "watch"
    follows = HiddenField(validators=[AnyOf(["checkpoints", "logs"])], default="checkpoints")
    source = StringField("Source", [DataRequired(), Length(max=4096)], _TRIMMED)
    is_early = BooleanField("Training is yet to create it")
    every = IntegerField(
        "Every", [Optional(), NumberRange(1, MAX_STEP)], description="One step in so many."
    )


class BaselineForm(Form):
    page: ClassVar = "baseline"
    run = StringField("Run", [DataRequired(), Length(max=200)])
    step = IntegerField(
        "Step", [InputRequired(), NumberRange(0, MAX_STEP)], description="One that has an audit."
    )


Typed = AuditForm | WatchForm | BaselineForm
FORMS: Mapping[str, type[Typed]] = {f"/{f.page}": f for f in (AuditForm, WatchForm, BaselineForm)}
"""By the path that shows each, and that it is posted to."""


async def _posted(request: Request) -> dict[str, str]:
    return {key: text for key, text in (await request.form()).items() if isinstance(text, str)}


Posted = Annotated[dict[str, str], Depends(_posted)]


def filled(fields: Mapping[str, str]) -> FormData:
    return FormData({"preset": "none", "follows": "checkpoints", **fields})


def show_form(request: Request, form: Typed, code: int = 200, notice: str = "") -> Response:
    store = request.app.state.store
    with store.transaction() as db:
        queues = status.of_service(store, db).queues
    is_staffed = any(queue.is_open for queue in queues if queue.name == "cpu")
    values = {"form": form, "suites": SUITES, "is_staffed": is_staffed, "notice": notice}
    return show(request, form.page, code, **values)


def act_on(request: Request, form: Typed, action: Callable[[], str]) -> Response:
    """Goes to the path that the action gives, or else shows the form with what is wrong."""
    try:
        if form.validate():
            return go_to(action())
    except InputError as error:
        form.form_errors.append(printable(str(error)[:2000]))
    return show_form(request, form, 400)
