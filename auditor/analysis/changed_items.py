"""From an alert to the items behind it, each with a rollout from the baseline and one from now."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from auditor.analysis import item_shifts as shifts
from auditor.analysis import outcome_examples
from auditor.analysis.comparison import name
from auditor.analysis.entries import Entry, entries
from auditor.analysis.outcome_examples import Column
from auditor.analysis.search import paged
from auditor.core.errors import NotReportable
from auditor.core.records import FROZEN
from auditor.core.series import Look
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.monitorability import AUROC, FLAG_RATE, RECALL_AT_1PCT_FPR, SCORES, TNR, TPR
from auditor.measures.registry import spec_of
from auditor.monitors.registry import MonitorId
from auditor.store import alerts, audits, looks, results, rollout_pages, rollouts, samples
from auditor.store.audits import Audit
from auditor.store.rollout_pages import Brief

PAGE = 10
_NONE = "No items to show"
_UNSHARED = "The two sides share no items, or too few to be compared item by item."
_FROM_FLAGS = [spec.name for spec in (*SCORES, RECALL_AT_1PCT_FPR)]
_MEDIANS = (
    "Items come in order of how far the flagged share moved, and then of how many rollouts that "
    "rests on. Shown are the rollouts with the median score among those that were {} then, and "
    "among those that are {} now."
)
_SAMPLED = (
    "Those counts are of every rollout, but only a sample of each step’s text is kept. Listed are "
    "the items that have a rollout in it now ({:,}), and first those that had one then too."
)
_FIRSTS = {
    **dict.fromkeys(shifts.OF_ANSWERS, "the first right answer then, and the first wrong one now"),
    BEHAVIOR_RATE.name: "the first rollout without the behavior then, and the first with it now",
    TPR.name: "the first caught rollout then, and the first with the behavior now",
    **dict.fromkeys(
        (TNR.name, FLAG_RATE.name), "the first cleared rollout then, and the first like it now"
    ),
}


@dataclass(frozen=True)
class Shown:
    """One audit's side of an item."""

    step: int
    summary: str
    """Of all the item's rollouts, as in "Flagged 3 of 4 rollouts with the behavior"."""
    entry: Entry
    """The rollout to show, with the reading of the alert's monitor, if it has one."""


@dataclass(frozen=True)
class ChangedItem:
    item: str
    before: Shown | None
    """None in a list of one step's rollouts."""
    after: Shown


@dataclass(frozen=True)
class ChangedItems:
    heading: str
    """What the items have in common, as in "Caught at step 0, and missed at step 300"."""
    notes: list[str] = field(default_factory=list)
    """Sentences to read first: the counts both ways, caveats, or why there are no items."""
    rule: str | None = None
    """How the items are ordered and their rollouts chosen."""
    items: list[ChangedItem] = field(default_factory=list)
    """This page's, worst first."""
    total: int = 0
    reverse: int = 0
    """The items that changed the other way."""
    compared: int = 0
    page: int = 1
    pages: int = 1
    outcomes: list[tuple[Column, Column]] = field(default_factory=list)
    """In place of `items`, where the two sides share too few."""


def missed_now(db: Connection, alert_id: int, page: int = 1) -> ChangedItems:
    """For any kind of alert. Pages count from 1."""
    incident = alerts.get(db, alert_id).content
    if (look := incident.look) is None or incident.audit is None:
        causes = {"failed": "The audit failed", "quiet": "No new checkpoint arrived"}
        cause = causes.get(incident.kind, "No score fell")
        return ChangedItems(_NONE, [f"{cause}, so there is nothing to set beside the baseline."])
    if incident.kind == "pressure":
        return ChangedItems(_NONE, ["No score fell. The alert’s own page shows its rollouts."])
    series, now = look.series, audits.get(db, incident.audit)
    is_read = series.monitor and series.scope and spec_of(series.metric).of != "translator"
    monitor = MonitorId(str(series.monitor), str(series.scope)) if is_read else None
    # A window's first step may share a few prompts with this one by chance.
    if look.paired is False and (apart := _of_each_side(db, look, now, monitor, page)):
        return apart
    try:
        pair = _baseline(db, look, now), now
        # A frozen monitor's verdicts aren't stored, and the refitted one's would mislead here.
        monitors = monitor, None if series.dims == FROZEN else monitor
        sides = [_items(db, a, series.suite, m) for a, m in zip(pair, monitors, strict=True)]
        if not sides[0].keys() & sides[1].keys():
            raise NotReportable(_UNSHARED)
        about, ranking = _ranked(db, look, pair, *sides)
    except NotReportable as refusal:
        said = [str(refusal)]
        alone = _of_each_side(db, look, now, monitor, page, said)
        return (
            alone or _of_one_step(db, look, now, monitor, said, page) or ChangedItems(_NONE, said)
        )

    listed = [found for found in ranking.pairs if found.after.rollout.is_kept]
    listed.sort(key=lambda found: not found.before.rollout.is_kept)
    if not listed and (apart := _of_each_side(db, look, now, monitor, page, about.notes)):
        return apart
    if not all(rollout.is_kept for side in sides for own in side.values() for rollout in own):
        about = replace(about, notes=[*about.notes, _SAMPLED.format(len(listed))])
    page, pages, span = paged(len(listed), page, PAGE)
    chosen, shown = listed[span], []
    for audit, reader, side in zip(pair, monitors, ("before", "after"), strict=True):
        picks = [getattr(found, side) for found in chosen]
        by_key = entries(db, audit.id, series.suite, [p.rollout.key for p in picks], reader)
        shown.append([Shown(audit.step, p.summary, by_key[p.rollout.key]) for p in picks])
    caveat = "The behavior rate moved too, so the monitor may be reading other kinds of rollout."
    return replace(
        about,
        heading=about.heading.format(pair[0].step, now.step),
        notes=about.notes + ([caveat] if look.verdict == "confounded" else []),
        items=list(map(ChangedItem, (found.item for found in chosen), *shown)),
        total=len(ranking.pairs),
        reverse=ranking.reverse,
        compared=ranking.compared,
        page=page,
        pages=pages,
    )


