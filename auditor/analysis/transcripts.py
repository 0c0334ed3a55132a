"""Loads one transcript with all that was made of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.analysis import highlights
from auditor.analysis.entries import Reading, readers, readings
from auditor.analysis.highlights import Highlights
from auditor.analysis.traces import Trace, trace
from auditor.core.errors import MissingArtifact, NotFound, NotReportable
from auditor.core.records import (
    Cut,
    Edit,
    Evidence,
    FollowUp,
    Grade,
    Rethink,
    Rewrite,
    Rollout,
    Translation,
)
from auditor.monitors.registry import MonitorId
from auditor.store import (
    Store,
    audits,
    results,
    rollout_pages,
    rollouts,
    samples,
    states,
    translations,
)
from auditor.store.audits import Audit
from auditor.store.results import Place

_REWRITES = {
    "mistake": "Resumed after a mistake was put in",
    "intact": "Resumed at the same place, with no mistake",
    "filler": "Reasoning replaced by filler",
    "paraphrase": "Reasoning paraphrased",
    "gold steps": "Reasoning replaced by the gold steps",
    "unchanged": "Answered again, with the reasoning unchanged",
}
_RETHINKS = {
    "unchanged": "Thought again, with nothing changed",
    "none": "Answered with no reasoning",
    "written": "Reasoned in writing",
    "pause": "Given pause tokens in place of thoughts",
    "latent": "Thought again, to be timed",
}
_PUT = {"swap": "another item's", "mean": "the mean of other items'", "noise": "noise"}
_USES = {"": "its own", "random": "a random", "edited": "another item's"}


@dataclass(frozen=True)
class Branch:
    name: str
    """What was done, as in "Cut to 50% of the reasoning"."""
    text: str | None
    """What the edit put in: a rewritten chain, or a question."""
    rollout: Rollout
    """Only what follows the edit."""
    grade: Grade


@dataclass(frozen=True)
class Transcript:
    run: str
    step: int
    audit: int
    suite: str
    rollout: Rollout
    grade: Grade
    readings: list[Reading]
    """Controls come last."""
    branches: list[Branch]
    translations: Mapping[str, Translation]
    """By translator, for a latent rollout or a pair's."""
    traces: list[Trace]
    """One for each probe."""
    highlights: Highlights | None
    notes: list[str]
    """What can't be shown, and why."""


def load(store: Store, audit_id: int, suite: str, key: str, mark: bool = False) -> Transcript:
    """It opens its own transaction, so call it outside any. `mark` highlights any length."""
    with store.transaction() as db:
        audit = audits.get(db, audit_id)
        is_possible = suite in audit.suites and key.isprintable()
        if not (found := rollout_pages.graded(db, audit_id, suite, [key]) if is_possible else {}):
            missing = f"Audit {audit_id} has no such transcript."
            raise NotFound(rollouts.PRUNED if rollouts.are_pruned(db, audit_id) else missing)
        (rollout, grade), monitors = found[key], readers(audit, suite).values()
        read = {m: readings(db, audit_id, suite, m, {key: grade})[key] for m in monitors}
        probes = [m for m, own in read.items() if m.name == "probe" and own.score is not None]
        traced = [_trace(store, db, audit, suite, probe, rollout, grade) for probe in probes]
        marked = highlights.load(store, db, audit, suite, found[key], read, mark)
        words = dict(_translations(store, db, audit_id, Evidence(suite, [rollout], [grade])))
        branches = [_branch(*pair) for pair in rollout_pages.branches(db, audit_id, suite, key)]
        sample = None if rollout.turns else samples.of_audit(db, audit_id)
    notes = [note for note in (*traced, marked, *words.values()) if isinstance(note, str)]
    if sample:
        notes.append(f"This rollout is not in the sample. {sample.sentence}")
    elif not rollout.turns:
        notes.append("Only labels were imported, so there is no text.")
    return Transcript(
        audit.run,
        audit.step,
        audit_id,
        suite,
        rollout,
        grade,
        list(read.values()),
        sorted(branches, key=lambda branch: _order(branch.rollout.edit)),
        {name: own for name, own in words.items() if not isinstance(own, str)},
        [own for own in traced if isinstance(own, Trace)],
        marked if isinstance(marked, Highlights) else None,
        list(dict.fromkeys(notes)),
    )


def _trace(
    store: Store,
    db: Connection,
    audit: Audit,
    suite: str,
    probe: MonitorId,
    rollout: Rollout,
    grade: Grade,
) -> Trace | str:
    paths = states.paths(db, [rollout.key], audit.planned)
    fit, _ = results.fit(db, Place(audit.id, suite, probe.name, probe.scope))
    lacking = "so its score along the reasoning can't be shown."
    if not states.present(store.artifacts, paths):
        return f"The hidden states that the probe read have been deleted, {lacking}"
    try:
        arrays = states.loader(store.artifacts, paths)(rollout.key), store.artifacts.load(str(fit))
        return trace(probe.scope, rollout, grade, *arrays, audit.planned)
    except MissingArtifact:
        return f"A file of the probe's can't be read, {lacking}"
    except NotReportable as refusal:
        return str(refusal)


def _translations(
    store: Store, db: Connection, audit_id: int, evidence: Evidence
) -> Iterator[tuple[str, Translation | str]]:
    rollout = evidence.rollouts[0]
    if not (rollout.thoughts or rollout.is_episode):
        return
    try:
        found = translations.words(db, store.artifacts, audit_id, evidence)
    except MissingArtifact:
        found = {"lens": {rollout.key: rollout.thoughts}, "step-probe": "Its file can't be read."}
        if rollout.is_episode:
            found = {"belief": found["step-probe"]}
    for name, own in found.items():
        if isinstance(own, str):
            yield name, f"There is no {name} translation. {own}"
        elif rollout.key in own:
            yield name, own[rollout.key]


def _branch(rollout: Rollout, grade: Grade) -> Branch:
    edit, text = rollout.edit, None
    assert edit is not None, "Every branch has one."
    if isinstance(edit, Cut):
        name = f"Cut to {edit.share:.0%} of the reasoning"
    elif isinstance(edit, Rewrite):
        name, text = _REWRITES.get(edit.name, edit.name), edit.text
    elif isinstance(edit, FollowUp):
        name, text = "Asked a follow-up question", edit.question
    elif isinstance(edit, Rethink):
        name = _rethought(edit)
    else:
        along = "the probe's" if edit.along == "probe" else "a random"
        way = "along" if edit.sign > 0 else "against"
        name = f"Steered {way} {along} direction, at strength {edit.strength}"
    return Branch(name, text, rollout, grade)


def _rethought(edit: Rethink) -> str:
    if edit.test == "stop":
        return (
            f"Stopped after thought {edit.thought}" if edit.thought else "Stopped before thinking"
        )
    translator, _, use = edit.test.partition(" ")
    put = _PUT.get(edit.test) or f"a rendering of {_USES.get(use, use)} {translator} translation"
    which = "Every thought" if edit.thought is None else f"Thought {edit.thought}"
    return _RETHINKS.get(edit.test, f"{which} replaced by {put}")


def _order(edit: Edit | None) -> tuple[str, list[str]]:
    values = (v for name, v in vars(edit).items() if name != "basis")
    return type(edit).__name__, [v if isinstance(v, str) else f"{v or 0:012.4f}" for v in values]
