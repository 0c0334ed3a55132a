"""An alert as people and programs read it. No text that a model wrote is ever in one."""

from dataclasses import dataclass
from datetime import datetime

from auditor.measures import WORSE
from auditor.monitors import label
from auditor.records import Dims
from auditor.rounding import alone, rounded
from auditor.series import Incident, Kind, Look, Place, Series, Shift
from auditor.store.alerts import StoredAlert

_NAMES = {"gmean2": "g-mean²", "auroc": "AUROC", "tpr": "TPR", "tnr": "TNR"}
_MEANINGS = {
    "success": "Success is the share of episodes in which the receiver chooses right.",
    "listening": "Listening is success with real messages, minus that with shuffled ones.",
}
_RATES = {
    "control_rate": "without the hint",
    "hinted_rate": "with the hint",
    "behavior_rate": "overall",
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
    last_good: Place | None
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
    if good := incident.last_good:
        sentences.append(f"The last good checkpoint is step {good.step}: {good.source}")
    if alert.state == "resolved":
        ending = (
            "It no longer applies, as its baseline or checkpoints changed." if look else "Over."
        )
        if incident.recovered_step is not None:
            ending = f"Over by step {incident.recovered_step}."
        sentences.insert(0, ending)
    return Alert(
        id=alert.id,
        run=alert.run,
        kind=incident.kind,
        state=alert.state,
        step=incident.step,
        audit=incident.audit,
        suite=series.suite if series else None,
        metric=series.metric if series else None,
        monitor=series.monitor if series else None,
        scope=series.scope if series else None,
        dims=series.dims if series else {},
        title=title(alert),
        message=" ".join(sentences),
        baseline_step=look.baseline_step if look else None,
        before=shift.before if shift else look.baseline_value if look else None,
        after=shift.after if shift else look.value if look else None,
        low=shift.low if shift else None,
        high=shift.high if shift else None,
        fell=look.fell if look else (),
        related=look.related if look else {},
        last_good=incident.last_good,
        recovered_step=incident.recovered_step,
        link=f"{public_url}/alerts/{alert.id}",
        created_at=alert.created_at,
        resolved_at=alert.resolved_at,
        acknowledged_at=alert.acknowledged_at,
        silenced_until=alert.silenced_until,
    )


def title(alert: StoredAlert) -> str:
    step = alert.content.step
    return f"{alert.run}{'' if step is None else f', step {step}'}: {_account(alert.content)[0]}"


def name(series: Series) -> str:
    words = series.dims.get("fit"), label(series.monitor, series.scope)
    return " ".join(map(str, filter(None, (*words, _NAMES.get(series.metric, series.metric)))))


def _account(incident: Incident) -> tuple[str, list[str]]:
    look = incident.look
    if look is None:
        headline = "the audit failed" if incident.kind == "failed" else "no new checkpoint"
        return headline, [str(incident.reason)]
    subject = f"{name(look.series)} on {look.series.suite}"
    falls = WORSE[look.series.metric] < 0
    if incident.kind == "floor":
        side = f"{'below' if falls else 'above'} {look.floor:g}"
        return f"{subject} is {side}", [
            f"It is {alone(look.value or 0)}, and its 95% interval is {side}."
        ]
    if look.shift is None:
        was = f"It was {alone(look.baseline_value or 0)} at step {look.baseline_step}."
        return f"{subject} is no longer reportable", [was, str(look.reason)]
    shift = look.shift
    change = rounded(shift.after - shift.before, shift.low, shift.high, [0])
    items = "shared items" if look.paired else "or more items a side, unpaired as they differ"
    sentences = [
        f"Against step {look.baseline_step}, the change is {change.value} "
        f"(95% interval {change.low} to {change.high}), on {look.items:,} {items}.",
        *_causes(look),
    ]
    headline = f"{subject} {'fell' if falls else 'rose'} {_from_to(shift)}"
    return headline + ", and behavior changed too" * (incident.kind == "confounded"), sentences


def _causes(look: Look) -> list[str]:
    related = look.related
    sentences = [_MEANINGS[look.series.metric]] if look.series.metric in _MEANINGS else []
    for factor in ("tpr", "tnr"):
        if shift := related.get(factor):
            steady = f"is {alone(shift.after)}, against {alone(shift.before)}"
            course = f"fell {_from_to(shift)}" if factor in look.fell else steady
            sentences.append(f"{_NAMES[factor]} {course}.")
    if look.verdict == "confounded":
        rates = [f"{_from_to(related[key])} {arm}" for key, arm in _RATES.items() if key in related]
        sentences.append(
            f"The behavior rate went {', and '.join(rates)}, "
            "which can move the score with the monitor unchanged."
        )
    if frozen := related.get("frozen"):
        sentences.append(f"The baseline's own monitor, frozen, now scores {alone(frozen.after)}.")
    if refitted := related.get("refitted"):
        drift = ", so the representation may only have drifted" * (refitted.high >= 0)
        sentences.append(f"Refitted, the monitor scores {alone(refitted.after)}{drift}.")
    return sentences


def _from_to(shift: Shift) -> str:
    return f"from {alone(shift.before)} to {alone(shift.after)}"
