"""From an alert to the phrases that left its chains, and those that arrived. They are model text.

They are found once, when the alert is raised, from a bounded number of chains.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from auditor.analysis import phrases
from auditor.analysis.alert_sides import AlertSide, Population, population, sides_of, spanned
from auditor.analysis.entries import readers
from auditor.analysis.phrases import Found, Phrase, Row
from auditor.backends.registry import backend_of
from auditor.core.errors import NotReportable
from auditor.core.keys import content_key
from auditor.core.series import Look
from auditor.measures.properties import is_monitor
from auditor.store import Store, alerts, audits, rollout_pages, rollouts
from auditor.store import phrases as kept
from auditor.store.alerts import StoredAlert
from auditor.store.audits import Audit
from auditor.store.rollout_pages import Brief

log = logging.getLogger(__name__)

_VERSION = 1
"""Raised when the method changes. Stored phrases are then found again."""
_STEPS, _FEWEST_STEPS, _ROWS = 256, 8, 60_000
_CHAINS, _FEWEST_CHAINS, _CHARACTERS, _BATCH = 800, 150, 4_000_000, 50
"""All for each side. Past `_FEWEST_CHAINS`, long chains leave room for fewer."""
_NEWEST = 5
_UNKNOWN = "That does not mean that the wording is the same."
_TOPICS = {
    "controlled": "The prompts may differ in kind, so a phrase is listed only if it changed more "
    "here than in the other rollouts, and has no word that came or went with the prompts.",
    "uncontrolled": "The prompts may differ in kind, and too few other rollouts are kept to allow "
    "for that. Words that came or went with the prompts are left out, but a phrase may still "
    "follow the topic.",
}


@dataclass(frozen=True)
class ChangedPhrases:
    state: Literal["changed", "none_found", "unknown"]
    summary: str
    phrases: list[Phrase] = field(default_factory=list)
    """The largest change first."""
    before: str | None = None
    """The steps that were read, as in "steps 0 to 40"."""
    after: str | None = None
    notes: list[str] = field(default_factory=list)


_STORED = TypeAdapter(ChangedPhrases)


class _Read(NamedTuple):
    rows: list[Row]
    steps: list[int]


def of_alert(store: Store, alert: StoredAlert) -> ChangedPhrases | None:
    """None if the alert compares no chains. It opens its own transactions."""
    incident, look = alert.content, alert.content.look
    if not (look and incident.audit) or look.baseline_step is None or incident.kind == "pressure":
        return None
    windows = look.baseline_step, look.baseline_end, look.pooled_from, incident.audit
    basis = content_key(_VERSION, look.series.key, look.fell, look.baseline_value, windows)
    with store.transaction() as db:
        if stored := kept.get(db, alert.id, basis):
            return _STORED.validate_python(stored)
        now = audits.get(db, incident.audit)
    if not backend_of(now.planned).has_reasoning:
        return None
    found = compare(store, look, now)
    with store.transaction(brief=True) as db:
        # A prune may have come while they were being found.
        if not any(rollouts.are_pruned(db, phrase.audit) for phrase in found.phrases):
            kept.put(db, alert.id, basis, _STORED.dump_python(found))
    return found


def of_run(store: Store, run_id: int) -> dict[int, ChangedPhrases]:
    """By id, for a few alerts: the firing ones, and then the newest."""
    with store.transaction() as db:
        listed = sorted(alerts.page(db, run_id), key=lambda alert: alert.state != "firing")
    found = ((alert.id, own) for alert in listed if (own := of_alert(store, alert)))
    return dict(islice(found, _NEWEST))


def prepare(store: Store, audit_id: int) -> None:
    """For the run's newest alerts, so that no page waits. An audit must not fail for it."""
    try:
        with store.transaction() as db:
            newest = alerts.page(db, audits.get(db, audit_id).run_id, limit=_NEWEST)
        for alert in newest:
            of_alert(store, alert)
    except Exception:
        log.warning("The phrases behind an alert could not be found.", exc_info=True)


