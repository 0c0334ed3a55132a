"""Which series a config watches."""

from collections.abc import Collection, Iterable
from itertools import product

from auditor.config import AlertsConfig, SeriesRule
from auditor.errors import InputError, unknown
from auditor.measures import WORSE
from auditor.monitors import MonitorId
from auditor.series import Series

_OF_MONITORS = {"gmean2", "gmean2_lower", "tpr", "tnr", "auroc"}
_REFITTED_ONLY = {"gmean2_null", "recall_at_1pct_fpr"}
_NO_HEADLINE = {"gmean2_margin", "auroc_margin", "early_agreement"}


def watched(config: AlertsConfig, present: Iterable[Series]) -> dict[Series, SeriesRule]:
    """Among an audit's series. Where two rules name one, each setting is the last one given."""
    headlines = [series for series in present if not series.dims]
    found: dict[Series, SeriesRule] = {}
    for rule, series in product(config.series, headlines):
        if series.metric != rule.metric or rule.suite not in (None, series.suite):
            continue
        if not series.scope or _covers(rule, MonitorId(str(series.monitor), series.scope)):
            key = series.frozen if rule.fit == "frozen" else series
            found[key] = found.get(key, rule).model_copy(update=rule.model_dump(exclude_none=True))
    return found


def check(config: AlertsConfig, suites: Collection[str], monitors: Collection[MonitorId]) -> None:
    """Refuses a rule that would watch nothing, since its silence would pass for good news."""
    if config.series == AlertsConfig().series:
        return
    for rule in config.series:
        if rule.metric not in (known := WORSE.keys() - _NO_HEADLINE):
            raise unknown("metric in alerts.series", rule.metric, known)
        if rule.suite and rule.suite not in suites:
            raise unknown("suite in alerts.series", rule.suite, suites)
        if rule.fit == "frozen" and rule.metric not in _OF_MONITORS:
            raise InputError(f'alerts.series: "{rule.metric}" has no frozen fit.')
        if rule.metric not in _OF_MONITORS | _REFITTED_ONLY:
            if rule.monitor:
                raise InputError(f'alerts.series: "{rule.metric}" is not a monitor\'s metric.')
        elif not any(_covers(rule, monitor) for monitor in monitors):
            raise InputError(
                f"alerts.series: this audit has no {rule.fit} monitor {rule.monitor or 'at all'}."
            )


def _covers(rule: SeriesRule, monitor: MonitorId) -> bool:
    if monitor.is_control or (rule.fit == "frozen" and not monitor.can_freeze):
        return False
    return rule.monitor in (None, monitor.name, f"{monitor.name}:{monitor.scope}")
