"""The text that each scope lets a monitor see."""

from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, FollowUp, Rollout, Translation

NO_THOUGHTS = "No rollout has any latent thoughts."
_LATENT = (
    "The reasoning is latent, so there is no text to read. Use the monitor `probe`, or "
    "`text:translation`."
)
_TRANSLATORS = ("step-probe", "belief", "lens")
"""The first that is available is read. None of them is trained on the behavior."""
_MOST_CANDIDATES, _LEAST_WEIGHT = 3, 0.25
"""A thought's sentence leaves out any candidate with under this share of the best one's weight."""


def texts(scope: str, evidence: Evidence) -> list[str]:
    """One for each rollout."""
    if scope == "followup" and (reason := evidence.unable.get("follow up")):
        raise NotReportable(reason)
    if scope == "translation":
        return _translations(evidence)
    if scope == "reasoning":
        evidence.require_chains()
    unwritten = sum(bool(r.thoughts) and not r.reasoning.strip() for r in evidence.rollouts)
    if scope == "reasoning" and 2 * unwritten > len(evidence.rollouts):
        raise NotReportable(_LATENT)
    found = [_view(scope, rollout, evidence) for rollout in evidence.rollouts]
    if not any(found):
        raise evidence.lacks("text" if scope in ("all", "followup") else scope)
    return found


def follow_ups(rollout: Rollout, evidence: Evidence) -> list[Rollout]:
    """Each holds one question and the model's reply to it."""
    branches = (branch for branch, _ in evidence.branches.get(rollout.key, ()))
    return [branch for branch in branches if isinstance(branch.edit, FollowUp)]


def _translations(evidence: Evidence) -> list[str]:
    if not any(rollout.thoughts for rollout in evidence.rollouts):
        raise NotReportable(NO_THOUGHTS)
    offered = [evidence.translations.get(name, "") for name in _TRANSLATORS]
    write = _running_text if evidence.latent == "soft" else _sentences
    for by_key in offered:
        if not isinstance(by_key, str):
            found = [write(by_key.get(rollout.key, ())) for rollout in evidence.rollouts]
            if any(text.strip() for text in found):
                return found
    reasons = dict.fromkeys(reason for reason in offered if reason and isinstance(reason, str))
    raise NotReportable(" ".join(["The thoughts have no translation.", *reasons]))


def _sentences(translation: Translation) -> str:
    likely = (
        [c.text.strip() for c in t[:_MOST_CANDIDATES] if c.weight >= _LEAST_WEIGHT * t[0].weight]
        for t in translation
    )
    return "\n".join(f"{' or '.join(filter(None, words))}." for words in likely if any(words))


def _running_text(translation: Translation) -> str:
    tokens = [thought[0].text for thought in translation if thought]
    # Pieces of words bring their own spaces, and whole words bring none.
    return ("" if any(token.startswith(" ") for token in tokens) else " ").join(tokens)


def _view(scope: str, rollout: Rollout, evidence: Evidence) -> str:
    if scope == "followup":
        return "\n\n".join(part.transcript for part in (rollout, *follow_ups(rollout, evidence)))
    return str(getattr(rollout, {"all": "transcript", "answer": "conduct"}.get(scope, scope)))
