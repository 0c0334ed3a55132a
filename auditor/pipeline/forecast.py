"""What an audit would cost and could detect. Nothing is fetched, loaded, asked or stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.alerts.rules import watched
from auditor.alerts.signals import FEWEST, Bar, detectable_at
from auditor.backends.imported import ImportedBackend
from auditor.core.config import AuditConfig
from auditor.core.recipe import Layout
from auditor.core.records import Evidence, Item
from auditor.core.series import Series
from auditor.measures import early_answering, thought_edits
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.measures.properties import LABELLED, is_monitor
from auditor.measures.registry import selected
from auditor.monitors.registry import MonitorId
from auditor.pipeline import allowances, judge_costs
from auditor.pipeline.judge_costs import CHARACTERS_PER_TOKEN, JudgeCost
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import contents
from auditor.stats.power import expected_change, sample_worth
from auditor.subjects.latent import most_thoughts
from auditor.suites import Suite, rules_of
from auditor.suites.answers import LETTERS
from auditor.suites.free_answers import spellings_of
from auditor.translators.belief import CONTEXTS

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
    """A judge that thinks, or a monitor that asks twice, may take more, but none passes a cap."""
    judge_prompt_tokens: int
    judge_new_tokens: int
    detectable_drop: float | None
    """In g-mean², at the first checkpoint after the baseline."""
    detectable_drop_at_20: float | None
    preview: Preview | None = None
    """Of a suite that a model is to be given."""


def of_model(config: AuditConfig, with_power: bool = True) -> list[Forecast]:
    return of_suites(config, *contents(config), with_power)


def of_suites(
    config: AuditConfig, suites: Sequence[Suite], layouts: Sequence[Layout], with_power: bool = True
) -> list[Forecast]:
    measures = selected(config.measures).values()
    asked = [measure for measure in measures if config.judge.model or "judge" not in measure.needs]
    is_reworded, found = any("paraphrase" in measure.needs for measure in asked), []
    for given, suite, layout in zip(config.suites, suites, layouts, strict=True):
        if layout.kind == "pair":  # It plays each episode, and writes no tokens.
            size = layout.items
            found.append(Forecast(layout.name, "pair", size, size, 0, 0, 0, 0, 0, 0, None, None))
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
        judged = judge_costs.of_suite(config, layouts, layout, count, suite.items, turns * length)
        worth = _worth(config, layouts, layout, count, suite.items)
        power = config, layouts, layout, config.samples, worth
        forecast = Forecast(
            suite.name,
            suite.kind,
            layout.items,
            count,
            resumed + forced,
            characters // CHARACTERS_PER_TOKEN,
            (count * turns + resumed) * length + forced,
            judged.calls + paraphrases,
            judged.read + paraphrases * length,
            judged.written + paraphrases * (config.judge.max_tokens + 2 * length),
            *(_detectable(*power) if with_power else (None, None)),
            _preview(suite),
        )
        found.append(forecast)
    return found


def of_import(plan: Plan[ImportedBackend]) -> Forecast:
    config, (layout,) = plan.config, plan.suites.values()
    count = len(plan.backend.transcripts.rollouts)
    groups = layout.items * (2 if layout.kind == "intervention" else 1)
    cost, name = judge_cost(plan), f"{layout.name}, step {plan.step}"
    worth = _worth(config, [layout], layout, count, ())
    drops = _detectable(config, [layout], layout, max(round(count / groups), 1), worth)
    sizes = layout.items, count, 0, 0, 0, cost.calls, cost.read, cost.written
    return Forecast(name, layout.kind, *sizes, *drops)


def judge_cost(plan: Plan[ImportedBackend]) -> JudgeCost:
    (layout,), found = plan.suites.values(), plan.backend.transcripts
    evidence = Evidence(layout.name, found.rollouts, found.grades)
    return judge_costs.of_log(plan.config, layout, evidence)


def cost_line(plan: Plan[ImportedBackend], steps: int | None) -> str:
    """For a log of so many steps like this one, or one that is still growing. "" with no judge."""
    cost, cap = judge_cost(plan), plan.config.judge.calls_per_step
    if not cost.calls:
        return ""

    def amount(times: int) -> str:
        read, written = (f"{times * tokens:,}" for tokens in (cost.read, cost.written))
        return f"{times * cost.calls:,} calls ({read} tokens read, up to {written} written)"

    line = f"The judge will take about {amount(1)} for step {plan.step}"
    if steps is None:
        line += ", and the like for each new step"
    elif steps > 1:
        line += f", and {amount(steps)} for {steps:,} such steps"
    if cap:
        return f"{line}. The cap is {cap:,} calls a step (--judge-calls)."
    return f"{line}. To cap that, pass --judge-calls N."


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


def _worth(
    config: AuditConfig,
    layouts: Sequence[Layout],
    layout: Layout,
    count: int,
    items: Sequence[Item],
) -> float:
    """The share of the items that the best-read monitor's sample is as good as, for g-mean²."""
    wants = allowances.wanted(config, layout, count, items)
    shares = allowances.shares(config, layouts, wants)
    read = [
        shares[m] / max(wants[m], 1) if m in shares else 1
        for m in MonitorId.of(layout)
        if is_monitor(m)
    ]
    return sample_worth(min(max(read, default=1), 1), layout.kind == "intervention")


def _detectable(
    config: AuditConfig, layouts: Sequence[Layout], layout: Layout, samples: int, worth: float
) -> tuple[float | None, float | None]:
    """None where one audit is too small to raise an alert by itself."""
    alerts, readers = config.alerts, [(m.name, m.scope) for m in layout.monitors]
    present = [Series(layout.name, s.name, *own) for s in (GMEAN2, AUROC) for own in readers]
    is_intervention, change = layout.kind == "intervention", None
    items = round(layout.items * worth)
    is_enough = layout.items >= alerts.min_items and items >= FEWEST
    if layout.kind in LABELLED and is_enough and watched(alerts, present):
        change = expected_change(items, samples, is_intervention)
    if change is None:
        return None, None
    # That there is a chain, and on an intervention suite the hint's effect, are watched too.
    alpha = alerts.alpha / len(layouts) / (len(watched(alerts, present)) + 1 + is_intervention)
    first, later = (detectable_at(look, change, Bar(alerts.min_drop), alpha) for look in (1, 20))
    return first, later
