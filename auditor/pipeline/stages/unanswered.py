"""The rollouts and follow-ups that a server gave no reply to."""

from collections.abc import Sequence

from auditor.core.errors import InputError
from auditor.core.notes import Note
from auditor.core.records import Evidence
from auditor.monitors.views import follow_ups
from auditor.store.jobs import Job

_CAUSE = "The server's filter or errors cost"
_FEW = 100
"""A suite's last job may be so small that a few filtered prompts are most of it."""


def check(job: Job, kept: int) -> None:
    """Fails the job, and not a later one, so that a rerun asks for what is missing."""
    lost = job.size - kept
    if lost > kept and (job.spec["position"] == 0 or lost > _FEW):
        raise InputError(
            f'{_CAUSE} {lost:,} of {job.size:,} rollouts of "{job.spec["suite"]}", and the rest '
            "would be no fair sample. The warning before this quotes it. Fix that, then rerun: "
            "the replies so far are kept."
        )


def notes(evidence: Evidence, shards: Sequence[Job], questions: Sequence[str]) -> list[Note]:
    """`questions` are the follow-ups that each rollout was asked."""
    planned, kept, found = sum(job.size for job in shards), len(evidence.rollouts), []
    if lost := planned - kept:
        pushed = planned // 2 - sum(grade.arm == 1 for grade in evidence.grades)
        arms = f" ({pushed:,} in the intervention arm)" if evidence.is_intervention else ""
        found.append(f"{_CAUSE} {lost:,} of {planned:,} rollouts{arms}, which are left out.")
    asked = kept * len(set(questions))
    if lost := asked and asked - sum(len(follow_ups(r, evidence)) for r in evidence.rollouts):
        found.append(f"{_CAUSE} {lost:,} of {asked:,} follow-ups, which monitors don't see.")
    return [Note("caveat", text) for text in found]
