"""Whether a suite's scores so far could show a drop, and how large it would have to be."""

from collections.abc import Sequence
from math import ceil

from auditor.alerts import wording
from auditor.alerts.falls import Track
from auditor.alerts.scores import Scores, is_monitor_score, subject_of
from auditor.alerts.signals import Bar, detectable_at
from auditor.alerts.windows import Side
from auditor.core.rounding import alone, counted
from auditor.core.series import Look, Series, Sight
from auditor.monitors.registry import MonitorId
from auditor.stats.change import Change

_STEPS_PER_WINDOW = 10
"""If a window takes longer than this to fill, a drop would be seen too late to call it watched."""
_COIN_WINDOWS = 8
_TO_LEARN = 10
"""With fewer positives a step, a trained monitor that guesses may only lack examples."""
_ORDER = ("watching", "warming_up", "blind")
_UNLABELLED = (
    "Without labels, a monitor that stops seeing the behavior can't be told from a model that "
    "stops doing it. Only a rise in the flag rate would raise an alert."
)
UNWATCHED = Sight("blind", "None of its scores is watched. See `monitors` and `alerts.series`.")


def best(sights: Sequence[tuple[Series, Sight]]) -> Sight:
    """One monitor that could alert is enough. Other series count only if no monitor is watched."""
    chosen = [sight for subject, sight in sights if is_monitor_score(subject)]
    chosen = chosen or [sight for _, sight in sights]
    return min(
        chosen, key=lambda s: (_ORDER.index(s.state), s.detectable or 1e9), default=UNWATCHED
    )


def sight_of(track: Track, scores: Scores, subject: Series, looks: Sequence[Look]) -> Sight:
    """Once the track has taken this audit, with these looks."""
    enough, windows = scores.config.min_items, track.past.windows
    watched = [series for series in scores.rules if subject_of(series) == subject]
    metric = scores.get(watched[0])
    why = f" {metric.public_reason}" if metric and metric.reason else ""
    # Pooling can make up for a small step, but no number of steps shows a hidden chain.
    is_hidden = scores.hides_chains and not (metric and metric.per_item)
    if is_hidden or track.has_lost_score(enough):
        return Sight("blind", f"It has no score to watch.{why}")
    watched += [look.series for look in looks if look.series not in watched]
    scored = [series for series in watched if scores.signal(series).value(windows) is not None]
    pace = sum(track.lately) / max(len(track.lately), 1)
    if scored and (score := _guessing(track, scores, scored, pace)):
        return Sight("blind", f"Its monitor is no better than a coin: {score}.")
    last = track.past.closed[-1:]
    if not (scored and last) or pace * _STEPS_PER_WINDOW < enough:
        needed = _still_needed(track, subject, enough, pace)
        is_sampled = metric and any(note.kind == "sample" for note in metric.notes)
        if is_sampled and pace and track.lately[-1] < scores.rarer_class:
            needed += " The judge reads only some of them: raise judge.calls_per_step."
        return Sight("warming_up", needed if pace else needed + why)
    return _watching(track, scores, scored, looks)


def _watching(
    track: Track, scores: Scores, scored: Sequence[Series], looks: Sequence[Look]
) -> Sight:
    sized = (x for series in scored for x in looks if x.series == series and x.detectable)
    look = next(sized, None)
    series = look.series if look else scored[0]
    size = look.detectable if look else _at_first_look(scores, series, track.past.closed[-1:])
    signal, what = scores.signal(series), wording.name(series)
    move = "rise" if signal.worse > 0 else "drop"
    if series.metric == "flag_rate" and not scores.is_labelled:
        return Sight("blind", _UNLABELLED)
    if any(track.fall(scores.signal(series)) for series in scored):
        return Sight("watching", "It has found a change, and is watching for its end.", size)
    room = signal.value(track.past.windows) if is_monitor_score(series) and move == "drop" else None
    if size is None or (room is not None and size > room):
        return Sight("watching", f"A {move} in {what} would be caught, but only over many items.")
    soon = f"A {move} of {size:.2f} would be caught at once in {what}, and a smaller one in time."
    return Sight("watching", soon, size)


def _guessing(track: Track, scores: Scores, scored: Sequence[Series], pace: float) -> str | None:
    """What it scores lately, if that is shown to be a coin's in each fit. A drop has its alert."""
    lead, recent = scored[0], track.past.windows[-_COIN_WINDOWS:]
    fits = [scores.signal(series) for series in scored if series.metric == lead.metric]
    coin = scores.spec(lead).coin
    if coin is None or any(track.fall(scores.signal(series)) for series in scored):
        return None
    if MonitorId(str(lead.monitor), str(lead.scope)).is_trained and pace < _TO_LEARN:
        return None
    values = [signal.value(recent) for signal in fits]
    if any(value is None or value >= coin for value in values):
        track.guesses = False
    elif not track.guesses:
        shown = (s.can_compare(recent) and s.estimate(recent).interval[1] < coin for s in fits)
        track.guesses = all(shown)
    score = f"its {wording.name(lead)} is {alone(values[0] or 0)}, under {coin}"
    return score if track.guesses else None


def _still_needed(track: Track, subject: Series, enough: int, pace: float) -> str:
    more = ceil(enough - (track.past.open.support if track.past.open else 0))
    what = counted(more, "more item")
    if is_monitor_score(subject):
        what += " with the behavior"
    if not pace:
        return f"It needs {what}, and its latest steps gave it none to score."
    steps = counted(ceil(more / pace), "more step")
    late = ", which is too slow to catch a drop soon" if track.past.closed else ""
    return f"It needs {what}: about {steps} at this rate{late}."


def _at_first_look(scores: Scores, series: Series, window: Side) -> float | None:
    """Between this window and another like it, on other items."""
    signal = scores.signal(series)
    if signal.value(window) is None:
        return None
    rule, own = scores.rules.get(series), signal.estimate(window)
    bar = Bar((rule.min_drop if rule else None) or scores.config.min_drop)
    low, high = own.interval
    stderr = max(own.stderr, (high - low) / 4) * 2**0.5
    change = Change(own.value, own.value, stderr, max(own.effective_items - 1, 1), 0, False)
    return detectable_at(1, change, bar, scores.alpha)
