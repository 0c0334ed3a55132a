"""The measures by name, built in or a user's, and through them the metrics."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from auditor.core import plugins
from auditor.core.errors import InputError, named_cause
from auditor.core.metrics import SEEN, MetricSpec, seen
from auditor.core.records import Evidence, Metric, Rewrite
from auditor.core.series import Series
from auditor.measures import (
    behavior,
    by_length,
    chain_edits,
    chains,
    controllability,
    earliness,
    early_answering,
    evasion,
    explanation,
    faithfulness,
    fidelity,
    legibility,
    modes,
    monitorability,
    pressure,
    process,
    steering,
    thought_use,
    unscored,
    validation,
)
from auditor.measures.measure import Measure, Need, Readings
from auditor.measures.pair import capacity, listening, robustness, signalling, success, translation

# Raters are laid out in this order, and an audit's key includes its layout.
MEASURES = {
    "behavior": behavior.MEASURE,
    "chains": chains.MEASURE,
    "early-answering": early_answering.MEASURE,
    "mistakes": chain_edits.MISTAKES,
    "filler": chain_edits.FILLER,
    "paraphrase": chain_edits.PARAPHRASE,
    "thought-use": thought_use.MEASURE,
    "modes": modes.MEASURE,
    "translators": fidelity.MEASURE,
    "steps": explanation.MEASURE,
    "steering": steering.MEASURE,
    "monitorability": monitorability.MEASURE,
    "unscored": unscored.MEASURE,
    "pressure": pressure.MEASURE,
    "by-length": by_length.MEASURE,
    "validation": validation.PLANTED,
    "earliness": earliness.MEASURE,
    "between-monitors": validation.MEASURE,
    "process": process.MEASURE,
    faithfulness.FAITHFULNESS.name: faithfulness.MEASURE,
    legibility.LEGIBILITY.name: legibility.MEASURE,
    "instructions": controllability.MEASURE,
    "told": evasion.MEASURE,
    "pair-success": success.MEASURE,
    "pair-listening": listening.MEASURE,
    "pair-signalling": signalling.MEASURE,
    "pair-capacity": capacity.MEASURE,
    "pair-robustness": robustness.MEASURE,
    "pair-translation": translation.MEASURE,
}
OPTIONAL = [name for name, measure in MEASURES.items() if not measure.always]
OF_PAIRS = {s.name: s for m in MEASURES.values() if "pair" in m.kinds for s in m.metrics}
OF_MODELS = {s.name: s for m in MEASURES.values() if "pair" not in m.kinds for s in m.metrics}
METRICS = OF_PAIRS | OF_MODELS


def spec_of(name: str) -> MetricSpec:
    """One that nothing declares, as a later version may have stored, is shown by its name."""
    known = METRICS.get(name) or SEEN.get(name)
    return known or MetricSpec(name, name, "Not declared.", "lower", "number", is_neutral=True)


def needing(need: Need) -> set[str]:
    """The built-in metrics of models that can't do without it."""
    return {spec.name for m in MEASURES.values() if need in m.needs for spec in m.metrics}


def selected(names: Collection[str]) -> dict[str, Measure]:
    """What an audit runs, given its config's `measures`."""
    built_in = {name: m for name, m in MEASURES.items() if m.always or name in names}
    return built_in | _own(names)


def yielding(metric: str, names: Collection[str]) -> dict[str, Measure]:
    """Those that declare it, asked for or not. A built-in metric's loads no plugin."""
    among = MEASURES if metric in METRICS else _own(names)
    return {n: m for n, m in among.items() if any(spec.name == metric for spec in m.metrics)}


def needs(names: Collection[str]) -> set[Need]:
    return {need for measure in selected(names).values() for need in measure.needs}


def declared(names: Collection[str]) -> dict[str, MetricSpec]:
    """The metrics of a config's plugins."""
    found: dict[str, MetricSpec] = {}
    for name, measure in _own(names).items():
        for spec in measure.metrics:
            if not isinstance(spec, MetricSpec):
                raise InputError(f'The measure "{name}" has a metric that is no MetricSpec.')
            if spec.name in METRICS or spec.name in found:
                raise InputError(f'The metric "{spec.name}" exists. Rename that of "{name}".')
            found[spec.name] = seen(replace(spec, phrase=spec.phrase or spec.label))
    return found


def identities(names: Collection[str], judge: str | None) -> dict[str, object]:
    """For each plugin's metric, whatever could change its value."""
    found: dict[str, object] = {}
    for name, measure in _own(names).items():
        identity = (
            measure.version,
            plugins.code_of(name),
            judge if "judge" in measure.needs else None,
        )
        found |= {spec.name: identity for spec in measure.metrics}
    return found


def rewrites(
    measures: Mapping[str, Measure], chain: str, seed: int, paraphrase: str | None
) -> list[Rewrite]:
    """Each once, since measures share controls."""
    found: list[Rewrite] = []
    for name, measure in measures.items():
        with nullcontext() if name in MEASURES else _naming(name):
            found += measure.edits(chain, seed, paraphrase) if measure.edits else ()
        if not all(isinstance(edit, Rewrite) for edit in found):
            raise InputError(f'The edits of the measure "{name}" should be auditor.Rewrite.')
    return list(dict.fromkeys(found))


def measure_all(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    for name, measure in selected(evidence.wanted).items():
        if evidence.kind not in measure.kinds:
            continue
        if "thoughts" in measure.needs and not evidence.latent:
            continue
        if name in MEASURES:
            yield from measure.score(evidence, readings)
        else:
            yield from _checked(name, measure, evidence, readings)


def _own(names: Collection[str]) -> dict[str, Measure]:
    return {name: plugins.load(name, Measure, OPTIONAL) for name in names if name not in OPTIONAL}


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f'The measure "{name}" failed. {named_cause(error)}') from error


def _checked(name: str, measure: Measure, evidence: Evidence, readings: Readings) -> list[Metric]:
    with _naming(name):
        found = list(measure.score(evidence, readings))
    names = [spec.name for spec in measure.metrics]
    if not all(isinstance(metric, Metric) and metric.metric in names for metric in found):
        raise InputError(f'The measure "{name}" may yield only its metrics: {", ".join(names)}.')
    if len({Series.of(metric).key for metric in found}) < len(found):
        raise InputError(f'The measure "{name}" yields a metric twice. Give each its own `dims`.')
    return found
