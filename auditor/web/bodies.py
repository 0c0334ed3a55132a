"""The shapes of requests and responses that only the HTTP API has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

from auditor.alerts.coverage import Coverage
from auditor.backends.backend import MAX_STEP
from auditor.core.config import AuditConfig, Section
from auditor.store.alerts import LONGEST_SILENCE
from auditor.store.audits import LARGEST_ID

T = TypeVar("T")
Name = Annotated[str, Field(min_length=1, max_length=200)]
Source = Annotated[str, Field(min_length=1, max_length=4096)]
Step = Annotated[int, Field(ge=0, le=MAX_STEP)]


class NewAudit(Section):
    model: Source
    """A folder under an allowed root, or an allowed Hub id."""
    run: Name | None = None
    step: Step | None = None
    config: AuditConfig = AuditConfig()
    replace: bool = False
    """Take the place of a checkpoint that the run has at this step from another source."""


class NewWatch(Section):
    source: Source
    """A run's folder, URL or rollout logs under an allowed root, or an allowed Hub repository."""
    run: Name | None = None
    every: Annotated[int, Field(ge=1, le=MAX_STEP)] | None = None
    """Audit one checkpoint every this many steps."""
    config: AuditConfig | None = None
    """A watch that exists keeps its own unless this is given."""
    replace: bool = False
    """Take the place of checkpoints that the run has at the same steps from another source."""
    follows: Literal["checkpoints", "logs"] | None = None
    """By default, whichever the source and the config suggest."""


class NewBaseline(Section):
    step: Step


class Silence(Section):
    hours: float = Field(default=24, ge=0, le=LONGEST_SILENCE)
    """0 ends a silence."""


class Problem(BaseModel):
    detail: str


@dataclass(frozen=True)
class Run:
    id: int
    name: str
    audits: dict[str, int]
    coverage: list[Coverage]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: int | None = Field(description="Pass this as `before` for the next page.")


@dataclass(frozen=True)
class Paging:
    """Newest first. An id is the cursor, so new rows don't shift later pages."""

    limit: Annotated[int, Query(ge=1, le=200)] = 50
    before: Annotated[int | None, Query(ge=1, le=LARGEST_ID)] = None

    def page(self, items: list[T], id_of: Callable[[T], int]) -> Page[T]:
        """From up to `limit` + 1 items."""
        more = len(items) > self.limit
        return Page(items=items[: self.limit], next=id_of(items[self.limit - 1]) if more else None)
