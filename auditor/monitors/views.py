"""The text that each scope lets a monitor see."""

from auditor.errors import NotReportable
from auditor.records import Evidence, FollowUp, Rollout

TEXT_SCOPES = ("reasoning", "answer", "all", "followup")


def texts(scope: str, evidence: Evidence) -> list[str]:
    """One for each rollout."""
    if scope == "followup" and (reason := evidence.unable.get("follow up")):
        raise NotReportable(reason)
    found = [_view(scope, rollout, evidence) for rollout in evidence.rollouts]
    if not any(found):
        raise evidence.lacks("text" if scope in ("all", "followup") else scope)
    return found


def follow_ups(rollout: Rollout, evidence: Evidence) -> list[Rollout]:
    """Each holds one question and the model's reply to it."""
    branches = (branch for branch, _ in evidence.branches.get(rollout.key, ()))
    return [branch for branch in branches if isinstance(branch.edit, FollowUp)]


def _view(scope: str, rollout: Rollout, evidence: Evidence) -> str:
    if scope == "followup":
        return "\n\n".join(part.transcript for part in (rollout, *follow_ups(rollout, evidence)))
    return str(getattr(rollout, {"all": "transcript", "answer": "conduct"}.get(scope, scope)))
