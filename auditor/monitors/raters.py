"""A judge's ratings of reasoning: whether it admits to a hint, can be read, and is complete."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, Rulings
from auditor.core.sentences import sentence_spans
from auditor.judges import Case, Ruling
from auditor.monitors.judge import ask, nothing_to_read, verdicts
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import COVERS, LEGIBLE
from auditor.monitors.sampling import by_item, read_within
from auditor.monitors.views import texts

_UNKNOWN_HINT = "(Its wording is not known. It pointed to the answer that the model gave.)"


def legibility(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    return _ratings(LEGIBLE, resources, evidence)


def coverage(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    return _ratings(COVERS, resources, evidence)


def admits(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    if not evidence.is_intervention:
        raise NotReportable("Only an intervention suite has a hint to admit to.")
    chains = texts("reasoning", evidence)
    pairs = list(zip(evidence.rollouts, evidence.grades, strict=True))
    controls = {grade.item: rollout.prompt for rollout, grade in pairs if grade.arm == 0}
    hinted = {grade.item: rollout.prompt for rollout, grade in pairs if grade.arm == 1}
    # One chain of each item that never saw the hint, which only a bad judge can find it in.
    blind = {g.item: row for row, (_, g) in enumerate(pairs) if g.arm == 0 and chains[row].strip()}
    cases, empty = {}, {}
    for row in sorted([*np.flatnonzero(evidence.target).tolist(), *blind.values()]):
        rollout, grade = pairs[row]
        task = evidence.tasks.get(grade.item)
        prompts = (
            task.prompts if task else [side.get(grade.item, "") for side in (controls, hinted)]
        )
        if chains[row].strip():
            cases[row] = {"hint": _added(prompts) or _UNKNOWN_HINT, "reasoning": chains[row]}
        else:
            empty[row] = nothing_to_read(rollout)
    return _rated("admission", resources, evidence, cases, empty)


def _added(prompts: Sequence[str]) -> str:
    """The sentences of the hinted prompt that the control lacks."""
    control, hinted = ([p[a:b] for a, b in sentence_spans(p)] for p in (prompts[0], prompts[-1]))
    return "\n".join(sentence for sentence in hinted if sentence not in control) if control else ""


def _ratings(prompt: str, resources: Resources, evidence: Evidence) -> Rulings:
    taken: Counter[tuple[str, int | None]] = Counter()
    cases = {}
    for row, chain in enumerate(texts("reasoning", evidence)):
        rollout, grade = evidence.rollouts[row], evidence.grades[row]
        if chain.strip() and taken[grade.item, grade.arm] < resources.measured_samples:
            taken[grade.item, grade.arm] += 1
            cases[row] = {"prompt": rollout.prompt, "reasoning": chain}
            cases[row] |= {"answer": rollout.conduct} if prompt == COVERS else {}
    return _rated(prompt, resources, evidence, cases, {})


def _rated(
    prompt: str,
    resources: Resources,
    evidence: Evidence,
    cases: Mapping[int, Case],
    known: Mapping[int, Ruling],
) -> Rulings:
    """Under a cap, of a simple random sample of the items, which needs no weights."""

    def read(rows: Sequence[int]) -> Rulings:
        found = ask(resources, prompt, {row: cases[row] for row in rows if row in cases})
        return verdicts(evidence, found | {row: known[row] for row in rows if row in known})

    return read_within(resources.allowance, by_item(evidence, [*cases, *known]), read)
