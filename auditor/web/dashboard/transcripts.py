"""An audit's transcripts."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field, model_validator

from auditor.analysis import search, transcripts
from auditor.backends.registry import backend_of
from auditor.backends.terms import Terms
from auditor.store import audits
from auditor.web.access import Stored
from auditor.web.dashboard.pages import show

router = APIRouter()


class Search(BaseModel):
    suite: str | None = None
    arm: Annotated[int, Field(ge=0, le=1)] | None = None
    behavior: bool | None = None
    correct: bool | None = None
    monitor: str | None = None
    flag: bool | None = None
    item: str | None = None
    text: Annotated[str, Field(max_length=500)] | None = None
    reasoning_only: bool = False
    page: int = 1

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in given.items() if value != ""}


@router.get("/audits/{audit}/transcripts")
def list_transcripts(
    request: Request, store: Stored, audit: int, asked: Annotated[Search, Query()]
) -> Response:
    wanted = search.Filter(**asked.model_dump(exclude={"page"}))
    with store.transaction() as db:
        shown, found = audits.get(db, audit), search.search(db, audit, wanted, asked.page)
    terms = backend_of(shown.planned).terms if shown.recipe else Terms()
    return show(request, "transcripts", wanted=wanted, found=found, audit=shown, terms=terms)


@router.get("/audits/{audit}/transcript")
def show_transcript(
    request: Request, store: Stored, audit: int, suite: str, key: str, mark: bool = False
) -> Response:
    return show(request, "transcript", transcript=transcripts.load(store, audit, suite, key, mark))
