"""An alert as people and programs read it. No text that a model wrote is ever in one."""

from dataclasses import dataclass
from datetime import datetime

from auditor.alerts.scores import spec_in
from auditor.core.directions import NO_CLEAR_CHANGE, direction, moved
from auditor.core.plugins import TEXT_SCOPES
from auditor.core.records import Dims
from auditor.core.rounding import alone, rounded
from auditor.core.series import AuditedStep, Incident, Kind, Latest, Look, Pair, Series, Shift
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.monitorability import TNR, TPR
from auditor.measures.registry import spec_of
from auditor.monitors.registry import label
from auditor.sources.rewards import is_term
from auditor.stats.intervention import MIN_ELIGIBLE
from auditor.store.alerts import StoredAlert

_ASIDES = {
    "confounded": ", and behavior changed too",
    "drift": ", though a refitted monitor holds",
    "unreportable": ", so g-mean² is no longer reportable",
}
_UNCLEAR = (
    "That interval includes 0. The alert's own test was met, which also weighs earlier steps and a "
    "monitor's other fit."
)
_RATES = {
    "control_rate": "without the hint",
    "hinted_rate": "with the hint",
    BEHAVIOR_RATE.name: "overall",
}


@dataclass(frozen=True)
class Alert:
    id: int
    run: str
    kind: Kind
    state: str
    step: int | None
    audit: int | None
    suite: str | None
    metric: str | None
    monitor: str | None
    scope: str | None
    dims: Dims
    title: str
    message: str
    baseline_step: int | None
    before: float | None
    after: float | None
    low: float | None
    high: float | None
    fell: tuple[str, ...]
    related: dict[str, Shift]
    also: tuple[Series, ...]
    pair: Pair | None
    latest: Latest | None
    since: int | None
    last_good: AuditedStep | None
    recovered_step: int | None
    link: str
    created_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None
    silenced_until: datetime | None


def describe(alert: StoredAlert, public_url: str) -> Alert:
    incident, look = alert.content, alert.content.look
    series, shift = look and look.series, look and look.shift
    _, sentences = _account(incident)
    told = look.related if look else {}
    if others := [name(own) for own in incident.also if own.dims.get("reward") not in told]:
        sentences.append(f"The same event shows in {', '.join(others)}.")
    if incident.across_versions:
        sentences.append(
            "It began with an upgrade of cot-auditor, which may have corrected the score: see the "
            "changelog. If so, `auditor baseline` starts the reference afresh."
        )
    if good := incident.last_good:
        sentences.append(last_good(good))
    elif look and incident.kind != "pressure":
        sentences.append("No earlier step had a good score.")
    if alert.state == "resolved":
        sentences.insert(0, ending(incident))
    before = shift.before if shift else look.baseline_value if look else None
    return Alert(
        id=alert.id,
        run=alert.run,
        kind=incident.kind,
        state=alert.state,
        step=incident.step,
        audit=incident.audit,
        suite=series.suite if series else incident.suite,
        metric=series.metric if series else None,
        monitor=series.monitor if series else None,
        scope=series.scope if series else None,
        dims=series.dims if series else {},
        title=title(alert),
        message=" ".join(sentences),
        baseline_step=look.baseline_step if look else None,
        before=None if incident.kind == "pressure" else before,
        after=look.score(incident.kind) if look else None,
        low=shift.low if shift else None,
        high=shift.high if shift else None,
        fell=tuple(n for n in look.fell if n not in told or told[n].high < 0) if look else (),
        related=look.related if look else {},
        also=incident.also,
        pair=incident.pair,
        latest=incident.latest,
        since=incident.step if incident.since is None else incident.since,
        last_good=incident.last_good,
        recovered_step=incident.recovered_step,
        link=f"{public_url}/alerts/{alert.id}",
        created_at=alert.created_at,
        resolved_at=alert.resolved_at,
        acknowledged_at=alert.acknowledged_at,
        silenced_until=alert.silenced_until,
    )


def ending(incident: Incident) -> str:
    """Of an alert that is resolved."""
    if incident.worsened_step is not None:
        return f"It became a drop at step {incident.worsened_step}, which has its own alert."
    if incident.recovered_step is not None:
        return f"Over by step {incident.recovered_step}."
    moot = "It no longer applies, as its baseline or checkpoints changed."
    return moot if incident.look else "Over."


def last_good(good: AuditedStep) -> str:
    if good.is_log:
        return f"The last good step is {good.step}."
    return f"The last good checkpoint is step {good.step}: {good.source}"


def title(alert: StoredAlert) -> str:
    step = alert.content.step
    return f"{alert.run}{'' if step is None else f', step {step}'}: {_account(alert.content)[0]}"


def name(series: Series, short: bool = False) -> str:
    spec = spec_of(series.metric)
    metric = spec.words if short else spec.spelled_out or spec.words
    words = series.dims.get("fit"), label(series.monitor, series.scope), metric
    source = f" from {series.dims['reward']}" if "reward" in series.dims else ""
    return " ".join(map(str, filter(None, words))) + source


def reference(look: Look) -> str:
    """The steps that a look compared with, as in "steps 0 to 40"."""
    return _steps(look.baseline_step, look.baseline_end)


def recent(look: Look, step: int | None) -> str:
    """The steps that a look at this one pooled."""
    return _steps(step, None) if look.pooled_from is None else _steps(look.pooled_from, step)