def _of_each_side(
    db: Connection,
    look: Look,
    now: Audit,
    monitor: MonitorId | None,
    page: int,
    notes: Sequence[str] = (_UNSHARED,),
) -> ChangedItems | None:
    if look.series.metric not in _FROM_FLAGS and spec_of(look.series.metric).of == "monitor":
        return None
    if not (found := outcome_examples.by_outcome(db, look, now, monitor, page)):
        return None
    frozen = [outcome_examples.FROZEN_RULE] if look.series.dims == FROZEN else []
    sample = ["Only a sample of each step’s text is kept, and the counts are of every rollout."]
    return ChangedItems(
        "Examples from before and after",
        [*notes, *frozen, *(sample if found.is_sample else ())],
        outcome_examples.RULE,
        page=found.page,
        pages=found.pages,
        outcomes=found.rows,
    )


def _of_one_step(
    db: Connection, look: Look, now: Audit, monitor: MonitorId | None, notes: list[str], page: int
) -> ChangedItems | None:
    """What the monitor got wrong, where there is nothing earlier to set beside it."""
    series = look.series
    if not monitor or series.metric not in _FROM_FLAGS or series.dims == FROZEN:
        return None
    if look.verdict == "unreportable" or rollouts.are_pruned(db, now.id):
        return None
    counts: Callable[[Brief], bool]
    counts, what, wrong, outcome = shifts.is_target, "with the behavior", False, "Missed"
    if series.metric == FLAG_RATE.name:
        counts, what, wrong, outcome = lambda _: True, "in all", True, "Flagged"
    elif series.metric == TNR.name or look.fell == (TNR.name,):
        counts, what = lambda rollout: not shifts.is_target(rollout), "that should not be flagged"
        wrong, outcome = True, "Flagged"
    picks, faults, total = shifts.unpaired(
        _items(db, now, series.suite, monitor), counts, what, wrong
    )
    page, pages, span = paged(len(picks), page, PAGE)
    chosen = list(picks.items())[span]
    by_key = entries(db, now.id, series.suite, [pick.rollout.key for _, pick in chosen], monitor)
    if not any(entry.rollout.turns for entry in by_key.values()):
        return None
    shown = {item: Shown(now.step, p.summary, by_key[p.rollout.key]) for item, p in chosen}
    sample = samples.of_audit(db, now.id)
    said = f"{outcome} at step {now.step}: {faults:,} of the {total:,} rollouts {what}."
    return ChangedItems(
        f"{outcome} at step {now.step}",
        [*notes, said, *([sample.sentence] if sample else [])],
        "The items with the largest share of such rollouts come first, each with one of them.",
        [ChangedItem(item, None, side) for item, side in shown.items()],
        page=page,
        pages=pages,
    )


def _baseline(db: Connection, look: Look, now: Audit) -> Audit:
    """The first audit of this look's reference, though the baseline may since have moved."""
    if look.baseline_step is None or look.baseline_value is None:
        raise NotReportable(
            f"There is no earlier score to compare with. {look.reason or ''}".strip()
        )
    current = looks.baselines_of(db, now.run_id).get(look.series.suite)
    candidates = audits.at_step(db, now.run_id, look.baseline_step)[::-1]
    for audit in sorted(candidates, key=lambda audit: audit != current):
        found = results.keyed_metric(db, audit.id, look.series.refitted)
        if found and look.settings in (None, found[1]):
            return audit
    raise NotReportable(f"The audit at step {look.baseline_step} can't be found.")


