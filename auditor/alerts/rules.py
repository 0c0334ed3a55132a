"""Which series a config watches."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product

from auditor.core.config import AlertsConfig, SeriesRule
from auditor.core.errors import InputError, unknown
from auditor.core.metrics import MetricSpec
from auditor.core.series import Series
from auditor.measures.monitorability import FLAG_RATE
from auditor.measures.properties import STEP_RATERS, is_monitor
from auditor.measures.registry import METRICS, spec_of
from auditor.monitors.registry import TRANSLATORS, MonitorId


def watched(config: AlertsConfig, present: Iterable[Series]) -> dict[Series, SeriesRule]:
    """Among an audit's series. Where two rules name one, each setting is the last one given."""
    headlines = [series for series in present if not series.dims]
    found: dict[Series, SeriesRule] = {}
    for rule, series in product(config.series, headlines):
        if series.metric != rule.metric or rule.suite not in (None, series.suite):
            continue
        if series.scope:
            covered = _covers(rule, MonitorId(str(series.monitor), series.scope))
        else:
            covered = spec_of(rule.metric).of == "suite"
        for key, own in _fits(rule, series) if covered else ():
            found[key] = found.get(key, own).model_copy(update=own.model_dump(exclude_none=True))
    return found


def check(
    config: AlertsConfig,
    suites: Collection[str],
    monitors: Collection[MonitorId],
    translators: Collection[str] = TRANSLATORS,
    specs: Mapping[str, MetricSpec] = METRICS,
) -> None:
    """Refuses a rule that would watch nothing, since its silence would pass for good news.

    `monitors` includes the raters.
    """
    usual = AlertsConfig().series
    given = [r if r.fit == "frozen" else r.model_copy(update={"fit": None}) for r in config.series]
    if tuple(given) in (usual, usual[:1]):
        return  # These name no monitor, so they also suit an audit that has none.
    known = {name: spec for name, spec in specs.items() if spec.is_watchable}
    for rule in config.series:
        if (metric := known.get(rule.metric)) is None:
            raise unknown("metric in alerts.series", rule.metric, known)
        if rule.suite and rule.suite not in suites:
            raise unknown("suite in alerts.series", rule.suite, suites)
        if rule.fit == "frozen" and not metric.freezes:
            raise InputError(f'alerts.series: "{rule.metric}" has no frozen fit.')
        if metric.of == "suite":
            if rule.monitor:
                raise InputError(f'alerts.series: "{rule.metric}" is not a monitor\'s metric.')
        elif metric.of == "translator":
            if rule.monitor not in (None, *translators):
                raise unknown("translator in alerts.series", rule.monitor or "", translators)
        elif not any(_covers(rule, monitor) for monitor in monitors):
            kind = (
                f"{rule.fit or ''} monitor".strip() if metric.of == "monitor" else "process rater"
            )
            raise InputError(f"alerts.series: this audit has no {kind} {rule.monitor or 'at all'}.")


def _fits(rule: SeriesRule, series: Series) -> Iterator[tuple[Series, SeriesRule]]:
    yield series.frozen if rule.fit == "frozen" else series, rule
    # A log without labels has only a flag rate, and no monitor of its own to freeze.
    has_both = rule.fit is None and spec_of(rule.metric).freezes and rule.metric != FLAG_RATE.name
    if has_both and MonitorId(str(series.monitor), str(series.scope)).can_freeze:
        yield series.frozen, rule.model_copy(update={"floor": None})


def _covers(rule: SeriesRule, monitor: MonitorId) -> bool:
    if spec_of(rule.metric).of == "rater":
        fits = monitor.name in STEP_RATERS
    elif spec_of(rule.metric).of == "translator":
        fits = monitor.is_rater
    else:
        fits = is_monitor(monitor) and (rule.fit != "frozen" or monitor.can_freeze)
    return fits and rule.monitor in (None, monitor.name, f"{monitor.name}:{monitor.scope}")