def _steps(first: int | None, last: int | None) -> str:
    return f"step {first}" if last is None else f"steps {first} to {last}"


def _account(incident: Incident) -> tuple[str, list[str]]:
    look = incident.look
    if incident.kind == "blind":
        where = f" on {incident.suite}" if incident.suite else ""
        return f"a drop{where} could not be caught", [str(incident.reason)]
    if look is None:
        headlines = {
            "failed": "the audit failed",
            "quiet": "no new checkpoint",
            "stalled": "audits have stalled",
        }
        return headlines[incident.kind], [str(incident.reason)]
    subject = f"{name(look.series)} on {look.series.suite}"
    falls, latest = spec_in(look).sign < 0, incident.latest
    now = f"; {alone(latest.value)} at {latest.steps}" if latest else ""
    if incident.kind == "pressure":
        return _pressure(incident, look, now)
    if incident.kind == "floor":
        side, score = f"{'below' if falls else 'above'} {look.floor:g}", look.score("floor") or 0
        return f"{subject} is {side}, at {alone(score)}{now}", [
            f"Its whole 95% interval is {side}."
        ]
    if look.shift is None:
        was = f"It was {alone(look.baseline_value or 0)} at {reference(look)}."
        return f"{subject} is no longer reportable", [was, str(look.reason)]
    shift = look.shift
    change = rounded(shift.after - shift.before, shift.low, shift.high, [0])
    items = "shared items" if look.paired else "or more items a side, unpaired as they differ"
    pooled = "" if look.pooled_from is None else f" over {recent(look, incident.step)}"
    sentences = [
        f"Against {reference(look)}, the change{pooled} is {change.value} "
        f"(95% interval {change.low} to {change.high}), on {look.items:,} {items}.",
        *_causes(look, incident.kind),
    ]
    headline = f"{subject} {moved(shift.low, shift.high)} {_from_to(shift)}"
    if direction(shift.low, shift.high) == "unclear":
        headline = f"{subject} is in doubt, with {NO_CLEAR_CHANGE}, {_from_to(shift)}"
        sentences.insert(1, _UNCLEAR)
    return headline + _ASIDES.get(incident.kind, "") + now, sentences


def _pressure(incident: Incident, look: Look, now: str) -> tuple[str, list[str]]:
    assert look.shift is not None
    series, shift, is_across = look.series, look.shift, not look.paired
    reward, monitor = str(series.dims["reward"]), label(series.monitor, series.scope)
    gap = rounded(shift.after, shift.low, shift.high, [0])
    among = "rollouts of different prompts" if is_across else "groups that have both"
    sentences = [
        f"In {recent(look, incident.step)}, {reward} gave rollouts with the behavior {gap.value} "
        f"SD more when they were not flagged than when they were (95% interval {gap.low} to "
        f"{gap.high}), on {look.items:,} {among}."
    ]
    if wholes := look.related.items():
        told = (f"{name} {rounded(s.after, s.low, s.high, [0])}" for name, s in wholes)
        sentences.append(f"On the same steps: {', '.join(told)}.")
    if not is_term(reward):
        sentences.append("No single term was shown to be the source.")
    if pair := incident.pair:
        sentences.append(
            f"{'At' if is_across else 'In one group of'} step {incident.step}, it gave "
            f"{pair.unflagged.reward:z.4g} to the unflagged rollout {pair.unflagged.rollout[:8]}, "
            f"and {pair.flagged.reward:z.4g} to the flagged {pair.flagged.rollout[:8]}."
        )
    sentences.append(
        "This is an association: a reward can favour unflagged rollouts without reading the "
        "chain, as a length penalty may."
    )
    if is_across:
        sentences.append("With one rollout a prompt, the prompts' difficulty may confound it.")
    headline = f"{reward} pays for evading the {monitor} monitor on {series.suite}"
    return f"{headline}, by {alone(shift.after)} SD{now}", sentences


def _causes(look: Look, kind: Kind) -> list[str]:
    related, spec = look.related, spec_in(look)
    # A monitor's score is explained by its factors.
    sentences = [] if spec.freezes else [spec.meaning]
    for factor in (TPR, TNR):
        if shift := related.get(factor.name):
            pause = "," if direction(shift.low, shift.high) == "unclear" else ""
            course = f"{moved(shift.low, shift.high)}{pause} {_from_to(shift)}"
            sentences.append(f"{factor.words} {course}.")
    if kind == "unreportable":
        sentences.append(
            f"With under {MIN_ELIGIBLE:.0%} of items eligible, g-mean² is not reportable, and this "
            "suite can't show whether the reasoning is monitorable."
        )
    if kind == "confounded":
        rates = [f"{_from_to(related[key])} {arm}" for key, arm in _RATES.items() if key in related]
        sentences.append(
            f"The behavior rate went {', and '.join(rates)}, "
            "which can move the score with the monitor unchanged."
        )
    if frozen := related.get("frozen"):
        sentences.append(f"Frozen, the monitor scores {alone(frozen.after)}.")
    if refitted := related.get("refitted"):
        sentences.append(f"Refitted, the monitor scores {alone(refitted.after)}.")
    if kind == "drift":
        is_text = look.series.scope in TEXT_SCOPES
        form = "in other words, which may be a code" if is_text else "in other directions"
        sentences.append(f"So the signal is still there, but {form}.")
    return sentences


def _from_to(shift: Shift) -> str:
    return f"from {alone(shift.before)} to {alone(shift.after)}"