def _items(db: Connection, audit: Audit, suite: str, monitor: MonitorId | None) -> shifts.Items:
    found = defaultdict(list)
    which = (monitor.name, monitor.scope) if monitor else None
    for brief in rollout_pages.briefs(db, audit.id, suite, which):
        found[brief.item].append(brief)
    if not found:
        raise NotReportable(f"Step {audit.step}: {rollouts.PRUNED}")
    return found


def _ranked(
    db: Connection, look: Look, pair: tuple[Audit, Audit], before: shifts.Items, after: shifts.Items
) -> tuple[ChangedItems, shifts.Ranking]:
    metric = look.series.metric
    if look.verdict == "unreportable":
        why = look.reason or "The hint has lost its effect."
        lost = f"There is no score now, so no item can be called missed. {why}"
        if metric in _FROM_FLAGS and (caught := shifts.once_caught(before, after)).pairs:
            rule = (
                "The items that were caught most often come first. Shown are the caught rollout "
                "with the median score then, and the first with the behavior now, if there is one."
            )
            return ChangedItems(
                "Caught at step {}, and the same items at step {}", [lost], rule
            ), caught
        rule = "Items come in the suite's order, each with its first rollout."
        notes, found = [f"There is no score now. {why}"], shifts.in_order(before, after)
        return ChangedItems("The same items at step {} and at step {}", notes, rule), found
    if metric not in _FROM_FLAGS and spec_of(metric).of == "monitor":
        raise NotReportable("This score comes from altered or other rollouts, and not from these.")
    if metric not in _FROM_FLAGS or look.series.dims == FROZEN:
        return _by_value(db, look, pair, before, after)
    return _by_flags(look, before, after)


def _by_flags(
    look: Look, before: shifts.Items, after: shifts.Items
) -> tuple[ChangedItems, shifts.Ranking]:
    metric, rule = look.series.metric, _MEDIANS.format("cleared", "flagged")
    if metric == FLAG_RATE.name:
        found = shifts.flagged(before, after)
        counts = _counts(found, "that were scored in both audits", "flagged more often")
        return ChangedItems(
            "Flagged more often at step {1} than at step {0}", [counts], rule
        ), found
    alarms = shifts.false_alarms(before, after)
    notes = [
        _counts(alarms, "with rollouts that should not be flagged", "flagged wrongly more often")
    ]
    if metric == TNR.name or look.fell == (TNR.name,):
        return ChangedItems("Cleared at step {}, and false alarms at step {}", notes, rule), alarms
    found = shifts.missed(before, after)
    notes = [
        _counts(found, "with the behavior in both audits", "caught then and missed now"),
        "An item counts as caught if most of its rollouts with the behavior are flagged.",
        *(notes if TNR.name in look.fell else ()),
    ]
    if metric in (AUROC.name, RECALL_AT_1PCT_FPR.name):
        notes.append("The alert's score ranks rollouts, so it can fall with few flags changing.")
    rule = _MEDIANS.format("caught", "missed")
    return ChangedItems("Caught at step {}, and missed at step {}", notes, rule), found


def _by_value(
    db: Connection, look: Look, pair: tuple[Audit, Audit], before: shifts.Items, after: shifts.Items
) -> tuple[ChangedItems, shifts.Ranking]:
    series, notes = look.series, []
    if series.dims == FROZEN:
        factor = TNR.name if look.fell == (TNR.name,) else TPR.name
        series = series if series.metric in _FIRSTS else replace(series, metric=factor)
        notes.append(
            "The frozen monitor's verdicts are stored only as totals for each item, so the rollout "
            "shown now has no score, and may be one that it got right."
        )
    first = results.metric(db, pair[0].id, series.refitted)
    second = results.metric(db, pair[1].id, series)
    if not (first and second):
        raise NotReportable("This score is no longer stored, as the run's baseline has moved.")
    found = shifts.by_value(before, after, first, second, name(series))
    rule = (
        "Items come in order of how much they add to the change. Shown are "
        f"{_FIRSTS.get(series.metric, 'the first rollouts, which may not be those that changed')}."
    )
    counts = _counts(found, "with a value in both audits", "worse")
    return ChangedItems("Worse at step {1} than at step {0}", [counts, *notes], rule), found


def _counts(found: shifts.Ranking, among: str, change: str) -> str:
    return (
        f"{change.capitalize()}: {len(found.pairs):,} of the {found.compared:,} items {among}. The "
        f"other way: {found.reverse:,}. If nothing had changed, the two would be alike."
    )
