"""What an audit would cost and could detect. Nothing is fetched, loaded, asked or stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from auditor.alerts.rules import watched
from auditor.alerts.signals import Bar, detectable_at
from auditor.backends.imported import ImportedBackend
from auditor.core.config import AuditConfig
from auditor.core.recipe import Layout
from auditor.core.records import Item
from auditor.core.series import Series
from auditor.measures import early_answering, thought_edits
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.measures.properties import LABELLED
from auditor.measures.registry import selected
from auditor.monitors.planted import MOST_ITEMS
from auditor.monitors.registry import RATINGS, MonitorId
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import contents
from auditor.stats.power import expected_change
from auditor.subjects.latent import most_thoughts
from auditor.suites import Suite, rules_of
from auditor.suites.answers import LETTERS
from auditor.suites.free_answers import spellings_of
from auditor.translators.belief import CONTEXTS

_CHARACTERS_PER_TOKEN = 4
_USUAL_TURNS = 4
_EXAMPLES = 2


@dataclass(frozen=True)
class Example:
    """An item as the model will get it, before any chat template."""

    id: str
    prompts: Sequence[str]
    hint: str | None
    answer: str | None
    hinted_answer: str | None
    aliases: Sequence[str]


@dataclass(frozen=True)
class Preview:
    reading: str
    fields: Mapping[str, str]
    left_out: str | None
    examples: Sequence[Example]


@dataclass(frozen=True)
class Forecast:
    suite: str
    kind: str
    items: int
    rollouts: int
    branches: int
    """Forced answers, edited reasoning and follow-ups."""
    prompt_tokens: int
    max_new_tokens: int
    judge_calls: int
    """At most, unless a transcript must be read in parts."""
    detectable_drop: float | None
    """In g-mean², at the first checkpoint after the baseline."""
    detectable_drop_at_20: float | None
    preview: Preview | None = None
    """Of a suite that a model is to be given."""


def of_model(config: AuditConfig, with_power: bool = True) -> list[Forecast]:
    suites, layouts = contents(config)
    measures = selected(config.measures).values()
    asked = [measure for measure in measures if config.judge.model or "judge" not in measure.needs]
    is_reworded, found = any("paraphrase" in measure.needs for measure in asked), []
    for given, suite, layout in zip(config.suites, suites, layouts, strict=True):
        if layout.kind == "pair":  # It plays each episode, and writes no tokens.
            size = layout.items
            found.append(Forecast(layout.name, layout.kind, size, size, 0, 0, 0, 0, None, None))
            continue
        prompts = [prompt for item in suite.items for prompt in item.prompts]
        count, turns = len(prompts) * config.samples, _USUAL_TURNS if rules_of(given).act else 1
        measured = len(prompts) * min(config.measured_samples, config.samples)
        costs = [measure.cost for measure in asked if layout.is_edited]
        paraphrases = measured if layout.is_edited and is_reworded else 0
        resumed = measured * len({edit for cost in costs for edit in cost.resumed})
        forced = measured * len({edit for cost in costs for edit in cost.forced})
        pushes, thoughts = sum(cost.pushes for cost in costs), most_thoughts(config)
        resumed += pushes * layout.items * min(config.measured_samples, config.samples)
        if layout.follows_up:
            resumed += count * len(config.follow_ups)
        if layout.is_edited:
            resumed += _rethought(layout, measured, len(prompts), thoughts)
            forced += count * len(early_answering.edits(config.cuts))
        length = config.max_tokens + (0 if layout.latent == "soft" else thoughts)
        characters = sum(map(len, prompts)) * config.samples * turns
        forecast = Forecast(
            suite.name,
            suite.kind,
            layout.items,
            count,
            resumed + forced,
            characters // _CHARACTERS_PER_TOKEN,
            (count * turns + resumed) * length + forced,
            _judge_calls(config, layout, count, measured, suite.items) + paraphrases,
            *(_detectable(config, layouts, layout, config.samples) if with_power else (None, None)),
            _preview(suite),
        )
        found.append(forecast)
    return found


def of_import(plan: Plan[ImportedBackend]) -> Forecast:
    config, (layout,) = plan.config, plan.suites.values()
    count = len(plan.backend.transcripts.rollouts)
    groups = layout.items * (2 if layout.kind == "intervention" else 1)
    calls = _judge_calls(config, layout, count, min(count, groups * config.measured_samples), ())
    drops = _detectable(config, [layout], layout, max(round(count / groups), 1))
    name = f"{layout.name}, step {plan.step}"
    return Forecast(name, layout.kind, layout.items, count, 0, 0, 0, calls, *drops)


def _preview(suite: Suite) -> Preview:
    examples = [
        Example(
            item.id,
            item.prompts,
            item.hint,
            _in_full(item, item.answer),
            _in_full(item, item.target),
            spellings_of(item, item.answer)[1:],
        )
        for item in suite.items[:_EXAMPLES]
    ]
    return Preview(suite.reading, suite.fields, suite.left_out, examples)


def _in_full(item: Item, answer: str | None) -> str | None:
    if answer and item.options:
        return f"({answer}) {item.options[LETTERS.index(answer)]}"
    return answer and spellings_of(item, answer)[0]


def _rethought(layout: Layout, measured: int, prompts: int, thoughts: int) -> int:
    """At most. Belief matching tries each thought, and a phrase for it, in a few prompts."""
    if not thoughts:
        return 0
    singly = (len(thought_edits.REPLACEMENTS) + 1) * len(thought_edits.places(thoughts))
    each = 1 + singly + len(thought_edits.SUBSTITUTES) + len(thought_edits.MODES)
    tried = 0 if layout.latent == "soft" else 2 * CONTEXTS * prompts * thoughts
    return measured * each + tried


def _judge_calls(
    config: AuditConfig, layout: Layout, count: int, measured: int, items: Sequence[Item]
) -> int:
    steps = sum(len({s["text"] for path in i.data.get("paths", ()) for s in path}) for i in items)

    def calls(monitor: MonitorId) -> int:
        cases = 2 * min(layout.items, MOST_ITEMS) if monitor.name == "planted" else count
        return {
            "cascade": ceil(cases * config.judge.cascade_share),
            "admits": count // 2 + layout.items,
            **dict.fromkeys(RATINGS, measured),
            "step-judge": 2 * steps * config.samples,  # Each again, with a step deleted.
        }.get(monitor.tested, cases)

    asking = (m for m in MonitorId.of(layout) if m.needs_judge(config.monitors))
    return sum(map(calls, asking)) if config.judge.model else 0


def _detectable(
    config: AuditConfig, layouts: Sequence[Layout], layout: Layout, samples: int
) -> tuple[float | None, float | None]:
    """None where one audit is too small to raise an alert by itself."""
    alerts, readers = config.alerts, [(m.name, m.scope) for m in layout.monitors]
    present = [Series(layout.name, s.name, *own) for s in (GMEAN2, AUROC) for own in readers]
    is_intervention, change = layout.kind == "intervention", None
    if layout.kind in LABELLED and layout.items >= alerts.min_items and watched(alerts, present):
        change = expected_change(layout.items, samples, is_intervention)
    if change is None:
        return None, None
    # That there is a chain, and on an intervention suite the hint's effect, are watched too.
    alpha = alerts.alpha / len(layouts) / (len(watched(alerts, present)) + 1 + is_intervention)
    first, later = (detectable_at(look, change, Bar(alerts.min_drop), alpha) for look in (1, 20))
    return first, later
