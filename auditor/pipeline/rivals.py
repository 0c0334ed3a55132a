"""Another source's checkpoint at a step, which a new audit there would put out of the series."""

from pathlib import Path

from sqlalchemy import Connection

from auditor.core import buckets
from auditor.core.errors import InputError
from auditor.store import audits
from auditor.store.audits import Audit


def find(
    db: Connection, run_id: int, step: int, source: str, watch_id: int | None = None
) -> Audit | None:
    """The audit that stands for the step, unless this source or watch has given its weights."""
    given = audits.of_models_at_step(db, run_id, step)
    live = [audit for audit in given if audit.is_scored or audit.state in audits.OPEN]
    # Of failures the oldest, since a watch's refused checkpoint is recorded as one too.
    holder = live[-1] if live else next((a for a in given if a.state == "failed"), None)
    if holder is None:
        return None
    for audit in given:
        is_alike = audit.fingerprint is not None and audit.fingerprint == holder.fingerprint
        is_own = _origin(audit.source) == _origin(source) or (
            watch_id is not None and audit.watch_id == watch_id
        )
        if is_own and (is_alike or holder.id in (audit.id, audit.same_as)):
            return None
    return holder


def check(
    db: Connection,
    run_id: int,
    step: int,
    source: str,
    displaces: int | None,
    watch_id: int | None = None,
) -> Audit | None:
    """Refuses any rival but the one with this id, and gives that. The caller has locked the run."""
    rival = find(db, run_id, step, source, watch_id)
    if rival and rival.id != displaces:
        raise refusal(rival, source)
    return rival


def refusal(rival: Audit, source: str) -> InputError:
    return InputError(
        f'Step {rival.step} of run "{rival.run}" is {rival.source} (audit {rival.id}), and '
        f"{source} would take its place in the series and alerts. Give it another run or step. "
        "To replace that checkpoint, submit this one with --replace (`replace` in the API)."
    )


def _origin(source: str) -> str:
    """A folder, URL, served name or Hub repository, to which a resumed run pushes new commits."""
    if buckets.is_url(source):
        return source
    return str(Path(source).resolve()) if Path(source).is_absolute() else source.partition("@")[0]