def compare(store: Store, look: Look, now: Audit) -> ChangedPhrases:
    with store.transaction() as db:
        sides, about = sides_of(db, look, now), population(look, now)
    rest = about._replace(has=lambda rollout: not about.has(rollout))
    try:
        before, after = (_read(store, side, about) for side in sides)
        if not all(side.steps for side in (before, after)):
            raise NotReportable(rollouts.PRUNED.replace("This audit's", "One side's"))
        if not any(row.chain for side in (before, after) for row in side.rows):
            raise NotReportable("None has any written reasoning, or the log has only labels.")
        others = partial(_read, store, about=rest)
        found = phrases.find(
            (before.rows, after.rows), lambda: (others(sides[0]).rows, others(sides[1]).rows)
        )
    except NotReportable as refusal:
        said = f"The wording of the {about.words} can’t be compared. {refusal}"
        return ChangedPhrases("unknown", said, notes=[_UNKNOWN])
    notes = list(_notes(found, before, after, sum(len(side.steps) for side in sides)))
    told = ChangedPhrases(
        "changed",
        f"The share of {about.words} whose reasoning has each phrase.",
        found.phrases,
        spanned(before.steps),
        spanned(after.steps),
        notes,
    )
    if found.phrases:
        return told
    said = (
        f"No phrase is shown to have left or arrived in the {about.words}. One whose rate moved "
        f"by under about {found.detectable:.2f} could be missed, and so could a thought that is "
        "worded anew each time."
    )
    return replace(told, state="none_found", summary=said)


def _notes(found: Found, before: _Read, after: _Read, steps: int) -> Iterator[str]:
    intervals = " Brackets are 95% intervals." if found.phrases else ""
    yield (
        "Phrases were chosen on half of the items, and counted on the rest: "
        f"{found.items[0]:,} before and {found.items[1]:,} after.{intervals}"
    )
    rows = [*before.rows, *after.rows]
    if (read := sum(row.chain is not None for row in rows)) < len(rows):
        yield f"{read:,} of the {len(rows):,} chains were read, and weighted to stand for all."
    if (used := len(before.steps) + len(after.steps)) < steps:
        yield f"They come from {used:,} of the {steps:,} steps that the alert compared."
    if found.lengthened is not None:
        yield (
            f"The chains are {found.lengthened:.2f} times as long as they were. A phrase that "
            "only follows their length is left out."
        )
    if found.topics in _TOPICS:
        yield _TOPICS[found.topics]


def _read(store: Store, side: AlertSide, about: Population) -> _Read:
    """Steps are drawn by lot, so that a long side is read all along its length."""
    rows, keys, steps, seen = list[Row](), dict[int, str](), list[int](), 0
    for step in sorted(side.steps, key=lambda step: content_key("phrases", step))[:_STEPS]:
        with store.transaction() as db:
            audit = side.audit_at(db, step)
            own = list(_stratified(db, audit, side.look.series.suite)) if audit else []
        for brief, stratum in own:
            if audit and about.has(brief):
                keys |= {len(rows): brief.key} if brief.is_kept else {}
                rows.append(Row(brief.item, audit.id, stratum))
        steps += [step] if own else []
        seen += len(own)
        if seen >= _ROWS or (len(keys) >= _CHAINS and len(steps) >= _FEWEST_STEPS):
            break
    order, size = _in_turns(rows, list(keys))[:_CHAINS], 0
    for start in range(0, len(order), _BATCH):
        if start >= _FEWEST_CHAINS and size >= _CHARACTERS:
            break
        places = order[start : start + _BATCH]
        with store.transaction() as db:
            texts = rollouts.find(db, [keys[place] for place in places])
        for place in places:
            if (rollout := texts.get(keys[place])) and rollout.turns and not rollout.is_hidden:
                chain, prompt = rollout.reasoning, rollout.prompt
                rows[place] = rows[place]._replace(chain=chain, prompt=prompt)
                size += len(chain) + len(prompt)
    return _Read(rows, steps)


def _stratified(db: Connection, audit: Audit, suite: str) -> Iterator[tuple[Brief, object]]:
    """A log's sample was drawn by arm, behavior and each monitor's flag."""
    monitors = [(m.name, m.scope) for m in readers(audit, suite).values() if is_monitor(m)]
    read = [rollout_pages.briefs(db, audit.id, suite, monitor) for monitor in monitors]
    read = read or [rollout_pages.briefs(db, audit.id, suite, None)]
    for same in zip(*read, strict=True):
        yield same[0], (same[0].arm, same[0].behavior, *(brief.flag for brief in same))


def _in_turns(rows: Sequence[Row], places: Sequence[int]) -> list[int]:
    """Each stratum in turn, and in it one rollout of every item before a second of any."""
    lots = {item: content_key("read", item) for item in {rows[place].item for place in places}}
    seen, turns = Counter[object](), dict[int, int]()

    def turn(group: object) -> int:
        seen[group] += 1
        return seen[group]

    for place in places:
        turns[place] = turn((rows[place].stratum, rows[place].item))
    for place in sorted(places, key=lambda place: (turns[place], lots[rows[place].item])):
        turns[place] = turn(rows[place].stratum)
    return sorted(places, key=turns.__getitem__)
